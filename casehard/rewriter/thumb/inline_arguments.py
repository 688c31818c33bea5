"""Calls that pass their arguments behind the `bl`, as Arm's floating-point library does to sort out NaNs.

push  {r4, lr}
bl    classify          reads the word through lr, and pops this frame
.word CHOICES
b.w   first             then it returns for its caller, or goes on in one of these slots
b.w   second

Such a helper is copied into its caller, with the old return address as a constant in lr. The word stays where it is.
"""

from __future__ import annotations

from casehard.image.image import Image
from casehard.isa.instruction import Flow
from casehard.isa.thumb.decode import decode
from casehard.isa.thumb.registers import LR
from casehard.model.ranges import Range
from casehard.rewriter.thumb.evaluation import Evaluator, straight_line

_FIRST_INSTRUCTIONS = 4
_SLOT_SIZE, _MOST_SLOTS = 4, 8


def arguments_behind(image: Image, back: int, callee: int) -> Range | None:
    """Returns the bytes at the return address `back` that the callee starts by reading."""
    line = list(straight_line(image, callee, _FIRST_INSTRUCTIONS))
    if not line or not line[0][1].reads >> LR & 1 or line[0][1].d < 0:
        return None
    evaluator = Evaluator(image, {LR: back + 1})
    for address, instruction in line:
        evaluator.execute(address, instruction)
    return next((Range(back, read.end) for read in evaluator.reads if 0 <= read.start - back <= 2), None)


def slots_at(image: Image, start: int) -> list[int]:
    """Returns where a jump to `start` plus a multiple of four may land. Every slot but the last ends in a jump.

    There are none if the arguments never choose one.
    """
    slots: list[int] = []
    for slot in range(start, start + _SLOT_SIZE * _MOST_SLOTS, _SLOT_SIZE):
        first = decode(image.read(slot, 4)) if image.number(slot, 2) else None
        if first is None or (first.reads >> LR & 1 and first.flow is Flow.NEXT):  # padding, or the next function
            break
        slots.append(slot)
        inside = [found for address, found in straight_line(image, slot, 2) if address < slot + _SLOT_SIZE]
        if inside[-1].flow not in (Flow.JUMP, Flow.INDIRECT_JUMP):
            break
    return slots
