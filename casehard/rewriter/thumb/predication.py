"""Reads an IT block as ordinary two-way choices, so that no analysis needs to know about predicates."""

from __future__ import annotations

from dataclasses import dataclass

from casehard.image.image import Image
from casehard.isa.instruction import Flow, Instruction
from casehard.isa.thumb.decode import decode
from casehard.isa.thumb.operands import it_conditions
from casehard.isa.thumb.registers import FLAGS, SP

_ALWAYS_BLOCKS = {0xBFE8: 1, 0xBFE4: 2, 0xBFE2: 3, 0xBFE1: 4}  # their lengths, by the `it` that opens them


@dataclass(frozen=True)
class Choice:
    """The instructions up to the next change of flags: `taken` run if `condition` holds, else `otherwise`."""

    condition: int
    taken: list[int]
    otherwise: list[int]


def unconditional_block(image: Image, address: int) -> dict[int, Instruction] | None:
    """Returns, by address, the members of an `it al` here that would set the flags without it. None if it is none.

    IAR's library has such blocks, for the sake of the shorter encodings.
    """
    count = _ALWAYS_BLOCKS.get(image.number(address, 2) or 0)
    members, address = {}, address + 2
    for _ in range(count or 0):
        if (member := decode(image.read(address, 4), True)) is None or member.name == "it":
            return None
        if member.size == 2 and "{flags}" in member.syntax:
            members[address] = member
        address += member.size
    return members if count else None


def split_block(image: Image, address: int, it: Instruction, choices: list[Choice]) -> tuple[list[Choice], int] | None:
    """Returns the block's choices and the address after it, or None if the architecture does not allow it.

    `choices` are those of a block that this one continues, and gain the new ones.
    """
    conditions, address = it_conditions(it.operands["c"]), address + 2
    fresh, moves_sp = not choices, bool(choices)
    for slot, condition in enumerate(conditions, 1):
        member = decode(image.read(address, 4), in_it=True)
        if member is None or member.name in ("it", "cpsie", "cpsid") or member.flow is Flow.BRANCH:
            return None
        if member.flow not in (Flow.NEXT, Flow.SYSTEM_CALL, Flow.TRAP) and slot != len(conditions):
            return None
        if fresh:
            choices.append(Choice(condition, [], []))
        (choices[-1].taken if condition == choices[-1].condition else choices[-1].otherwise).append(address)
        address, fresh = address + member.size, bool(member.writes & FLAGS)
        moves_sp = member.flow is Flow.NEXT and (moves_sp or bool(member.writes >> SP & 1))
    # A conditional epilogue may be longer than one block. Its paths must not meet half way, at different depths.
    more = decode(image.read(address, 4)) if moves_sp and not fresh else None
    if more and more.name == "it" and it_conditions(more.operands["c"])[0] | 1 == choices[-1].condition | 1:
        choices[-1].taken.append(address)
        return split_block(image, address, more, choices)
    return choices, address
