"""Turns a patch into instructions: lends it dead registers, spills live ones, and keeps the flags."""

from __future__ import annotations

from casehard.isa.thumb.items import Item, parse
from casehard.isa.thumb.registers import FLAGS, IP, LR, NAMES, register_list
from casehard.model.errors import RefusalError
from casehard.rewriter.program import Patch, Scratch
from casehard.rewriter.thumb.transfer import is_return_address
from casehard.rewriter.values import Kind, State

_PREFERENCE = (*range(8), IP, *range(8, 12), LR)  # low registers have shorter encodings


def dead_registers(live: int) -> list[int]:
    return [number for number in _PREFERENCE if not live >> number & 1]


def spillable(state: State, keep: int) -> list[int]:
    """The verifier forgets what a spilled register held, so those that it relies on come last."""

    def relied_on(number: int) -> int:
        value = state.registers[number]
        return (
            2 if is_return_address(value) else int(value is not None and value.proven and value.kind is not Kind.ENTRY)
        )

    return sorted(dead_registers(keep), key=relied_on)


def expand(patch: Patch, live: int, keep: int, state: State, address: int) -> list[Item]:
    keep |= patch.keep
    saves_flags = patch.sets_flags and bool(live & FLAGS)
    wanted = patch.scratch + saves_flags
    lent = dead_registers(live | keep)[:wanted]
    spilled = (
        [number for number in spillable(state, keep) if number not in lent][: wanted - len(lent)]
        if len(lent) < wanted
        else []
    )
    if len(lent) + len(spilled) < wanted or (spilled and patch.moves_sp):
        raise RefusalError(
            address, "no register is free for the check that belongs here", "build this function with other options"
        )
    names = [NAMES[number] for number in lent + spilled]
    scratch = Scratch(tuple(names[: patch.scratch]), 4 * len(spilled), flags_free=patch.sets_flags or not live & FLAGS)
    listing = patch.listing if isinstance(patch.listing, str) else patch.listing(scratch)
    if saves_flags:
        listing = f"mrs {names[-1]}, apsr\n{listing}\nmsr apsr_nzcvq, {names[-1]}"
    if spilled:
        listing = f"push {register_list(spilled)}\n{listing}\npop {register_list(spilled)}"
    return parse(listing)
