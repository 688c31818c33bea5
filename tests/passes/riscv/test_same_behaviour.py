"""Rewritten firmware must print what the original prints, under QEMU."""

import pytest

import casehard
from casehard.image.files import load
from casehard.model.ranges import Range
from corpus.boards import BOARDS, run
from corpus.build import build
from corpus.options import options_for
from tests.support import assert_runs_the_same, in_matrix
from tests.support.masking import MRET_TO_A_FUNCTION, program
from tests.support.riscv import Subject

pytestmark = pytest.mark.toolchain

# Each build, with the isolations under which `make test` runs it. `make matrix` adds the other.
CORPUS = {
    ("riscv_idioms", "rv32", "gcc", "-O2"): ["pmp", "checks"],
    ("riscv_idioms", "rv32", "gcc", "-Os -msave-restore"): ["pmp"],
    ("riscv_idioms", "rv32", "clang", "-Oz"): ["checks"],
    ("riscv_idioms", "rv32im", "gcc", "-O0"): ["pmp", "checks"],
    ("riscv_idioms", "rv32-zb", "gcc", "-O2"): ["pmp"],
    ("riscv_idioms", "rv64", "gcc", "-Os -msave-restore"): ["checks"],
    ("riscv_idioms", "rv64", "clang", "-O2"): ["pmp"],
    ("idioms", "rv32", "clang", "-Oz"): ["pmp"],
    ("idioms", "rv64", "gcc", "-O2"): ["checks"],
    ("pointers", "rv32", "gcc", "-O2"): ["checks"],
    ("storm", "rv32", "gcc", "-O2"): ["pmp", "checks"],
    ("victim", "rv32", "gcc", "-O2"): ["pmp", "checks"],
    ("coremark", "rv32", "gcc", "-O2"): ["pmp"],
}
CASES = [
    (*how, isolation) if isolation in usual else in_matrix((*how, isolation))
    for how, usual in CORPUS.items()
    for isolation in ("pmp", "checks")
]


@pytest.mark.parametrize("how", CASES, ids=" ".join)
def test_hardened_firmware_runs_the_same(hardened, how):
    assert_runs_the_same(*hardened(*how[:4], isolation=how[4]), how[1])


@pytest.mark.parametrize("passes", [(), ("cfi",), ("shadow-stack",), ("store-hardening",)], ids=str)
def test_each_pass_alone_runs_the_same(hardened, passes):
    assert_runs_the_same(*hardened("riscv_idioms", "rv32", passes=passes), "rv32")


@pytest.mark.parametrize("source", ["riscv_own-pmp", "riscv_own-user"])
def test_under_checks_the_firmware_may_use_the_pmp_and_user_mode(hardened, source):
    assert_runs_the_same(*hardened(source, "rv32", isolation="checks"), "rv32")


@pytest.mark.parametrize("isolation", ["pmp", "checks"])
def test_a_handler_may_exchange_sp_with_mscratch(isolation, tmp_path):
    saving = "addi sp, sp, -16; sw ra, 0(sp); sw a1, 4(sp); call serve; lw ra, 0(sp); lw a1, 4(sp); addi sp, sp, 16"
    original = program(
        tmp_path / "original.elf",
        main="la t0, trap; csrw mtvec, t0; li t0, 0x80280000; csrw mscratch, t0; li a0, 1; ecall; ecall; ret",
        trap=f"csrrw sp, mscratch, sp; {saving}; csrrw sp, mscratch, sp; mret",
        serve="csrr a1, mepc; addi a1, a1, 4; csrw mepc, a1; addi a0, a0, 3; ret",
    )
    casehard.harden(original, tmp_path / "out.elf", options_for("rv32", isolation=isolation))
    assert [run(image, "rv32").status for image in (original, tmp_path / "out.elf")] == [7, 7]


def test_the_report_says_that_a_handler_loses_its_own_stack(tmp_path):
    """This firmware can tell, since it looks at where its frame lies."""
    files = build("riscv_own-switch", "rv32"), tmp_path / "out.elf"
    with pytest.raises(casehard.RefusalError, match="in the boot test"):
        casehard.harden(*files, options_for("rv32"))
    result = casehard.harden(*files, options_for("rv32", boot_test=False))
    assert any("handler" in text and "main stack" in text for text in result.assumptions)


def test_a_hook_changes_nothing_until_a_violation(hardened):
    images = hardened("siege", "rv32", symbols=True, on_violation="report_violation", isolation="pmp")
    assert_runs_the_same(*images, "rv32")


@pytest.mark.parametrize("isolation", ["pmp", "checks"])
def test_a_core_without_compressed_instructions_gets_none(hardened, isolation):
    subject = Subject(hardened("riscv_idioms", "rv32im", "gcc", "-O0", isolation=isolation)[1])
    # The routine `violation` ends in its messages.
    routines = [span for name, span in subject.spans.items() if name != "violation"]
    spans = [*subject.manifest.functions, *routines]
    assert sum(span.size for span in spans) > 10_000
    words = [at for span in spans for at in range(span.start, span.end, 4)]
    assert [hex(at) for at in words if at % 4 or subject.image.number(at) & 3 != 3] == []


def test_thread_local_variables_keep_their_initial_values(hardened):
    original, output = hardened("riscv_idioms", "rv32", isolation="pmp")
    before, after = (load(path).section(".tdata") for path in (original, output))
    assert any(load(original).read(before.load_address, before.size))
    assert (after.address, after.load_address) == (before.address, before.load_address)
    assert "thread 16 " in run(output, "rv32").output  # it starts at 5, and counts 11 calls


@pytest.mark.parametrize("isolation", ["pmp", "checks"])
def test_with_no_spare_ram_nothing_beyond_it_is_written(hardened, isolation):
    ram = Range(BOARDS["rv32"].ram, BOARDS["rv32"].ram + BOARDS["rv32"].ram_size)
    assert_runs_the_same(*hardened("riscv_idioms", "rv32", ram=[ram], isolation=isolation), "rv32", argument="!")


def test_calls_reach_spare_flash_beyond_a_jal(hardened):
    spare = Range(0x8018_0000, 0x8020_0000)
    original, output = hardened("riscv_idioms", "rv32", spare_flash=[spare])
    assert spare.covers(load(output).loaded[-1])
    assert_runs_the_same(original, output, "rv32")


def test_coremark_stays_within_its_budget(hardened):
    original, output = hardened("coremark", "rv32", isolation="pmp")
    assert run(output, "rv32").instructions < 1.02 * run(original, "rv32").instructions


def test_a_call_to_a_missing_weak_function_needs_no_cfi(hardened):
    assert_runs_the_same(*hardened("victim", "rv32", passes=("shadow-stack",)), "rv32")


@pytest.mark.parametrize("passes", [(), ("cfi",)], ids=str)
def test_a_function_that_an_mret_starts_may_return(tmp_path, passes):
    original, output = program(tmp_path / "in.elf", **MRET_TO_A_FUNCTION), tmp_path / "out.elf"
    casehard.harden(original, output, options_for("rv32im", passes=passes))
    assert [run(image, "rv32im", seconds=5).status for image in (original, output)] == [7, 7]
