import pytest

from bench.ground_truth import recall_and_precision
from corpus.build import build
from tests.support import in_matrix

pytestmark = pytest.mark.toolchain


@pytest.mark.parametrize(
    "how",
    [
        in_matrix(("riscv_idioms", "rv32", "gcc", "-O2")),
        ("riscv_idioms", "rv32", "gcc", "-Os -msave-restore"),
        in_matrix(("riscv_idioms", "rv32", "clang", "-Oz")),
        ("riscv_idioms", "rv32im", "gcc", "-O0"),
        ("riscv_idioms", "rv32-zb", "gcc", "-O2"),
        ("idioms", "rv32", "clang", "-Oz"),
        in_matrix(("storm", "rv32", "gcc", "-O2")),
        in_matrix(("victim", "rv32", "gcc", "-O2")),
        in_matrix(("coremark", "rv32", "gcc", "-O2")),
        in_matrix(("codec", "rv32", "gcc", "-O2")),
    ],
    ids=" ".join,
)
def test_functions_are_found_without_symbols(how):
    recall, precision = recall_and_precision(build(*how))
    assert recall >= 0.95
    assert precision >= 0.90
