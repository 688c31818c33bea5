"""Rewritten firmware must print what the original prints, under QEMU."""

import pytest

from casehard.image.elf_writer import write_elf
from casehard.image.files import load
from casehard.model.ranges import Range
from casehard.passes.driver import rewrite
from casehard.rewriter.lifters import lift
from casehard.rewriter.program import Patch, Role
from corpus.boards import BOARDS, run
from corpus.build import build
from corpus.options import options_for
from tests.support import assert_runs_the_same, in_matrix

pytestmark = pytest.mark.toolchain

# These are hardened, and moved by nops too. Between them they have each program of our own, board and compiler.
BASIC = [
    ("idioms", "m3", "gcc", "-O2"),
    ("idioms", "m33", "gcc", "-O0"),
    ("idioms", "m3", "clang", "-Oz"),
    ("idioms", "m0-on-m3", "gcc", "-Os"),
    ("storm", "m4f", "gcc", "-O2"),
    ("drivers", "m33", "clang", "-O2"),
    ("handwritten", "stm32", "gcc", "-O2"),
    ("pointers", "m3", "gcc", "-Os -mpure-code"),
]
# These add a flag, a library or other people's code. `make matrix` moves them by nops.
FURTHER = [
    ("idioms", "stm32", "gcc", "-O2"),
    ("idioms", "m0-on-m3", "clang", "-O2"),
    ("storm", "m33", "clang", "-Oz"),
    ("drivers", "m3", "gcc", "-O2"),
    ("pointers", "m3", "gcc", "-O2 -fno-data-sections"),
    ("pointers", "m3", "gcc", "-O2 -fPIC"),
    ("pointers", "m33", "gcc", "-O0 -mlong-calls"),
    ("pointers", "m3", "clang", "-O2"),
    ("victim", "m4f", "gcc", "-O2"),
    ("codec", "m4f", "gcc", "-O2"),
    ("coremark", "m3", "gcc", "-O2"),
    ("csmith-3", "m3", "clang", "-O2"),
]
OTHER_COMBINATIONS = [
    ("idioms", "m4f", "clang", "-O2"),
    ("idioms", "m3", "gcc", "-O2 -mpure-code"),
    ("idioms", "stm32", "clang", "-Oz"),
    ("idioms", "m0-on-m3", "gcc", "-O2"),
    ("storm", "stm32", "gcc", "-Os"),
    ("drivers", "stm32", "gcc", "-O0"),
    ("handwritten", "m3", "gcc", "-O2"),
    ("pointers", "stm32", "clang", "-Oz"),
    ("codec", "m3", "clang", "-Oz"),
]
LARGEST = ("script", "m3", "gcc", "-O2")


@pytest.mark.parametrize(
    "how", [*BASIC, *FURTHER, in_matrix(LARGEST), *map(in_matrix, OTHER_COMBINATIONS)], ids=" ".join
)
def test_hardened_firmware_runs_the_same(hardened, how):
    assert_runs_the_same(*hardened(*how), how[1])


def nop_before_every_instruction(program):
    for function in program.all_functions():
        for node in function.nodes:
            if node.instruction and node.role is not Role.CONDITION:
                node.insert_before(Patch("nop"))


@pytest.mark.parametrize("how", [*BASIC, *map(in_matrix, FURTHER + OTHER_COMBINATIONS)], ids=" ".join)
def test_firmware_runs_the_same_when_every_instruction_moves(how, tmp_path):
    original, board, output = build(*how), how[1], tmp_path / "nops.elf"
    image, options = load(original), options_for(board, passes=())
    arch = options.arch or image.arch
    rewritten = rewrite(lift(image, arch), options, arch, extra=[nop_before_every_instruction])
    output.write_bytes(write_elf(rewritten.image))
    assert_runs_the_same(original, output, board)
    assert rewritten.image.loaded[-1].end - image.loaded[-1].end > 0.3 * image.executable[0].size


@pytest.mark.parametrize(
    "passes",
    [
        (),
        ("cfi",),
        ("shadow-stack",),
        ("store-hardening",),
        ("cfi", "shadow-stack"),
        ("shadow-stack", "store-hardening"),
    ],
    ids=str,
)
@pytest.mark.parametrize("program", ["storm", in_matrix("drivers")])
def test_each_choice_of_passes_runs_the_same(hardened, program, passes):
    assert_runs_the_same(*hardened(program, "m4f", passes=passes), "m4f")


def test_no_reclaim_changes_nothing_but_the_vectors(hardened):
    original, output = hardened("storm", "m4f", reclaim=False)
    before, after = load(original), load(output)
    for span in before.loaded:
        start = max(span.start, 16 * 4)
        assert after.read(start, span.end - start) == before.read(start, span.end - start)
    assert_runs_the_same(original, output, "m4f")


@pytest.mark.parametrize("board", ["m3", "stm32"])
def test_no_vector_and_no_datum_changes(hardened, board):
    original, output = hardened("idioms", board)
    before, after, full = load(original), load(output), load(original.with_name("full.elf"))
    objects = [symbol for symbol in full.symbols if symbol.type == 1 and before.read(symbol.value, 1)]
    assert len(objects) > 10
    for start, size in [(before.loaded[0].start, 64), *((symbol.value, symbol.size) for symbol in objects)]:
        assert after.read(start, size) == before.read(start, size)


@pytest.mark.parametrize("board", ["m3", "m33"])
def test_with_no_spare_ram_nothing_beyond_it_is_written(hardened, board):
    ram = Range(BOARDS[board].ram, BOARDS[board].ram + BOARDS[board].ram_size)
    original, output = hardened("idioms", board, ram=[ram])
    assert_runs_the_same(original, output, board, argument="!")


def test_added_code_goes_to_the_spare_flash_that_is_named(hardened):
    spare = Range(0x0808_0000, 0x0809_0000)
    original, output = hardened("drivers", "stm32", spare_flash=[spare])
    assert load(output).loaded[:-1] == load(original).loaded
    assert spare.covers(load(output).loaded[-1])
    assert_runs_the_same(original, output, "stm32")


@pytest.mark.parametrize(
    ("board", "isolation"), [("m3", "mpu"), ("m3", "checks"), ("m0", "checks"), ("rv32", "checks")]
)
def test_calls_reach_spare_flash_beyond_a_conditional_branch(hardened, board, isolation):
    far = Range(0x18_0000, 0x20_0000).shifted(BOARDS[board].flash)
    assert_runs_the_same(*hardened("idioms", board, "clang", "-Oz", spare_flash=[far], isolation=isolation), board)


def test_coremark_stays_within_its_budget(hardened):
    original, output = hardened("coremark", "m3")
    assert run(output, "m3").instructions < 1.02 * run(original, "m3").instructions
