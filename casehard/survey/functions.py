"""Which function an address lies in."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from casehard.image.elf import STT_FUNC
from casehard.image.image import Image
from casehard.model.ranges import Range

_MADE_UP = re.compile(r"(function|handler)_[0-9a-f]{8}")
_COPY_SUFFIX = re.compile(r"\.(?:constprop|isra|part|lto_priv|llvm|cold|handler)\b.*")


def original_name(name: str) -> str:
    """Returns a name without the suffix that compilers give their copies of a function, and `harden` a handler."""
    return f"function_{name[-8:]}" if _MADE_UP.fullmatch(name) else _COPY_SUFFIX.sub("", name)


@dataclass(frozen=True)
class Owner:
    """The function that some bytes belong to."""

    address: int
    name: str

    @property
    def has_own_name(self) -> bool:
        return not _MADE_UP.fullmatch(self.name)

    @property
    def original_name(self) -> str:
        return original_name(self.name)


def unnamed(address: int) -> Owner:
    """Returns a function with no symbol, named as `harden` names it in its output."""
    return Owner(address, f"function_{address:08x}")


def from_symbols(image: Image) -> Iterator[tuple[Range, Owner]]:
    """Yields each function that has a symbol. One with no size, as is common in assembly, runs up to the next."""
    ends = {section.name: section.span.end for section in image.sections}
    sizes: dict[int, int] = {}
    limits: dict[int, int] = {}
    for symbol in image.symbols:
        if symbol.type == STT_FUNC and symbol.section and symbol.section in ends:
            start = symbol.value & ~1
            sizes[start], limits[start] = max(sizes.get(start, 0), symbol.size), ends[symbol.section]
    starts = sorted(sizes)
    for position, start in enumerate(starts):
        end = start + sizes[start] if sizes[start] else min([limits[start], *starts[position + 1 : position + 2]])
        yield Range(start, end), Owner(start, image.function_names[start])


class FunctionIndex:
    """Finds the function at an address. Where functions overlap, that is the one that starts last."""

    def __init__(self, pieces: Iterable[tuple[Range, Owner]]) -> None:
        self._starts: list[int] = []
        self._owners: list[Owner | None] = []
        self._open: list[tuple[int, Owner]] = []
        for span, owner in sorted(pieces, key=lambda piece: (piece[0].start, piece[1].address, -piece[0].end)):
            if span.size > 0:
                self._close_up_to(span.start)
                self._open.append((span.end, owner))
                self._begin_piece(span.start)
        self._close_up_to(1 << 65)

    def _begin_piece(self, address: int) -> None:
        self._starts.append(address)
        self._owners.append(self._open[-1][1] if self._open else None)

    def _close_up_to(self, address: int) -> None:
        while self._open and (end := self._open[-1][0]) <= address:
            while self._open and self._open[-1][0] <= end:
                self._open.pop()
            self._begin_piece(end)

    def __bool__(self) -> bool:
        return bool(self._starts)

    def at(self, address: int) -> Owner | None:
        position = bisect_right(self._starts, address) - 1
        return self._owners[position] if position >= 0 else None

    def name_at(self, address: int) -> str:
        owner = self.at(address)
        return owner.name if owner else ""

    def pieces(self) -> Iterator[tuple[Range, Owner]]:
        """Yields each run of addresses that belongs to one function."""
        for start, end, owner in zip(self._starts, self._starts[1:], self._owners, strict=False):
            if owner and start < end:
                yield Range(start, end), owner
