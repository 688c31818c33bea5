"""Idioms of start-up code, vector tables and code built for size, each run before and after hardening."""

import pytest

import casehard
from corpus.boards import run
from corpus.options import options_for
from tests.support.programs import functions, link

pytestmark = pytest.mark.toolchain

FINISH = "slli a0, a0, 16; li a1, 0x3333; or a0, a0, a1; li a1, 0x100000; sw a0, 0(a1); j ."  # exits with a0
START = "li sp, 0x80208000; call main; " + FINISH


def image(folder, start=START, more="", **bodies):
    source = f"{functions(start=start, **bodies)}\n{more}\n.bss\ncount: .space 64\nbuffer: .space 128"
    return link("rv32", source, folder / "in.elf", "-Ttext=0x80000000", "-e0x80000000", "-Tbss=0x80200000", "-s")


def statuses(original):
    output = original.with_name("out.elf")
    options = options_for("rv32", stack=4096, devices=[casehard.Range(0x10_0000, 0x1000_0000)])
    assert casehard.harden(original, output, options).verification.passed
    return run(original, "rv32", seconds=5).status, run(output, "rv32", seconds=5).status


def test_a_switch_in_a_function_that_a_later_one_jumps_to(tmp_path):
    """`earlier` is first met as a part of `later`, while a pointer to `parser` is only being tried."""
    enter, leave = "addi sp, sp, -16; sw ra, 12(sp)", "lw ra, 12(sp); addi sp, sp, 16; ret"
    switch = "li a4, 2; bltu a4, a0, 9f; la a4, cases; slli a0, a0, 2; add a0, a0, a4; lw a0, 0(a0); jr a0"
    cases = "zero_: li a0, 7; j 9f; one: li a0, 0; call later; addi a0, a0, 30; j 9f; two: li a0, 1; call later"
    original = image(
        tmp_path,
        main=f"{enter}; lw a0, pointer; jalr a0; {leave}",
        parser=f"{enter}; li a0, 2; call later; {leave}",
        earlier=f"{enter}; {switch}; {cases}; 9: {leave}",
        later="li a2, 0; j earlier",
        more=".section .rodata; .balign 4; pointer: .word parser; cases: .word zero_, one, two",
    )
    assert statuses(original) == (37, 37)


SOFTWARE_INTERRUPT = """addi sp, sp, -16; sw a0, 0(sp); sw a1, 4(sp); li a0, 0x2000000; sw zero, 0(a0)
    la a0, count; li a1, 5; sw a1, 0(a0); lw a0, 0(sp); lw a1, 4(sp); addi sp, sp, 16; mret"""
WAIT = """li sp, 0x80208000; la a0, vectors + {}; csrw mtvec, a0; csrsi mie, 8; csrsi mstatus, 8
    li a0, 0x2000000; li a1, 1; sw a1, 0(a0); 1: lw a0, count; beqz a0, 1b; """


@pytest.mark.parametrize(
    ("mode", "slots"),
    [
        (1, ".rept 3; jal unexpected; .endr; jal handler; .rept 8; jal unexpected; .endr"),
        (1, ".rept 3; j unexpected; .endr; j stub; .rept 8; j unexpected; .endr; stub: jal handler"),
        (0, "jal handler"),
    ],
)
def test_vectors_may_reach_their_handler_by_jal(mode, slots, tmp_path):
    table = f".balign 64; .option norvc; vectors: {slots}"
    original = image(tmp_path, WAIT.format(mode) + FINISH, table, handler=SOFTWARE_INTERRUPT, unexpected="j .")
    assert statuses(original) == (5, 5)


def test_a_handler_that_tells_its_slot_from_ra_is_refused(tmp_path):
    table = ".balign 64; .option norvc; vectors: .rept 12; jal handler; .endr"
    original = image(tmp_path, WAIT.format(1) + FINISH, table, handler=f"andi ra, ra, 63; {SOFTWARE_INTERRUPT}")
    with pytest.raises(casehard.RefusalError, match="mret"):
        statuses(original)


def test_sp_may_be_summed_while_temporaries_are_live(tmp_path):
    """With `setjmp` in the image, setting sp goes through a routine that needs the temporaries."""
    saved = "; ".join(
        f"{{0}} {name}, {4 * n}(a0)" for n, name in enumerate(["ra", "sp", *(f"s{n}" for n in range(12))])
    )
    start = "li t0, 0x80207000; li t1, 0x1000; csrr t2, mhartid; la t3, count; add sp, t0, t1"
    original = image(
        tmp_path,
        f"{start}; add t2, t2, t1; srli t2, t2, 8; sw t2, 0(t3); call main; {FINISH}",
        main="""addi sp, sp, -16; sw ra, 12(sp); la a0, buffer; call setjmp; bnez a0, 1f; la a0, buffer; call longjmp
            1: lw a0, count; lw ra, 12(sp); addi sp, sp, 16; ret""",
        setjmp=f"{saved.format('sw')}; li a0, 0; ret",
        longjmp=f"{saved.format('lw')}; li a0, 1; ret",
    )
    assert statuses(original) == (16, 16)


@pytest.mark.parametrize("arch", ["rv32im", "rv32"])
def test_small_numbers_right_behind_the_code_are_no_function(arch, tmp_path):
    """3 is a load. Without short instructions 5 is unknown, and with them 7 is."""
    code = functions(
        start=START,
        main="la a0, weights; addi sp, sp, -16; sw ra, 12(sp); jal last; lw ra, 12(sp); addi sp, sp, 16; ret",
    )
    source = f"{code}.balign 4; weights: .word 3, 5, 7, 11\n{functions(last='lw a0, 8(a0); ret')}.bss\n.space 64"
    original = link(arch, source, tmp_path / "in.elf", "-Ttext=0x80000000", "-e0x80000000", "-Tbss=0x80200000", "-s")
    assert statuses(original) == (7, 7)
