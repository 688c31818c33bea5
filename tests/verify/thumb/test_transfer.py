"""Each row is a state, a few instructions, and all that must differ behind them. No branch is taken.

The state before starts from that at a function's entry. tests/support/states.py has the notation.
"""

import pytest

from casehard.image.image import bare_image
from casehard.isa.instruction import Flow
from casehard.isa.thumb.armv6m_assembler import Armv6mBlock
from casehard.isa.thumb.assembler import Block
from casehard.isa.thumb.core import Core, exists_in_armv6m
from casehard.isa.thumb.decode import decode
from casehard.isa.thumb.items import parse
from casehard.isa.thumb.registers import NAMES
from casehard.verify.state import RETURN
from casehard.verify.thumb.checked_pointers import CheckedPointers
from casehard.verify.thumb.state import State
from casehard.verify.thumb.transfer import ThumbTransfer
from casehard.verify.transfer import Target
from tests.support.states import CODE, MEMORY, WITH_TASKS, WRITABLE, changed, frame_of

MPU, CHECKS, ARMV6M = Core.of("armv7m", "mpu"), Core.of("armv7m", "checks"), Core.of("armv6m", "checks")
IN_FRAME = "sp=entry-8 touched=-8"

THUMB = [
    # Numbers
    ("", "movw r0, #0x5678; movt r0, #0x1234", "r0=0x12345678"),
    ("r0=3..9", "adds r1, r0, #4", "r1=7..13"),
    ("r0=0..9 r1=5", "subs r1, r0, #1", "r1=?"),  # it may wrap around
    ("r0=1 r1=2", "mul r0, r2, r1", "r0=?"),
    ("", "bic r0, r1, #3", "r0=low_bits_clear"),
    # Comparisons
    ("", "cmp r0, #7; bhi away", "r0=0..7"),
    ("", "cmp r0, #7; bhs away", "r0=0..6"),
    ("r0=0..20", "cmp r0, #7; bls away", "r0=8..20"),
    ("", "cmp r0, #7; bne away", "r0=7"),
    ("", "cmp r0, #7; bgt away", ""),  # signed
    ("", "cmp r0, #7; adds r1, r1, #1; bhi away", ""),  # other flags
    ("", "cmp r0, #7; mov r0, r1; bhi away", ""),  # another value
    # The attacker owns the stack and all other RAM.
    ("", "push {r4, lr}", IN_FRAME),
    ("r4=5", "push {r4, lr}; pop {r4, lr}", "r4=popped lr=popped touched=-8"),
    ("r0=5 r1=0x20000000", "str r0, [r1]; ldr.w r0, [r1]", "r0=?"),
    ("", "sub sp, sp, #64", "sp=entry-64"),
    ("", "sub sp, sp, #64; strt r0, [sp]", "sp=entry-64"),  # an unprivileged store is not counted on to fault
    ("", "sub sp, sp, #64; ldrt r0, [sp]", "sp=entry-64 touched=-64"),
    # The shadow stack
    (IN_FRAME, "str.w lr, [sp, #516]", "shadow[-4]=return"),
    (f"{IN_FRAME} lr=? shadow[-4]=return", "ldr.w lr, [sp, #516]", "lr=return"),
    (f"{IN_FRAME} shadow[-4]=return", "ldr.w lr, [sp, #512]", "lr=?"),
    (f"{IN_FRAME} shadow[-4]=return", "str.w r0, [sp, #516]", "shadow[-4]=?"),
    (f"{IN_FRAME} shadow[-4]=return r0=entry+508", "ldr r1, [r0]", ""),  # a fault handler may step over it
    ("sp=entry-64 shadow[-4]=return shadow[-60]=return", "add sp, sp, #64", "sp=entry shadow[-60]=?"),
    (f"{IN_FRAME} r0=102", "str.w r0, [sp, #512]", "shadow[-8]=102 armed=-8"),  # a setjmp cookie
    (f"{IN_FRAME} r0=0 shadow[-8]=102 armed=-8", "str.w r0, [sp, #512]", "shadow[-8]=0 armed=?"),
    # sp
    (f"{IN_FRAME} shadow[-4]=return", "mov sp, r0", "sp=? shadow[-4]=?"),
    ("", "add sp, sp, #4", "sp=?"),  # into the caller's frame
    ("r0=0x20008200 r1=entry-4", "msr msp, r0", "r1=? lr=? restarted=yes"),
    ("r0=0x20008204", "msr msp, r0", "sp=?"),
    (
        f"{IN_FRAME} r1=0x20008000 r2=entry-8",
        "cmp r0, r1; blo away; cmp r0, r2; bhi away; mov sp, r0",
        "r0=below:0x20008000:-8 sp=anchor anchor_at_most=-8",
    ),
    # Calls
    (f"{IN_FRAME} r4=5 shadow[-4]=return shadow[-12]=return", "bl away", "r4=? lr=? shadow[-12]=?"),
]

ON_ARMV6M = [
    ("", "ldr r0, =0x12345678", "r0=0x12345678"),
    ("", "push {r4, lr}", "sp=entry-8"),  # no MPU makes a store to the guard fault
    ("r0=0x20008000", "sub sp, sp, #64; cmp sp, r0; blo away", "sp=entry-64 touched=-64"),
    ("", "ldr r0, =0xffffff00; add sp, sp, r0", "r0=0xffffff00 sp=entry-256"),
    ("sp=entry-8", "ldr r0, =516; add r0, r0, sp", "r0=entry+508"),
    ("sp=entry-8", "mov r1, lr; str r1, [sp, #516]", "r1=return shadow[-4]=return"),
    ("sp=entry-8 r0=entry+508 r1=return", "str r1, [r0]", ""),  # a fault handler may step over it
    ("sp=entry-8 r0=entry+508 r1=return", "stm r0!, {r1}", "r0=entry+512 shadow[-4]=return"),
    ("sp=entry-8 r0=entry+508 shadow[-4]=return", "ldm r0!, {r1}", "r0=entry+512 r1=return"),
]

IN_A_TASK = [
    ("r1=0x20009008", "ldr.w r0, [r1]", "r0=stack_limit"),
    ("r0=stack_limit sp=entry-8", "cmp sp, r0; blo away", "owned=entry-8"),
    ("r0=stack_limit sp=entry-8", "cmp sp, r0; bhs away", "below_limit=yes"),
    ("r0=stack_limit sp=entry-8 owned=entry-8", "sub sp, sp, #8", "r0=? sp=entry-16"),
    ("sp=entry-8 owned=entry-8", "add sp, sp, #4", "sp=entry-4 owned=entry-4"),
    ("r0=0x20008200", "msr msp, r0", ""),  # it moves the handlers' stack
]

# A listing, and where its last instruction stores.
STORES = [
    (MPU, "", "strt r0, [r1]", Target.CONFINED),
    (CHECKS, "", "strt r0, [r1]", Target.OTHER),
    (MPU, IN_FRAME, "str r0, [sp, #4]", Target.FRAME),
    (MPU, IN_FRAME, "strd r0, r1, [sp, #4]", Target.OTHER),
    (MPU, IN_FRAME, "strh.w r0, [sp, #516]", Target.OTHER),
    (MPU, IN_FRAME, "str.w r0, [sp, #520]", Target.OTHER),  # the caller's shadow slot
    (CHECKS, "", "sub r2, r0, #0x20000000; cmp r2, #0x4000; bhs away; str r1, [r0, #8]", Target.CONFINED),
    (CHECKS, "", "sub r2, r0, #0x20000000; cmp r2, #0x8000; bhs away; str r1, [r0, #8]", Target.OTHER),
    (CHECKS, "", "sub r2, r0, #0x20000000; cmp r2, #0x4000; bhs away; mov r0, r3; str r1, [r0]", Target.OTHER),
    (ARMV6M, "", "ldr r2, =0xe0000000; adds r2, r2, r0; lsrs r2, r2, #14; bne away; str r1, [r0]", Target.CONFINED),
    (ARMV6M, "", "ldr r2, =0xe0000000; adds r2, r2, r0; lsrs r2, r2, #16; bne away; str r1, [r0]", Target.OTHER),
]


def start(core, words):
    state = State.at_entry(0, RETURN)
    state.checked = CheckedPointers() if core.checks else None
    return changed(state, words, NAMES)


def run(core, memory, state, listing):
    """Moves the state past the listing. Returns where its last instruction stores."""
    block = (Armv6mBlock if core.is_armv6m else Block)(parse(f"{listing}; away:; udf #0".replace(";", "\n")))
    image = bare_image("snippet", "raw", {CODE: block.encode(CODE, {})})
    transfer, address = ThumbTransfer(image, memory, core, WRITABLE), CODE
    while (instruction := decode(image.read(address, 4))).name != "udf":
        assert exists_in_armv6m(instruction) or not core.is_armv6m
        store = transfer.store_of(address, instruction, state)
        if instruction.flow is Flow.CALL:
            transfer.after_call(state, clobbered=0xFFFF)
        elif instruction.flow is Flow.BRANCH:
            transfer.assume(instruction.operands["c"] ^ 1, state)
        else:
            transfer.execute(address, instruction, state)
        address += instruction.size
    return store


@pytest.mark.parametrize(
    ("core", "memory", "before", "listing", "after"),
    [
        pytest.param(core, memory, *row, id=f"{name}: {row[0]} | {row[1]}")
        for name, core, memory, rows in (
            ("thumb", MPU, MEMORY, THUMB),
            ("armv6m", ARMV6M, MEMORY, ON_ARMV6M),
            ("task", MPU, WITH_TASKS, IN_A_TASK),
        )
        for row in rows
    ],
)
def test_the_state_that_follows(core, memory, before, listing, after):
    state = start(core, before)
    expected = changed(state, after, NAMES)
    run(core, memory, state, listing)
    assert frame_of(state, NAMES) == frame_of(expected, NAMES)


@pytest.mark.parametrize(("core", "before", "listing", "target"), STORES)
def test_where_a_store_goes(core, before, listing, target):
    assert run(core, MEMORY, start(core, before), listing).target is target


@pytest.mark.parametrize(
    ("core", "listing", "bound"),
    [
        (MPU, "cmp r0, #5; bhi away", (0, 5)),
        (MPU, "cmp r0, #5; bhi away; adds r0, r0, #1", None),
        (ARMV6M, "cmp r0, #5; bhi away; lsls r1, r0, #1", (1, 10)),
    ],
)
def test_the_bound_of_a_table_jump(core, listing, bound):
    run(core, MEMORY, state := start(core, ""), listing)
    assert state.bounded == bound


@pytest.mark.parametrize(
    ("first", "second", "joined"),
    [
        ("r0=1 r1=2", "r0=1 r1=3", "r0=1"),
        (f"{IN_FRAME} shadow[-4]=return shadow[-8]=0", "sp=entry-8 shadow[-4]=return", "sp=entry-8 shadow[-4]=return"),
        ("sp=entry-8", "sp=entry-16", "sp=anchor anchor_at_most=-8 anchor_touched=16"),
        ("sp=?", "", "sp=?"),
    ],
)
def test_where_two_paths_meet(first, second, joined):
    for one, other in ((first, second), (second, first)):
        assert frame_of(start(MPU, one).join(start(MPU, other)), NAMES) == frame_of(start(MPU, joined), NAMES)
