"""Arranges regions for the picture of memory: one bank for each memory, with nesting and gaps worked out."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from casehard.model.assessment import Region, Use

_MEMORIES = (Use.FLASH, Use.RAM)
_WIDEST_GAP = 1 << 20  # outside the listed memories, regions further apart are drawn as separate banks


@dataclass(frozen=True)
class Block:
    start: int
    size: int
    region: Region | None = None  # None for a gap
    depth: int = 0  # how many of the bank's regions enclose it


@dataclass
class Bank:
    memory: Region | None  # None for neighbours that lie in no listed memory
    start: int
    end: int
    regions: list[Region] = field(default_factory=list)

    def takes(self, region: Region) -> bool:
        """Whether the next region, in order of address, belongs in this bank."""
        if self.memory:
            return region.start < self.end
        return region.use not in _MEMORIES and region.start - self.end <= _WIDEST_GAP

    def blocks(self) -> list[Block]:
        """The bank's regions in order, with the gaps between them."""
        blocks = []
        covered = self.start
        enclosing_ends: list[int] = []
        for region in self.regions:
            end = region.start + region.size
            if region.start > covered:
                blocks.append(Block(covered, region.start - covered))
            while enclosing_ends and (end > enclosing_ends[-1] or region.start >= enclosing_ends[-1]):
                enclosing_ends.pop()
            blocks.append(Block(region.start, region.size, region, len(enclosing_ends)))
            enclosing_ends.append(end)
            covered = max(covered, end)
        if covered < self.end:
            blocks.append(Block(covered, self.end - covered))
        return blocks


def banks_of(regions: Iterable[Region]) -> list[Bank]:
    banks: list[Bank] = []
    for region in sorted(regions, key=lambda region: (region.start, region.use not in _MEMORIES, -region.size)):
        end = region.start + region.size
        if banks and banks[-1].takes(region):
            banks[-1].regions.append(region)
            banks[-1].end = max(banks[-1].end, end)
        elif region.use in _MEMORIES:
            banks.append(Bank(region, region.start, end))
        else:
            banks.append(Bank(None, region.start, end, [region]))
    return banks
