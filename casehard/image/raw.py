"""Bytes with no addresses: a raw image, or the payload of a plain DFU file."""

from __future__ import annotations

from itertools import pairwise

from casehard.image.image import Image
from casehard.model.errors import InputError

ERASED = b"\xff"
_LARGEST_HOLE, _MOST_PADDING = 16 << 20, 256 << 20
_REMEDY = "write Intel HEX (.hex), which keeps the addresses"


def padded(image: Image, start: int, end: int) -> bytes:
    """For a short stretch, such as a block."""
    data = image.read(start, end - start)
    if len(data) == end - start:
        return data
    return b"".join(image.read(address, 1) or ERASED for address in range(start, end))


def write_raw(image: Image, original: Image) -> bytes:
    spans = image.loaded
    if original.format in ("raw", "dfu") and spans[0].start != original.loaded[0].start:
        moved = f"the image now starts at {spans[0].start:#010x}, not at {original.loaded[0].start:#010x}"
        raise InputError(f"{moved}, which a file without addresses cannot say; {_REMEDY}")
    holes = [following.start - span.end for span, following in pairwise(spans)]
    if holes and (max(holes) > _LARGEST_HOLE or sum(holes) > _MOST_PADDING):
        start = spans[holes.index(max(holes))].end
        raise InputError(f"the hole of {max(holes)} bytes at {start:#010x} is too large to pad; {_REMEDY}")
    return b"".join(
        image.read(span.start, span.size) + ERASED * hole for span, hole in zip(spans, [*holes, 0], strict=True)
    )
