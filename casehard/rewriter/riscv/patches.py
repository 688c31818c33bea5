"""Turns a patch into a listing: lends it dead registers, and spills live ones."""

from __future__ import annotations

from casehard.isa.riscv.registers import NAMES, RA, SAVED
from casehard.model.ranges import align_up
from casehard.rewriter.frames import Frames
from casehard.rewriter.program import Patch, Scratch, no_free_register
from casehard.rewriter.values import Kind, State

_ARGUMENTS, _TEMPORARIES = (15, 14, 13, 12, 11, 10, 16, 17), (31, 30, 29, 28, 7, 6, 5)
_SHORT_FIRST = (*_ARGUMENTS, *_TEMPORARIES, *SAVED, RA)  # these have the shorter encodings
_IDLE_FIRST = (*_TEMPORARIES, *_ARGUMENTS, *SAVED, RA)  # so that patches which need many get the same ones
SPILL_ROOM = 32


def dead_registers(live: int, many: bool = False) -> list[int]:
    """Returns the registers outside the mask `live`, the best to borrow first. `many` are to be borrowed."""
    return [number for number in (_IDLE_FIRST if many else _SHORT_FIRST) if not live >> number & 1]


def expand(patch: Patch, live: int, keep: int, state: State, address: int, frames: Frames) -> str:
    """Returns the patch's listing, with registers from outside `keep`. Those in `live` are saved around it."""

    def relied_on(number: int) -> int:
        """Ranks a register by how much the verifier would miss what it forgets of a spilled one."""
        value = state.registers[number]
        if value is None or value.kind is Kind.ENTRY:
            return 2 if frames.is_return_address(value) else 0
        return 2 if value.kind is Kind.LINK else int(value.proven)

    keep, many, width = keep | patch.keep, patch.scratch > 2, frames.width
    lent, spilled = dead_registers(live | keep, many)[: patch.scratch], list[int]()
    if len(lent) < patch.scratch:
        others = [number for number in dead_registers(keep, many) if number not in lent]
        spilled = sorted(others, key=relied_on)[: patch.scratch - len(lent)]
    if len(lent) + len(spilled) < patch.scratch or (spilled and patch.moves_sp):
        raise no_free_register(address)
    room = align_up(width * len(spilled), 16)
    scratch = Scratch(tuple(NAMES[number] for number in lent + spilled), room)
    listing = patch.listing if isinstance(patch.listing, str) else patch.listing(scratch)
    if not spilled:
        return listing
    moves = "\n".join(f"{{0}} {NAMES[number]}, {width * slot}(sp)" for slot, number in enumerate(spilled))
    return f"addi sp, sp, {-room}\n{moves.format('sx')}\n{listing}\n{moves.format('lx')}\naddi sp, sp, {room}"
