"""What PMP entries let user mode do, after "The RISC-V Instruction Set Manual, Volume II", 3.7."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from casehard.isa.riscv.machine import EXECUTE, READ, TOP_OF_RANGE, WRITE
from casehard.model.ranges import Range, merged
from casehard.runtime.enclaves.table import FOUR_BYTES, POWER_OF_TWO, Entry


@dataclass(frozen=True)
class Rights:
    """What a party may do. It is never too little: that an earlier entry may overrule a later one is not counted on."""

    read: list[Range]
    write: list[Range]
    execute: list[Range]

    @property
    def reach(self) -> list[Range]:
        return merged([*self.read, *self.write, *self.execute])


def _span(entry: Entry, before: Entry) -> Range:
    mode = entry.config & POWER_OF_TWO
    if mode == TOP_OF_RANGE:
        return Range(before.address << 2, entry.address << 2)
    size = 4 if mode == FOUR_BYTES else 8 * ((entry.address + 1) & ~entry.address)
    start = (entry.address << 2) & -size
    return Range(start, start + size)


def rights_of(entries: Sequence[Entry]) -> Rights | None:
    """Returns what all entries but the first allow.

    Returns None if one is locked, reserved or empty, which cores treat differently.
    """
    granted: dict[int, list[Range]] = {READ: [], WRITE: [], EXECUTE: []}
    for before, entry in pairwise(entries):
        if entry.config >> 5 or entry.config & (READ | WRITE) == WRITE or entry.address >> 30:
            return None
        if entry.config & POWER_OF_TWO:
            if (span := _span(entry, before)).size <= 0:
                return None
            for permission, spans in granted.items():
                if entry.config & permission:
                    spans.append(span)
    return Rights(*map(merged, granted.values()))
