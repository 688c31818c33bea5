"""C++ firmware, and the habits of Rust's compiler. `make rust` runs real Rust firmware."""

import pytest

import casehard
from corpus.boards import run
from corpus.languages import build
from corpus.options import options_for
from tests.support import VIOLATION, assert_runs_the_same

pytestmark = pytest.mark.toolchain

HIJACKED = 66


@pytest.mark.parametrize(
    ("board", "compiler", "flags"), [("m3", "gcc", "-O2"), ("m0", "clang", "-O0"), ("rv32", "clang", "-Os")]
)
def test_cpp_runs_the_same_and_forged_pointers_are_stopped(board, compiler, flags, tmp_path):
    original, output = build("objects.cpp", board, compiler, flags), tmp_path / "out.elf"
    assert casehard.harden(original, output, options_for(board)).verification.passed
    assert_runs_the_same(original, output, board)
    printed = run(output, board).output
    assert printed.startswith("uart 4\nuart 1\n")
    assert printed.endswith("device 4 gone\nfini\n")
    for attack in ("vtable", "member"):
        assert (run(original, board, attack).status, run(output, board, attack).status) == (HIJACKED, VIOLATION)


def test_a_number_that_equals_the_flash_address_is_not_followed_past_exit():
    assert casehard.inspect(build("objects.cpp", "rv32", "gcc", "-Os"), options_for("rv32")).obstacles == ()


@pytest.mark.parametrize("board", ["m3", "m0", "rv32"])
def test_what_llvm_makes_of_rust(board, tmp_path):
    original, output = build("llvm_idioms.S", board), tmp_path / "out.elf"
    casehard.harden(original, output, options_for(board))
    assert_runs_the_same(original, output, board)
