"""`make sweep-sfi` has every level of both compilers, and 50 random programs."""

import pytest

from bench.sfi.compare import run_confined, run_plain

pytestmark = pytest.mark.toolchain


@pytest.mark.parametrize(
    ("program", "compiler", "flags", "linker"),
    [
        ("idioms", "gcc", "-O0", "lld"),
        ("idioms", "gcc", "-O3 -fPIC -ffunction-sections -fdata-sections -fstack-protector-all -g", "ld"),
        ("idioms", "clang", "-O1 -march=armv8.5-a -mbranch-protection=standard", "ld"),
        ("idioms", "clang", "-Oz -fcommon", "lld"),
        ("coremark", "clang", "-O2", "lld"),
        ("csmith-3", "gcc", "-O2", "ld"),
    ],
)
def test_a_confined_program_prints_the_same(program, compiler, flags, linker):
    before, after = run_plain(program, compiler, flags), run_confined(program, compiler, flags, linker)
    assert before.status == 0
    assert before.output
    assert (after.status, after.output) == (0, before.output)
