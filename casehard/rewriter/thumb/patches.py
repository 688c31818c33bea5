"""Turns a patch into instructions: lends it dead registers, spills live ones, and keeps the flags."""

from __future__ import annotations

from casehard.isa.thumb.items import Item, parse
from casehard.isa.thumb.registers import FLAGS, IP, LOW, LR, NAMES, register_list
from casehard.rewriter.program import Patch, Scratch, no_free_register
from casehard.rewriter.thumb.transfer import is_return_address
from casehard.rewriter.values import Kind, State

_PREFERENCE = (*range(8), IP, *range(8, 12), LR)  # low registers have shorter encodings


def dead_registers(live: int) -> list[int]:
    """Returns the registers outside the mask `live`, the best to borrow first."""
    return [number for number in _PREFERENCE if not live >> number & 1]


def spillable(state: State, keep: int) -> list[int]:
    """Returns the registers outside the mask `keep`, the best to spill first.

    The verifier forgets what a spilled register held, so those that it relies on come last.
    """

    def relied_on(number: int) -> int:
        value = state.registers[number]
        if is_return_address(value):
            return 2
        return 1 if value is not None and value.proven and value.kind is not Kind.ENTRY else 0

    return sorted(dead_registers(keep), key=relied_on)


def expand(patch: Patch, live: int, keep: int, state: State, address: int, is_armv6m: bool = False) -> list[Item]:
    """Returns the patch's instructions, with registers from outside `keep`. Those in `live` are saved around it.

    ARMv6-M lends only r0 to r7, and parks their values in dead high registers before it spills any.
    """
    keep |= patch.keep
    saves_flags = patch.sets_flags and bool(live & FLAGS)
    wanted = patch.scratch + 1 if saves_flags else patch.scratch
    dead = dead_registers(live | keep)[:wanted]
    usable = LOW if is_armv6m else _PREFERENCE
    lent, spilled, parked = [number for number in dead if number in usable], list[int](), dict[int, int]()
    if len(lent) < wanted:
        victims = [number for number in spillable(state, keep) if number not in lent and number in usable]
        parked = dict(zip(victims, dead[len(lent) :], strict=False))
        lent += parked
        spilled = victims[len(parked) :][: wanted - len(lent)]
    if len(lent) + len(spilled) < wanted or (spilled and patch.moves_sp):
        raise no_free_register(address)
    names = [NAMES[number] for number in lent + spilled]
    scratch = Scratch(tuple(names[: patch.scratch]), 4 * len(spilled), flags_free=patch.sets_flags or not live & FLAGS)
    listing = patch.listing if isinstance(patch.listing, str) else patch.listing(scratch)
    if saves_flags:
        listing = f"mrs {names[-1]}, apsr\n{listing}\nmsr apsr_nzcvq, {names[-1]}"
    for number, home in parked.items():
        listing = f"mov {NAMES[home]}, {NAMES[number]}\n{listing}\nmov {NAMES[number]}, {NAMES[home]}"
    if spilled:
        listing = f"push {register_list(spilled)}\n{listing}\npop {register_list(spilled)}"
    return parse(listing)
