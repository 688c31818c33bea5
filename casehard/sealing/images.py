"""Seals a whole image, and opens it again. The blocks from address A on are stored as cells from A on."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from casehard.image import attributes
from casehard.image.elf import PF_R, PF_X, SHF_ALLOC
from casehard.image.elf_bounds import MOST_SEGMENTS
from casehard.image.image import MOST_LOADED, Image, Segment, section_for
from casehard.model import manifest
from casehard.model.errors import InputError, RefusalError
from casehard.model.ranges import ADDRESS_SPACE, Range, align_down, align_up, merged
from casehard.sealing.blocks import BLOCK, CELL, Opened, Sealer

SECTION = ".casehard.sealed"  # and, with a number, any further ones
_OPENED_SECTION = ".casehard.unsealed"
_GROWTH = CELL // BLOCK


@dataclass(frozen=True)
class Unsealed:
    image: Image  # the valid bytes, at their logical addresses
    executable: list[Range]  # whole blocks
    broken: list[int]  # the blocks whose seal fails


def is_sealed(image: Image) -> bool:
    return image.section(SECTION) is not None


def _stored(span: Range) -> Range:
    """Where the cells for these blocks lie."""
    return Range(span.start, span.start + _GROWTH * span.size)


def _whole_blocks(ranges: Iterable[Range]) -> list[Range]:
    return merged(Range(align_down(span.start, BLOCK), align_up(span.end, BLOCK)) for span in ranges)


def _spans_to_seal(image: Image) -> list[Range]:
    """The loaded bytes, in whole blocks.

    Runs are joined even where their cells would only touch, since HEX or raw bytes would not show the seam.
    """
    spans: list[Range] = []
    for span in _whole_blocks(image.loaded):
        if spans and span.start <= _stored(spans[-1]).end:
            spans[-1] = Range(spans[-1].start, span.end)
        else:
            spans.append(span)
    return spans


def _check_room(spans: list[Range]) -> None:
    total = 0
    for number, span in enumerate(spans, 1):
        total += _stored(span).size
        if _stored(span).end > ADDRESS_SPACE:
            reason = f"sealing doubles the {span.size} bytes here, which then reach past 4 GB"
        elif total > MOST_LOADED:
            reason = f"sealing doubles the image, which then loads more than {MOST_LOADED >> 20} MB"
        elif number > MOST_SEGMENTS:
            reason = f"the sealed image would have more than {MOST_SEGMENTS} segments"
        else:
            continue
        raise RefusalError(span.start, reason, "leave out --seal")


def _parts_in(span: Range, ranges: list[Range]) -> Iterator[Range]:
    """What the sorted ranges share with `span`."""
    for position in range(bisect_right(ranges, span.start, key=lambda other: other.end), len(ranges)):
        if not span.overlaps(other := ranges[position]):
            return
        yield Range(max(span.start, other.start), min(span.end, other.end))


def _sealed_block(image: Image, block: Range, code: list[Range], sealer: Sealer) -> bytes:
    data, valid = bytearray(BLOCK), 0
    for part in _parts_in(block, image.loaded):
        offset = part.start - block.start
        data[offset : offset + part.size] = image.read(part.start, part.size)
        valid |= (1 << part.size) - 1 << offset
    return sealer.seal(block.start, bytes(data), valid, any(_parts_in(block, code)))


def _with_segments(image: Image, segments: list[Segment], name: str) -> Image:
    """The image with other segments.

    Keeps only what is public: the ELF header's fields, the build attributes and the manifest.
    """
    sections = [section_for(f"{name}.{number}" if number else name, part) for number, part in enumerate(segments)]
    sections += [
        section
        for section in image.sections
        if not section.flags & SHF_ALLOC
        and (section.type == attributes.SECTION_TYPE or section.name == manifest.SECTION)
    ]
    return replace(image, segments=tuple(segments), sections=tuple(sections), symbols=())


def seal_image(image: Image, code: Sequence[Range], sealer: Sealer) -> Image:
    """Encrypts and authenticates every loaded block. A block is executable if it overlaps `code`."""
    spans, executable = _spans_to_seal(image), merged(code)
    _check_room(spans)
    segments = []
    for span in spans:
        blocks = (Range(address, address + BLOCK) for address in range(span.start, span.end, BLOCK))
        data = b"".join(_sealed_block(image, block, executable, sealer) for block in blocks)
        segments.append(Segment(span.start, span.start, data, len(data), PF_R))
    return _with_segments(image, segments, SECTION)


def _flaw(segment: Segment) -> str | None:
    """Why a segment cannot hold cells, if it cannot."""
    if segment.load_address % BLOCK:
        return f"does not start at a multiple of {BLOCK}"
    if len(segment.data) % CELL:
        return f"has {len(segment.data)} bytes, which are not whole cells of {CELL}"
    if segment.running != segment.loaded:
        return "occupies other memory than it loads"
    return "reaches past 4 GB" if segment.loaded.end > ADDRESS_SPACE else None


def cells(image: Image) -> dict[int, bytes]:
    """Each cell by the logical address of its block, in ascending order."""
    found = {}
    for segment in sorted(image.segments, key=lambda segment: segment.load_address):
        if flaw := _flaw(segment):
            where = f"the segment at {segment.load_address:#010x}"
            raise InputError(f"{image.name}: not a sealed image, or a damaged one: {where} {flaw}")
        for offset in range(0, len(segment.data), CELL):
            found[segment.load_address + offset // _GROWTH] = segment.data[offset : offset + CELL]
    return found


def _valid_parts(address: int, block: Opened) -> Iterator[tuple[int, bytes]]:
    for run in re.finditer("1+", f"{block.valid:b}"[::-1]):
        yield address + run.start(), block.data[run.start() : run.end()]


def unseal_image(image: Image, sealer: Sealer) -> Unsealed:
    """Opens every cell. Those that fail are listed, and left out of the image."""
    runs: list[tuple[int, int, bytearray]] = []  # address, segment flags, bytes
    executable, broken, open_end = [], [], None
    for address, cell in cells(image).items():
        if (block := sealer.open(address, cell)) is None:
            broken.append(address)
            continue
        if block.executable:
            executable.append(Range(address, address + BLOCK))
        flags = PF_R | PF_X if block.executable else PF_R
        for start, data in _valid_parts(address, block):
            if (start, flags) != open_end:
                runs.append((start, flags, bytearray()))
            runs[-1][2].extend(data)
            open_end = start + len(data), flags
    segments = [Segment(start, start, bytes(data), len(data), flags) for start, flags, data in runs]
    return Unsealed(_with_segments(image, segments, _OPENED_SECTION), merged(executable), broken)
