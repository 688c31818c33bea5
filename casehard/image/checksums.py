"""The checksums without which a boot ROM does not start an image."""

from __future__ import annotations

import struct
from dataclasses import replace

from casehard.image.image import Image
from casehard.image.imx_boot import ENTRY_OFFSET, Ivt, ivt_of

_LPC_VECTORS = struct.Struct("<8I")  # the last is reserved by ARM, and makes the sum zero
RP2040_FLASH, _SECOND_STAGE, _POLYNOMIAL = 0x1000_0000, 252, 0x1_04C1_1DB7


def _second_stage_crc(image: Image) -> int:
    """CRC-32/MPEG-2: zlib's polynomial, but with no bit reversed and no inversion at the end."""
    crc = 0xFFFF_FFFF
    for byte in image.read(RP2040_FLASH, _SECOND_STAGE):
        crc ^= byte << 24
        for _ in range(8):
            crc = crc << 1 ^ (_POLYNOMIAL if crc >> 31 else 0)
    return crc


def has_rp2040_second_stage(image: Image) -> bool:
    """Whether flash starts with the 256 bytes of boot code, and their CRC, that an RP2040's ROM wants."""
    return image.number(RP2040_FLASH + _SECOND_STAGE) == _second_stage_crc(image)


def _lpc_sum(image: Image, table: int) -> int | None:
    """What the eighth word should be, if a vector table is there."""
    data = image.read(table, _LPC_VECTORS.size)
    if len(data) < _LPC_VECTORS.size:
        return None
    words: tuple[int, ...] = _LPC_VECTORS.unpack(data)
    return -sum(words[:7]) & 0xFFFF_FFFF if words[1] & 1 else None


def _with_word(image: Image, address: int, value: int) -> Image:
    segments = list(image.segments)
    for number, segment in enumerate(segments):
        for place, byte in enumerate(value.to_bytes(4, "little"), address):
            if place in segment.loaded:
                data, offset = segments[number].data, place - segment.load_address
                segments[number] = replace(segment, data=data[:offset] + bytes([byte]) + data[offset + 1 :])
    return replace(image, segments=tuple(segments))


def _new_reset_vector(image: Image, original: Image, ivt: Ivt) -> int | None:
    """The new entry for an i.MX RT boot header, if it needs one.

    Where the header names the reset handler, and not the vector table, it must follow that vector.
    """
    slots = range(ivt.address + 0x104, ivt.address + 0x2000, 0x100)
    return next((image.number(slot) for slot in slots if ivt.entry & 1 and original.number(slot) == ivt.entry), None)


def renew_checksums(image: Image, original: Image) -> tuple[Image, list[str]]:
    """Renews the checksums that were valid in the original. Returns the image, and a note for each change."""
    wanted = []
    for span in original.loaded:
        address, old, new = span.start + 28, _lpc_sum(original, span.start), _lpc_sum(image, span.start)
        if old is not None and new is not None and old == original.number(address):
            wanted.append((address, new, "the LPC boot ROM's sum of the vectors"))
    if has_rp2040_second_stage(original):
        wanted.append((RP2040_FLASH + _SECOND_STAGE, _second_stage_crc(image), "the CRC of the RP2040's second stage"))
    if (ivt := ivt_of(original)) and (reset := _new_reset_vector(image, original, ivt)):
        wanted.append((ivt.address + ENTRY_OFFSET, reset, "the entry in the i.MX RT boot header"))
    notes = []
    for address, value, what in wanted:
        if image.number(address) not in (value, None):
            image = _with_word(image, address, value)
            notes.append(f"{what}, at {address:#010x}, was renewed")
    return image, notes
