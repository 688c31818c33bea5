"""On the model, masked firmware must print what the original prints under QEMU."""

import pytest

from casehard.model.options import VARIANTS
from casehard.model.ranges import Range
from corpus import sweep
from corpus.boards import BOARDS, MIB, run
from corpus.masking import run_on_model

CORPUS = [
    ("idioms", "rv32im", "gcc", "-O2", "cfi"),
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


@pytest.mark.parametrize("how", CORPUS, ids=" ".join)
def test_masked_firmware_runs_the_same(masked, how):
    assert_runs_the_same(masked(*how[:4], masking=how[4]), how[1])


@pytest.mark.parametrize("how", SEALED, ids=" ".join)
def test_sealed_firmware_runs_the_same(masked, how):
    assert_runs_the_same(masked(*how[:4], masking=how[4], seal=True), how[1])


@pytest.mark.parametrize("seal", [False, True], ids=["masked", "sealed"])
def test_spare_flash_may_lie_beyond_the_reach_of_a_jal(masked, seal):
    far = Range(BOARDS["rv32"].flash + 3 * MIB // 2, BOARDS["rv32"].flash + 2 * MIB)
    subject = masked("riscv_idioms", "rv32", spare_flash=(far,), seal=seal)
    assert any(address in far for address in subject.code.masks)
    assert_runs_the_same(subject, "rv32")


def test_a_csmith_program_runs_the_same():
    assert sweep.try_seed(sweep.Plan(("rv32im", "rv32"), variants=VARIANTS), 2) == "same"


@pytest.mark.parametrize("boards", [("rv32",), ("rv32im", "rv32"), ("rv32im", "rv32", "rv64")], ids=len)
def test_the_sweep_meets_every_board_build_and_variant(boards):
    plan, total = sweep.Plan(boards, variants=VARIANTS), len(boards) * 10 * len(VARIANTS)
    assert len({plan.choice(seed) for seed in range(total)}) == total


def test_a_masked_image_does_not_run_under_qemu(small):
    assert "SAFE" in run(small.original, "rv32im").output
    after = run(small.path, "rv32im", seconds=1)
    assert after.status != 0
    assert after.output == ""
