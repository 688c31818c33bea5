"""Where a raw Cortex-M image loads.

The vectors and other pointers to code are absolute, while a prologue or the target of a `bl` shows where in the file
a function starts. The right base is the one that makes most pointers meet such starts.
"""

from __future__ import annotations

import re
import struct
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import islice

from casehard.model.errors import InputError
from casehard.model.ranges import ADDRESS_SPACE, align_down, align_up

_SYSTEM_VECTORS = struct.Struct("<16I")
_HANDLERS = (1, 2, 3, 11, 14, 15)  # those that every Cortex-M has, reset first
_ALIGNMENT = 128  # of a vector table
_SYSTEM_SPACE = 0xE000_0000  # no stack lies here, and nearly every A32 instruction reads as such an address
_SAMPLE, _MOST_POINTERS, _MOST_STARTS = 1 << 20, 256, 32768
_START = re.compile(rb"(?s)(?=.\xb5|\x2d\xe9.[\x40-\x5f]|\xfe\xe7)|(?<=\x70\x47)")  # push lr; b .; after bx lr
_CALL = re.compile(rb"(?s)(?=.[\xf0-\xf7].[\xf8-\xff])")  # bl, within 4 MB
_ZEROS_PER_VOTE, _ROUNDEST = 3, 1 << 16


@dataclass(frozen=True)
class BaseEstimate:
    """The most likely base of a raw image.

    `votes` has, for each base, the pointers that then meet a function's start.
    """

    reset: int
    lowest: int  # of the bases that put the reset handler in the file
    highest: int
    votes: Counter[int]
    base: int

    @property
    def _runner_up(self) -> int:
        return max((count for base, count in self.votes.items() if base != self.base), default=0)

    @property
    def is_sure(self) -> bool:
        return self.votes[self.base] >= 2 * self._runner_up + 3

    @property
    def assumption(self) -> str:
        """The line of the report that says which base was taken, and how sure that is."""
        doubt = "likely" if self.votes[self.base] > self._runner_up else "a guess"
        sureness = "almost certain" if self.is_sure else doubt
        found = f"{self.votes[self.base]} of its pointers then meet the start of a function"
        others = f"at most {self._runner_up} at any other base"
        return f"the image loads at {self.base:#010x}, which is {sureness}: {found}, and {others} (--base)"

    def check(self, given: int) -> None:
        """Raises InputError if the base that the user gave is very likely wrong."""
        if not self.lowest <= given <= self.highest:
            cause = f"the reset vector, {self.reset:#010x}, would point outside the code"
        elif self.is_sure and 2 * self.votes[given] + 3 <= self.votes[self.base]:
            cause = "the vectors and other pointers would miss the starts of functions"
        else:
            return
        remedy = f"the image seems linked for {self.base:#010x}; give that, or leave out --base"
        raise InputError(f"the base {given:#010x} is probably wrong: {cause}; {remedy}")


def handlers_at(data: bytes, table: int = 0) -> list[int]:
    """The vectors that every Cortex-M has, reset first. Empty unless the bytes look like a vector table."""
    if len(data) < table + _SYSTEM_VECTORS.size:
        return []
    words = _SYSTEM_VECTORS.unpack_from(data, table)
    handlers = [words[number] for number in _HANDLERS if words[number]]
    is_stack = 0 < words[0] < _SYSTEM_SPACE
    if words[0] % 4:  # the core ignores those bits, but few tables set them, so all handlers must then agree
        is_stack &= len(handlers) >= 3 and max(handlers) - min(handlers) < len(data)
    is_thumb = all(word & 1 and word < _SYSTEM_SPACE for word in handlers)
    # Code that happens to pass those tests does not also repeat an address, or hold two that are close.
    agree = any(abs(first - second) < len(data) for n, first in enumerate(handlers) for second in handlers[:n])
    return handlers if is_stack and words[1] and is_thumb and agree else []


def _function_starts(sample: bytes) -> dict[int, list[int]]:
    """The offsets at which functions seem to start, by their remainder modulo a vector table's alignment.

    Only a start that has the same remainder as a pointer gives an aligned table.
    """
    starts = {found.start() for found in _START.finditer(sample) if found.start() % 2 == 0}
    for offset in (found.start() for found in _CALL.finditer(sample) if found.start() % 2 == 0):
        first, second = struct.unpack_from("<HH", sample, offset)
        starts.add(offset + 4 + ((first & 0x3FF) << 12 | (second & 0x7FF) << 1) - ((first & 0x400) << 12))
    by_remainder = defaultdict(list)
    for start in islice((start for start in sorted(starts) if 0 <= start < len(sample)), _MOST_STARTS):
        by_remainder[start % _ALIGNMENT].append(start)
    return by_remainder


def estimate_base(data: bytes, table: int = 0) -> BaseEstimate | None:
    """Weighs the bases at which the image may load. None unless a vector table lies at offset `table`."""
    if not (handlers := handlers_at(data, table)):
        return None
    reset = handlers[0]
    lowest, highest = max(0, reset + 1 - len(data)), min(reset - 1 - table - 16, ADDRESS_SPACE - len(data))
    first, last = align_up(lowest + table, _ALIGNMENT) - table, align_down(highest + table, _ALIGNMENT) - table
    if first > last:
        return None
    sample = data[: align_down(min(len(data), _SAMPLE), 4)]
    words = (word for (word,) in struct.iter_unpack("<I", sample))
    pointers = dict.fromkeys(word - 1 for word in words if word & 1 and first < word < last + len(data))
    starts, votes = _function_starts(sample), Counter[int]()
    for pointer in islice(pointers, _MOST_POINTERS):
        bases = (pointer - start for start in starts[(pointer + table) % _ALIGNMENT])
        votes.update(base for base in bases if first <= base <= last)
    round_bases = {align_down(last, 1 << bits) for bits in range(7, 33)}
    candidates = {last, *votes, *(base for base in round_bases if base >= first and table % _ALIGNMENT == 0)}

    def rank(base: int) -> tuple[int, int]:  # where there are few pointers, a round address counts for something
        return _ZEROS_PER_VOTE * votes[base] + min(base & -base or _ROUNDEST, _ROUNDEST).bit_length(), -base

    return BaseEstimate(reset, lowest, highest, votes, max(candidates, key=rank))
