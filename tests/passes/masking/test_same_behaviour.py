"""On the model, masked firmware must print what the original prints under QEMU."""

import pytest

from bench import sweep
from bench.masking import run_on_model
from casehard.model.options import VARIANTS
from casehard.model.ranges import Range
from corpus.boards import BOARDS, MIB, run
from tests.support import in_matrix
from tests.support.masking import MRET_TO_A_FUNCTION, WITH_FRAME

CORPUS = [
    in_matrix(("idioms", "rv32im", "gcc", "-O2", "cfi")),
    ("idioms", "rv32", "clang", "-Oz", "cfi-split20"),
    ("storm", "rv32", "gcc", "-O2", "cfi-split20"),
    ("riscv_idioms", "rv32", "gcc", "-Os -msave-restore", "cfi-split20"),
    ("riscv_idioms", "rv32", "clang", "-Oz", "cfi"),
    ("riscv_idioms", "rv32im", "gcc", "-O0", "cfi-split"),
    ("riscv_own-user", "rv32", "gcc", "-O2", "cfi-split"),
    ("riscv_own-restart", "rv32", "gcc", "-O2", "cfi"),
    ("riscv_own-csrs", "rv32", "gcc", "-O2", "cfi-split20"),
    ("pointers", "rv32", "gcc", "-O2", "cfi-split"),
]
SEALED = [
    ("riscv_idioms", "rv32", "gcc", "-O2", "cfi-split20"),
    ("riscv_own-user", "rv32im", "clang", "-Os", "cfi"),
    ("pointers", "rv32im", "clang", "-O0", "cfi-split"),
]


def assert_runs_the_same(subject, board):
    before, after = run(subject.original, board), run_on_model(subject.path, subject.key)
    assert before.status == 0
    assert before.output
    assert (after.status, after.output) == (0, before.output)


@pytest.mark.toolchain
@pytest.mark.parametrize("how", CORPUS, ids=" ".join)
def test_masked_firmware_runs_the_same(masked, how):
    assert_runs_the_same(masked(*how[:4], masking=how[4]), how[1])


@pytest.mark.toolchain
@pytest.mark.parametrize("how", SEALED, ids=" ".join)
def test_sealed_firmware_runs_the_same(masked, how):
    assert_runs_the_same(masked(*how[:4], masking=how[4], seal=True), how[1])


@pytest.mark.toolchain
@pytest.mark.parametrize("seal", [False, True], ids=["masked", "sealed"])
def test_spare_flash_may_lie_beyond_the_reach_of_a_jal(masked, seal):
    far = Range(BOARDS["rv32"].flash + 3 * MIB // 2, BOARDS["rv32"].flash + 2 * MIB)
    subject = masked("riscv_idioms", "rv32", spare_flash=(far,), seal=seal)
    assert any(address in far for address in subject.code.masks)
    assert_runs_the_same(subject, "rv32")


def assert_both_exit_with_7(subject):
    assert run(subject.original, "rv32im", seconds=5).status == 7
    assert run_on_model(subject.path, subject.key, steps=10_000).status == 7


@pytest.mark.toolchain
def test_a_handler_reads_the_interrupted_stack(masked_program):
    main = WITH_FRAME.format("la t0, handler; csrw mtvec, t0; li a0, 6; sw a0, 0(sp); ecall")
    handler = "csrr a0, mepc; addi a0, a0, 4; csrw mepc, a0; lw a0, 0(sp); addi a0, a0, 1; mret"
    assert_both_exit_with_7(masked_program(main=main, handler=handler))


@pytest.mark.toolchain
@pytest.mark.parametrize("nested", ["li a7, 0; ecall; addi a0, a0, 1", "call outer"], ids=["trap", "calls"])
def test_a_handler_with_a_small_frame_nests(masked_program, nested):
    handler = f"""
        addi sp, sp, -16; sw ra, 12(sp); csrr ra, mepc; sw ra, 8(sp); csrr ra, mstatus; sw ra, 4(sp)
        addi a0, a0, 1; beqz a7, 1f; {nested}
        1: lw ra, 4(sp); csrw mstatus, ra; lw ra, 8(sp); addi ra, ra, 4; csrw mepc, ra
        lw ra, 12(sp); addi sp, sp, 16; mret
    """
    subject = masked_program(
        main=WITH_FRAME.format("la t0, handler; csrw mtvec, t0; li a0, 0; li a7, 1; ecall; addi a0, a0, 4"),
        handler=handler,
        outer=WITH_FRAME.format("call inner"),
        inner=WITH_FRAME.format("call leaf"),
        leaf="addi a0, a0, 2; ret",
    )
    assert_both_exit_with_7(subject)


@pytest.mark.toolchain
def test_a_function_that_an_mret_starts_may_return(masked_program):
    assert_both_exit_with_7(masked_program(**MRET_TO_A_FUNCTION))


@pytest.mark.toolchain
def test_setjmp_may_be_called_through_a_pointer(two_setjmps):
    assert_both_exit_with_7(two_setjmps)


@pytest.mark.toolchain
def test_a_csmith_program_runs_the_same():
    assert sweep.try_seed(sweep.Plan(("rv32im", "rv32"), variants=VARIANTS), 2) == "same"


@pytest.mark.parametrize("boards", [("rv32",), ("rv32im", "rv32"), ("rv32im", "rv32", "rv64")], ids=len)
def test_the_sweep_meets_every_board_build_and_variant(boards):
    plan, total = sweep.Plan(boards, variants=VARIANTS), len(boards) * 10 * len(VARIANTS)
    assert len({plan.choice(seed) for seed in range(total)}) == total


@pytest.mark.toolchain
def test_a_masked_image_does_not_run_under_qemu(small):
    assert "SAFE" in run(small.original, "rv32im").output
    after = run(small.path, "rv32im", seconds=1)
    assert after.status != 0
    assert after.output == ""
