"""Half-open address ranges, and sets of them."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass

from casehard.model.errors import InputError

ADDRESS_SPACE = 1 << 32
_SIZE = re.compile(r"(?:0x([0-9a-f]{1,16})|([0-9]{1,20}))\s*(?:([km])(?:i?b)?)?", re.IGNORECASE)


@dataclass(frozen=True, order=True)
class Range:
    """The addresses from `start` up to, but not including, `end`."""

    start: int
    end: int

    @property
    def size(self) -> int:
        return self.end - self.start

    def __contains__(self, address: int) -> bool:
        return self.start <= address < self.end

    def __str__(self) -> str:
        return f"{self.start:#010x}:{self.size:#x}"

    def covers(self, other: Range) -> bool:
        return self.start <= other.start and other.end <= self.end

    def overlaps(self, other: Range) -> bool:
        return max(self.start, other.start) < min(self.end, other.end)

    def shifted(self, distance: int) -> Range:
        return Range(self.start + distance, self.end + distance)


def parse_size(text: str) -> int:
    """Reads a decimal or hexadecimal number, with an optional K or M."""
    match = _SIZE.fullmatch(text.strip().replace("_", ""))
    if not match:
        raise InputError(f"{text!r} is not a number such as 4096, 0x1000 or 4K")
    number = int(match[1], 16) if match[1] else int(match[2])
    return number << {"": 0, "k": 10, "m": 20}[(match[3] or "").lower()]


def parse_range(text: str) -> Range:
    """Reads ORIGIN:LENGTH."""
    origin, colon, length = text.partition(":")
    if not colon:
        raise InputError(f"{text!r} is not ORIGIN:LENGTH, such as 0x20000000:128K")
    start = parse_size(origin)
    return Range(start, start + parse_size(length))


def merged(ranges: Iterable[Range], bridge: int = 0) -> list[Range]:
    """Sorts the ranges, and joins those that lie at most `bridge` bytes apart."""
    result: list[Range] = []
    for span in sorted(ranges, key=lambda span: span.start):
        if span.size <= 0:
            continue
        if result and span.start <= result[-1].end + bridge:
            result[-1] = Range(result[-1].start, max(result[-1].end, span.end))
        else:
            result.append(span)
    return result


def without(ranges: Iterable[Range], holes: Iterable[Range]) -> list[Range]:
    """The addresses in `ranges` that lie in none of the `holes`, sorted and merged."""
    result, cuts = [], merged(holes)
    for span in merged(ranges):
        start, position = span.start, bisect_right(cuts, span.start, key=lambda cut: cut.end)
        while position < len(cuts) and cuts[position].start < span.end:
            result.append(Range(start, cuts[position].start))
            start, position = cuts[position].end, position + 1
        result.append(Range(start, span.end))
    return [span for span in result if span.size > 0]


def common(ranges: Iterable[Range], others: Iterable[Range]) -> list[Range]:
    """The addresses that lie both in `ranges` and in `others`, sorted and merged."""
    spans = merged(ranges)
    return without(spans, without(spans, others))


def covered(span: Range, ranges: Iterable[Range]) -> bool:
    """Whether every address of `span` lies in one of the `ranges`."""
    return any(candidate.covers(span) for candidate in merged(ranges))


def total_size(ranges: Iterable[Range]) -> int:
    return sum(span.size for span in ranges)


def align_down(number: int, alignment: int) -> int:
    return number - number % alignment


def align_up(number: int, alignment: int) -> int:
    return number + -number % alignment
