"""Where the code of a hardened image came from, as a section that is not loaded. The verifier never reads it."""

from __future__ import annotations

import json
import zlib
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import accumulate
from operator import sub
from typing import Any, NamedTuple

from casehard.model.errors import InputError
from casehard.model.ranges import Range

SECTION = ".casehard.addresses"
VERSION = 1
_MOST_EXPANSION = 200


class Place(StrEnum):
    """What lies at an address."""

    CODE = "code"  # an instruction of the original
    PATCHED = "patched"  # one that a pass changed, or what it added to one
    LITERAL = "literal"  # a pool or jump table that moved with its function
    ROUTINE = "routine"
    ROUTINE_DATA = "routine-data"
    PIN = "pin"
    LABEL = "label"
    FILLER = "filler"
    UNMOVED = "unmoved"


class Area(NamedTuple):
    """A run of addresses in the hardened image that all hold one kind of thing."""

    start: int
    size: int
    place: Place
    owner: int | str | None  # a function's old address, or a routine's name


@dataclass(frozen=True)
class AddressMap:
    """Leads from an address in the hardened image back to the original. `new` and `old` are parallel lists."""

    areas: Sequence[Area]  # of those that hold an address, the first counts
    new: Sequence[int]  # ascending: where what stands for each old instruction starts
    old: Sequence[int]  # plus one if it was patched
    old_code: Sequence[Range]
    digest: str  # of the original's bytes in `old_code`

    def area_at(self, address: int) -> Area | None:
        return next((area for area in self.areas if 0 <= address - area.start < area.size), None)

    def origin(self, address: int) -> tuple[int, bool] | None:
        """The old address of the instruction that moved to `address`, and whether a pass patched it."""
        position = bisect_right(self.new, address) - 1
        return None if position < 0 else (self.old[position] & ~1, bool(self.old[position] & 1))

    def to_bytes(self) -> bytes:
        document = {
            "areas": self.areas,
            "new": _differences(self.new),
            "old": _differences(self.old),
            "old_code": _differences([edge for span in self.old_code for edge in (span.start, span.end)]),
            "digest": self.digest,
        }
        return bytes([VERSION]) + zlib.compress(json.dumps(document, separators=(",", ":")).encode(), 4)

    @classmethod
    def from_bytes(cls, data: bytes) -> AddressMap:
        if data and data[0] != VERSION:
            raise InputError(f"the address map has version {data[0]}, and this casehard reads version {VERSION}")
        try:
            inflater = zlib.decompressobj()
            text = inflater.decompress(data[1:], _MOST_EXPANSION * len(data) + (1 << 20))
            if not inflater.eof:
                raise ValueError("it is cut short, or expands too far")
            document = json.loads(text)
            new, old, edges = (list(accumulate(map(_number, document[key]))) for key in ("new", "old", "old_code"))
            if len(new) != len(old) or min([0, *new, *old, *edges]) < 0:
                raise ValueError("its columns do not agree")
            old_code = [Range(*pair) for pair in zip(edges[::2], edges[1::2], strict=True)]
            if edges != sorted(edges):
                raise ValueError("its ranges overlap")
            return cls([_area(*row) for row in document["areas"]], new, old, old_code, str(document["digest"]))
        except (zlib.error, ValueError, TypeError, KeyError, RecursionError) as error:
            raise InputError(f"the address map is damaged: {error}") from error


def _differences(numbers: Sequence[int]) -> list[int]:
    """Each number less the one before it, which compresses far better than addresses do."""
    return list(map(sub, numbers, [0, *numbers]))


def _number(value: Any) -> int:
    """A number from a stored map, checked."""
    if not isinstance(value, int) or abs(value) >> 64:
        raise ValueError("an address is no number of 64 bits")
    return value


def _area(start: Any, size: Any, place: Any, owner: Any) -> Area:
    """An area from a stored row, checked."""
    owner = owner if owner is None or isinstance(owner, str) else _number(owner)
    return Area(_number(start), _number(size), Place(place), owner)
