"""Hands out free flash: first the holes that old code left, then spare flash."""

from __future__ import annotations

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterable, Sequence

from casehard.model.errors import RefusalError
from casehard.model.ranges import Range, align_up


class Space:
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
        for position in range(bisect_left(self._by_size, (size, 0)), len(self._by_size)):
            start = align_up(self._by_size[position][1], alignment)
            if self.claim(Range(start, start + size)):
                return start
        return None

    def first_fit(self, size: int, alignment: int, within: Range | None = None) -> int | None:
        for hole in self._by_address:
            start = align_up(max(hole.start, within.start) if within else hole.start, alignment)
            if (within is None or start + size <= within.end) and self.claim(Range(start, start + size)):
                return start
        return None


class LackOfFlashError(RefusalError):
    """The linker's refusal. `explaining_flash` adds why the spare flash ends where it does."""


def lack_of_flash(short: int, spare: Sequence[Range]) -> RefusalError:
    reason = f"the hardened code needs up to {short} more bytes of flash than are spare"
    return LackOfFlashError(spare[-1].end if spare else 0, reason, "name free flash with --spare-flash")
