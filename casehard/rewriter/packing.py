"""Packs blocks of code into flash: first into the holes that old code left, then into spare flash.

A block is a function or an added routine, assembled to its final size. Each instruction set's `link.py` makes the
blocks, and writes the jumps that pin old addresses.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from casehard.model.errors import RefusalError
from casehard.model.ranges import Range, align_up
from casehard.rewriter.program import Program

LABEL_SIZE = 4  # of the label before a function that a pointer may call


class Block(Protocol):
    """What the packer needs to know of an assembler's block."""

    size: int
    alignment: int
    labels: dict[Hashable, int]  # their offsets

    def data_spans(self) -> Iterable[tuple[int, int]]: ...


class Space:
    """Free flash, as holes that can be claimed."""

    def __init__(self, free: Iterable[Range]) -> None:
        self._by_address = sorted(free)
        self._by_size = sorted((span.size, span.start) for span in self._by_address)

    @property
    def free(self) -> list[Range]:
        return list(self._by_address)

    def claim(self, span: Range) -> bool:
        """Takes exactly these bytes, if they are all free."""
        position = bisect_right(self._by_address, span.start, key=lambda hole: hole.start) - 1
        if position < 0 or not self._by_address[position].covers(span):
            return False
        hole = self._by_address[position]
        rest = [piece for piece in (Range(hole.start, span.start), Range(span.end, hole.end)) if piece.size]
        self._by_address[position : position + 1] = rest
        del self._by_size[bisect_left(self._by_size, (hole.size, hole.start))]
        for piece in rest:
            insort(self._by_size, (piece.size, piece.start))
        return True

    def best_fit(self, size: int, alignment: int) -> int | None:
        """Claims room in the smallest hole that has it, and returns its start."""
        for position in range(bisect_left(self._by_size, (size, 0)), len(self._by_size)):
            start = align_up(self._by_size[position][1], alignment)
            if self.claim(Range(start, start + size)):
                return start
        return None

    def first_fit(self, size: int, alignment: int, within: Range | None = None) -> int | None:
        """Claims room in the lowest hole that has it, and returns its start."""
        for hole in self._by_address:
            start = align_up(max(hole.start, within.start) if within else hole.start, alignment)
            if (within is None or start + size <= within.end) and self.claim(Range(start, start + size)):
                return start
        return None


class LackOfFlashError(RefusalError):
    """The linker's refusal. `explaining_flash` adds why the spare flash ends where it does."""


@dataclass(kw_only=True)
class PinPlan:
    """How each function whose old address may still be used is reached. Its pin is a jump at that address."""

    space: Space  # the holes that the pins leave
    functions: list[int] = field(default_factory=list)  # with a pin, and a label before it if calls are checked
    entry_stubs: list[int] = field(default_factory=list)  # with a pin, but no label
    looked_up: list[int] = field(default_factory=list)  # with no room for a pin

    @property
    def pinned(self) -> list[int]:
        return [*self.functions, *self.entry_stubs]

    def keep_in_place(self, address: int, pin_size: int, block: Block) -> bool:
        """Claims the room for a function at its old address, where it needs no jump. Returns whether it fits."""
        return block.size <= pin_size or self.space.claim(Range(address + pin_size, address + block.size))


def pack(
    blocks: Mapping[Hashable, Block],
    fixed: Mapping[Hashable, int],
    holes: Space,
    spare: Sequence[Range],
    together: Collection[Hashable] = (),
    padding: int | None = None,
) -> dict[Hashable, int]:
    """Returns each block's start. Those that are not `fixed` go largest first, into the holes or else spare flash.

    The blocks in `together` go first, and always to spare flash. If flash runs out, the refusal allows `padding` bytes
    for aligning each block that is left, or by default as many as the block's alignment.
    """
    starts, spare_space, missing = dict(fixed), Space(spare), 0
    for name, block in sorted(blocks.items(), key=lambda entry: (entry[0] not in together, -entry[1].size)):
        if name not in starts:
            start = None if name in together else holes.best_fit(block.size, block.alignment)
            if start is None and (start := spare_space.first_fit(block.size, block.alignment)) is None:
                missing += block.size + (padding or block.alignment)
            starts[name] = start or 0
    if missing:
        reason = f"the hardened code needs up to {missing} more bytes of flash than are spare"
        raise LackOfFlashError(spare[-1].end if spare else 0, reason, "name free flash with --spare-flash")
    return starts


def symbols_of(
    program: Program,
    blocks: Mapping[Hashable, Block],
    starts: Mapping[Hashable, int],
    aliases: Mapping[str, Hashable],
    is_global: Callable[[Hashable], bool],
) -> dict[Hashable, int]:
    """Returns the address of each name that code may refer to. `is_global` picks the labels inside blocks."""
    symbols = dict(starts)
    symbols |= {function.symbol: function.address for function in program.functions.values() if function.stays}
    for name, block in blocks.items():
        symbols |= {label: starts[name] + offset for label, offset in block.labels.items() if is_global(label)}
    return symbols | {alias: symbols[name] for alias, name in aliases.items()}
