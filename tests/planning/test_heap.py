"""Firmware that calls malloc until RAM is full, and writes all that it got."""

import pytest

import casehard
from casehard import Options, Range
from corpus.boards import BOARDS, MIB, run
from corpus.languages import build
from corpus.options import options_for
from tests.support import VIOLATION, assert_runs_the_same, tool

pytestmark = pytest.mark.toolchain

SPARE = [Range(0x2002_0000, 0x2003_0000)]
UP_TO_SP, FIXED_END, END_IN_A_VARIABLE = "-O2", "-O0 -DMARGIN=0x400", "-Os -DMARGIN=0x800 -DVARIABLE"


def _harden(flags, suffix, folder, **options):
    """Gives the original, the output, and the warnings."""
    original, output = build("heap.c", "stm32", flags=flags), folder / f"out{suffix}"
    result = casehard.harden(original.with_suffix(suffix), output, Options(on_violation="semihost", **options))
    if suffix == ".hex":
        tool("objcopy", "-Iihex", "-Obinary", output, output.with_suffix(".bin"))
    return original, output, [note for note in result.notes if "lets the heap grow" in note]


@pytest.mark.parametrize(("flags", "suffix"), [(UP_TO_SP, ".elf"), (FIXED_END, ".hex"), (END_IN_A_VARIABLE, ".elf")])
def test_with_spare_ram_the_heap_keeps_all_its_room(flags, suffix, tmp_path):
    original, output, warnings = _harden(flags, suffix, tmp_path, spare_ram=SPARE)
    assert warnings == []
    assert_runs_the_same(original, output, "stm32")


@pytest.mark.parametrize(
    ("flags", "suffix", "options", "words"),
    [
        (UP_TO_SP, ".hex", {"boot_test": False}, "no free RAM.*allocates until the heap"),
        (FIXED_END, ".elf", {"spare_ram": SPARE, "isolation": "mpu"}, "(?s)the guard needs RAM.*--isolation checks"),
    ],
)
def test_otherwise_it_is_refused(flags, suffix, options, words, tmp_path):
    with pytest.raises(casehard.RefusalError, match=words):
        _harden(flags, suffix, tmp_path, **options)


def test_a_heap_that_is_not_known_to_fill_gets_a_warning(tmp_path):
    _, _, warnings = _harden(FIXED_END, ".elf", tmp_path, boot_test=False)  # unoptimised, the loop shows nothing
    assert [warning.rpartition("; ")[2] for warning in warnings] == ["name other RAM with --spare-ram"]
    assert run(tmp_path / "out.elf", "stm32").status == VIOLATION


@pytest.mark.parametrize("board", ["m3", "rv32"])
def test_a_heap_that_ends_at_the_stack_needs_no_inline_checks(board, tmp_path):
    original, output, spare = build("heap.c", board), tmp_path / "out.elf", BOARDS[board].ram + MIB
    result = casehard.harden(original, output, options_for(board, spare_ram=[Range(spare, spare + MIB)]))
    assert not any("inline checks" in text for text in result.assumptions)
    assert result.verification.memory.guard.start == spare - BOARDS[board].stack_size
    assert_runs_the_same(original, output, board)
