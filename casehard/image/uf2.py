"""Reads and writes UF2, after Microsoft's "USB Flashing Format" specification."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from struct import Struct
from typing import NamedTuple

from casehard.image.checksums import has_rp2040_second_stage
from casehard.image.containers import Uf2Block, Uf2Facts
from casehard.image.image import Image, bare_image
from casehard.image.raw import padded
from casehard.image.records import Memory
from casehard.model.errors import InputError, error_context
from casehard.model.ranges import ADDRESS_SPACE, Range, align_down, align_up, without

MAGIC, _FINAL_MAGIC = b"UF2\nWQ]\x9e", b"0o\xb1\n"
_BLOCK = Struct("<8s6I476s4s")
_NOT_MAIN_FLASH, _FILE_CONTAINER, _FAMILY_PRESENT, _MD5_PRESENT = 1, 0x1000, 0x2000, 0x4000
_MD5_FIELD = 24
PAGE = 256  # many bootloaders take only whole, aligned pages of this size
_RP2040 = 0xE48B_FF56


class _Block(NamedTuple):
    magic: bytes
    flags: int
    address: int
    size: int
    number: int
    total: int
    family_or_size: int
    data: bytes
    final_magic: bytes

    @property
    def family(self) -> int | None:
        return self.family_or_size if self.flags & _FAMILY_PRESENT else None

    @property
    def is_for_flash(self) -> bool:
        return not self.flags & (_NOT_MAIN_FLASH | _FILE_CONTAINER)


def _blocks(data: bytes) -> list[_Block]:
    if rest := len(data) % _BLOCK.size:
        raise InputError(f"the file is cut short: its last UF2 block has {rest} of {_BLOCK.size} bytes")
    blocks = []
    for number, block in enumerate(map(_Block._make, _BLOCK.iter_unpack(data))):
        if (block.magic, block.final_magic) != (MAGIC, _FINAL_MAGIC):
            raise InputError(f"block {number}: the file is damaged: UF2's magic numbers are missing")
        if block.size > len(block.data):
            raise InputError(f"block {number}: it claims {block.size} bytes, but has room for {len(block.data)}")
        if block.address + block.size > ADDRESS_SPACE:
            raise InputError(f"block {number}: it reaches past 32-bit addresses")
        blocks.append(block)
    return blocks


def _check_complete(blocks: list[_Block], own: list[_Block]) -> None:
    """Raises InputError if blocks are missing. Files that were joined each count their own blocks."""
    present = Counter(total for total, _ in {(block.total, block.number) for block in blocks})
    for total in sorted({block.total for block in own}):
        if present[total] < total:
            raise InputError(f"the file is cut short: it has {present[total]} of its {total} UF2 blocks")


def _kept(block: _Block) -> Uf2Block:
    """What the output keeps of a block: all but its MD5.

    An MD5 only lets a bootloader skip what it has already, and a stale one would make it skip our changes.
    """
    tail = block.data[block.size : -_MD5_FIELD if block.flags & _MD5_PRESENT else None]
    return Uf2Block(Range(block.address, block.address + block.size), block.flags & ~_MD5_PRESENT, tail.rstrip(b"\0"))


def read_uf2(data: bytes, name: str) -> Image:
    """Reads the blocks of the family that has most. The others are kept, to be written again as they are."""
    blocks = _blocks(data)
    families = Counter(block.family for block in blocks if block.is_for_flash)
    if not families:
        raise InputError("no UF2 block is for flash: the file holds only comments or other files")
    family = families.most_common(1)[0][0]
    memory, own, comments, before, after = Memory(), list[_Block](), [], bytearray(), bytearray()
    for number, block in enumerate(blocks):
        if block.is_for_flash and block.family == family:
            with error_context(f"block {number}"):
                memory.write(block.address, block.data[: block.size])
            own.append(block)
        elif not block.is_for_flash and block.family in (family, None):
            comments.append(_BLOCK.pack(*block))
        else:
            (after if own else before).extend(_BLOCK.pack(*block))
    _check_complete(blocks, own)
    facts = Uf2Facts(family, tuple(map(_kept, own)), bytes(before), tuple(comments), bytes(after))
    image = replace(bare_image(name, "uf2", memory.runs()), container=facts)
    if len(families) == 1:
        return image
    note = f"the firmware is that of UF2 family {family or 0:#010x}, which has most blocks; the others are not analysed"
    return replace(image, assumptions=(note,))


def write_uf2(image: Image, original: Image) -> bytes:
    """Writes the original's blocks with the new bytes, and more blocks for the pages that hardening added."""
    facts = original.container
    if not isinstance(facts, Uf2Facts):
        facts = Uf2Facts(_RP2040 if has_rp2040_second_stage(original) else None)
    pages = (Range(align_down(span.start, PAGE), align_up(span.end, PAGE)) for span in image.loaded)
    planned = list(facts.blocks)
    for span in without(pages, [block.span for block in facts.blocks]):
        for page in range(align_down(span.start, PAGE), span.end, PAGE):
            part = Range(max(page, span.start), min(page + PAGE, span.end))
            if any(image.read(address, 1) for address in range(part.start, part.end)):
                planned.append(Uf2Block(part, 0 if facts.family is None else _FAMILY_PRESENT, b""))
    if len(planned) > len(facts.blocks):  # bootloaders erase a sector when they come to its first page
        planned.sort(key=lambda block: block.span.start)
    blocks = []
    for plan in planned:
        start, size = plan.span.start, plan.span.size
        data = padded(image, start, start + size) + plan.tail
        blocks.append(_Block(MAGIC, plan.flags, start, size, 0, 0, facts.family or 0, data, _FINAL_MAGIC))
    blocks += [_Block._make(_BLOCK.unpack(comment)) for comment in facts.comments]
    numbered = (block._replace(number=number, total=len(blocks)) for number, block in enumerate(blocks))
    return facts.before + b"".join(_BLOCK.pack(*block) for block in numbered) + facts.after
