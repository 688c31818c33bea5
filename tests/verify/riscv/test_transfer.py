"""Each row is a state, a few instructions, and all that must differ behind them. No branch is taken.

The state before starts from that at a function's entry. tests/support/states.py has the notation.
"""

import pytest

from casehard.isa.instruction import Flow
from casehard.isa.riscv.assembler import Block
from casehard.isa.riscv.core import Core
from casehard.isa.riscv.decode import decode
from casehard.isa.riscv.items import parse
from casehard.isa.riscv.registers import A0, NAMES, SP, ZERO
from casehard.model.ranges import Range
from casehard.verify.riscv.state import State
from casehard.verify.riscv.transfer import CONFINING, RiscVTransfer
from casehard.verify.state import RETURN
from tests.support.states import CODE, MEMORY, WITH_TASKS, WRITABLE, changed, frame_of

IN_FRAME = "sp=entry-16"
MSTATUS = f"status:{CONFINING.low}:{CONFINING.high}"

RV32 = [
    # Numbers
    ("", "li a0, 0x12345678", "a0=0x12345678"),
    ("", "auipc a0, 1", f"a0={CODE + 0x1000}"),
    ("a0=3..9", "slli a1, a0, 2; addi a1, a1, 4", "a1=16..40"),
    ("a0=0..0x80000000 a1=5", "slli a1, a0, 1", "a1=?"),  # it may overflow
    ("a0=0..9 a1=5", "addi a1, a0, -1", "a1=?"),
    ("a0=1", "addi zero, a0, 1", ""),
    # Comparisons
    ("a1=7", "bgeu a0, a1, away", "a0=0..6"),
    ("a1=7", "bltu a1, a0, away", "a0=0..7"),
    ("a0=0..20 a1=7", "bltu a0, a1, away", "a0=7..20"),
    ("a1=7", "bge a0, a1, away", ""),  # signed
    ("", "srli t0, a0, 20; addi t0, t0, -512; bnez t0, away", "a0=0x20000000..0x200fffff"),
    ("", "srli t0, a0, 20; mv a0, a1; bnez t0, away", ""),  # another value
    # The attacker owns the stack.
    ("", "addi sp, sp, -16; sw ra, 12(sp); lw ra, 12(sp)", f"{IN_FRAME} ra=?"),
    (f"{IN_FRAME} t0=0x20008000", "bltu sp, t0, away", "touched=-16"),
    # The shadow stack
    (IN_FRAME, "sw ra, 524(sp)", "shadow[-4]=return"),
    (IN_FRAME, "sh ra, 524(sp)", ""),
    (IN_FRAME, "sw ra, 528(sp)", ""),  # the caller's slot
    (f"{IN_FRAME} ra=? shadow[-4]=return", "lw ra, 524(sp)", "ra=return"),
    (f"{IN_FRAME} shadow[-4]=return", "lhu ra, 524(sp)", "ra=?"),
    (f"{IN_FRAME} shadow[-4]=return", "addi sp, sp, 16", "sp=entry shadow[-4]=?"),  # there is no red zone
    (f"{IN_FRAME} t0=101", "sw t0, 520(sp)", "shadow[-8]=101 armed=-8"),  # a setjmp cookie
    # sp
    (f"{IN_FRAME} shadow[-4]=return", "mv sp, a0", "sp=? shadow[-4]=?"),
    ("", "addi sp, sp, -2", "sp=?"),
    ("a0=0x20008200", "mv sp, a0", "ra=? restarted=yes"),
    ("a0=0x200081fe", "mv sp, a0", "sp=?"),
    (
        f"{IN_FRAME} t0=0x20008000 t1=entry-16",
        "andi a0, a0, -16; bltu a0, t0, away; bltu t1, a0, away; mv sp, a0",
        "a0=below:0x20008000:-16 sp=anchor anchor_at_most=-16",
    ),
    # Calls
    (f"{IN_FRAME} s0=5 shadow[-4]=return shadow[-20]=return", "jal ra, away", "s0=? ra=? shadow[-20]=?"),
]

RV64 = [
    ("", "lui a0, 0x80000", "a0=0xffffffff80000000"),
    (IN_FRAME, "sd ra, 520(sp)", "shadow[-8]=return"),
    (IN_FRAME, "sw ra, 520(sp)", ""),
    (f"{IN_FRAME} shadow[-8]=return", "lw ra, 520(sp)", "ra=?"),
    ("", "addi sp, sp, -4", "sp=?"),
]

UNDER_THE_PMP = [
    (IN_FRAME, "sw a0, 0(sp)", "touched=-16"),  # it would have faulted in the guard
    (IN_FRAME, "sw a0, 1(sp)", ""),  # it may trap first, as misaligned
    ("sp=entry-1024", "sw a0, 0(sp)", ""),  # it may land beyond the guard
    ("sp=entry-16 touched=-16", "sw ra, 524(sp)", ""),  # the PMP closes the shadow stack
    (IN_FRAME, "csrrw t0, mstatus, zero; sw ra, 524(sp); csrw mstatus, t0", f"t0={MSTATUS} shadow[-4]=return"),
    ("sp=entry-16 touched=-16", "csrrw t0, mstatus, zero; csrw mstatus, t0; sw ra, 524(sp)", f"t0={MSTATUS}"),
]

IN_A_TASK = [
    ("t0=0x20009008", "lw t0, 0(t0)", "t0=stack_limit"),
    (f"{IN_FRAME} t0=stack_limit", "bltu sp, t0, away", "owned=entry-16"),
    (f"{IN_FRAME} t0=stack_limit t1=0x20009008", "bgeu sp, t0, away; sw sp, 0(t1)", "t0=? owned=entry-16"),
]


def start(words):
    return changed(State.at_entry(0, RETURN, WRITABLE), words, NAMES)


def run(state, listing, xlen=32, memory=MEMORY, has_pmp=False):
    core, transfer, offset = Core.least(xlen, True), RiscVTransfer(memory, xlen, has_pmp), 0
    code = Block(parse(f"{listing}; away:".replace(";", "\n"), core), core).encode(CODE, {})
    while offset < len(code):
        instruction = decode(code[offset : offset + 4], core)
        if instruction.flow is Flow.CALL:
            transfer.after_call(state, clobbered=~(1 << ZERO | 1 << SP))
        elif instruction.flow is Flow.BRANCH:
            assert transfer.assume(instruction, False, state, state)
        else:
            transfer.execute(CODE + offset, instruction, state)
        offset += instruction.size


@pytest.mark.parametrize(
    ("target", "before", "listing", "after"),
    [
        pytest.param(target, *row, id=f"{name}: {row[0]} | {row[1]}")
        for name, target, rows in (
            ("rv32", {}, RV32),
            ("rv64", {"xlen": 64}, RV64),
            ("pmp", {"has_pmp": True}, UNDER_THE_PMP),
            ("task", {"memory": WITH_TASKS}, IN_A_TASK),
        )
        for row in rows
    ],
)
def test_the_state_that_follows(target, before, listing, after):
    state = start(before)
    expected = changed(state, after, NAMES)
    run(state, listing, **target)
    assert frame_of(state, NAMES) == frame_of(expected, NAMES)


@pytest.mark.parametrize(
    ("listing", "offset", "is_writable"),
    [
        ("srli t0, a0, 14; li t1, 0x8000; bne t0, t1, away", 0, False),  # only a comparison with zero is followed
        ("li t0, 0x20000000; bltu a0, t0, away", 0, False),
        ("li t0, 0x20000000; bltu a0, t0, away; li t0, 0x20007ffd; bgeu a0, t0, away", 0, True),
        ("li t0, 0x20000000; bltu a0, t0, away; li t0, 0x20007ffd; bgeu a0, t0, away", 1, False),
        ("li t0, 0x20000000; bltu a0, t0, away; li t0, 0x20007ffd; bgeu a0, t0, away", -1, False),
    ],
)
def test_what_an_inline_check_opens(listing, offset, is_writable):
    run(state := start(""), listing)
    assert state.reaches_only_writable(A0, Range(offset, offset + 4)) == is_writable
