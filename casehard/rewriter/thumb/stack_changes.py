"""Tells what code is doing when it gives sp a new value, from the instructions that follow.

Start-up code may set sp in steps, and point it outside the stack on the way. Hardened code must never have such an
sp, so the steps become one:

ldr  r0, =BASE                  ldr  r0, =BASE
mov  sp, r0
ldr  r0, =SIZE          →       ldr  r0, =SIZE
add  sp, r0
mov  r7, sp                     ldr  r7, =BASE + SIZE
bic  r7, r7, #7                 bic  r7, r7, #7
mov  sp, r7                     mov  sp, r7

Arm's C library borrows a few variables as a stack while it asks where the real one lies. There the steps are left
out, and the question is asked on the stack that the core was reset to.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from casehard.image.image import Image
from casehard.isa.instruction import Flow, Instruction
from casehard.isa.layout import word
from casehard.isa.thumb.arithmetic import is_move
from casehard.isa.thumb.encode import encode
from casehard.isa.thumb.registers import LOW, LR, NAMES, SP
from casehard.model.ranges import Range
from casehard.rewriter.lifting.walk import Substitute
from casehard.rewriter.thumb.evaluation import Evaluator, constants_in, straight_line
from casehard.rewriter.values import State

_LOOK_AHEAD = 48
_LEFT_OUT = Substitute(None)
Line = Sequence[tuple[int, Instruction]]


class StackSetup(NamedTuple):
    substitutes: dict[int, Substitute]  # by the address of the instruction that each stands for
    area: Range | None = None  # the stack, where the code shows both its ends


def _uses_sp(instruction: Instruction) -> bool:
    return bool((instruction.reads | instruction.writes) >> SP & 1)


def _needs_no_stack(instruction: Instruction) -> bool:
    return instruction.flow is Flow.NEXT and not (instruction.access and instruction.access.base == SP)


def _load_constant(register: int, value: int) -> Substitute:
    return Substitute(encode(f"ldr {NAMES[register]}, [pc, #0]"), word(value))


def _is_left_again(line: Line) -> bool:
    """Returns whether sp gets another value after one call at most, with only pushes and pops in between."""
    pushed = calls = 0
    for _, instruction in line:
        calls += instruction.flow is Flow.CALL
        if instruction.access and instruction.access.base == SP:
            pushed -= instruction.access.writeback
        elif _uses_sp(instruction):
            return is_move(instruction) and instruction.d == SP and pushed == 0 and calls <= 1
    return False


def _in_one_step(image: Image, state: State, steps: Line) -> StackSetup | None:
    """Returns the substitutes that give sp its final value at once."""
    evaluator, substitutes, values = Evaluator(image, constants_in(state)), dict[int, Substitute](), list[int]()
    last = max(address for address, instruction in steps if instruction.d == SP)
    for address, instruction in steps:
        evaluator.execute(address, instruction)
        if not _uses_sp(instruction) or address > last:
            continue
        if (result := evaluator.registers.get(SP if instruction.writes >> SP & 1 else instruction.d)) is None:
            return None
        values.append(evaluator.registers[SP])
        if address == last and is_move(instruction):
            break
        if address != last and instruction.writes >> SP & 1:
            substitutes[address] = _LEFT_OUT
        elif instruction.sets_flags or (image.arch == "armv6m" and instruction.d not in LOW):
            return None
        else:
            substitutes[address] = _load_constant(instruction.d, result)
    return StackSetup(substitutes, Range(values[0], values[-1])) if values[0] < values[-1] else None


def stack_setup(image: Image, address: int, state: State) -> StackSetup | None:
    """Returns how to rewrite an instruction that loads sp, and those that follow, if they then add to sp."""
    line = list(straight_line(image, address, _LOOK_AHEAD))
    steps = list(takewhile(lambda pair: _needs_no_stack(pair[1]), line))
    uses = [(at, instruction) for at, instruction in steps if _uses_sp(instruction)]
    if len(uses) < 2 or uses[0][0] != address or (uses[1][1].name, uses[1][1].d) not in (("add", SP), ("addw", SP)):
        return None
    if len(uses) == 2 and uses[1][1].imm is not None and _is_left_again(line[len(steps) :]):
        return StackSetup({at: _LEFT_OUT for at, _ in uses})
    return _in_one_step(image, state, steps)


def before_return(image: Image, address: int) -> list[Instruction] | None:
    """Returns the instructions up to a `bx lr`, if they run in a line and neither call nor use sp."""
    line = [instruction for _, instruction in straight_line(image, address, _LOOK_AHEAD)]
    if not line or (line[-1].name, line[-1].m) != ("bx", LR):
        return None
    return None if any(instruction.flow is Flow.CALL or _uses_sp(instruction) for instruction in line) else line[:-1]
