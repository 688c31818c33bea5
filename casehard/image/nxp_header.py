"""The words among the vectors by which NXP's boot ROMs check or copy an image.

The master boot image of the LPC55, MCX and i.MX RT500 and RT600 is as in NXP's SPSDK, and the LPC54's enhanced
image as in its SDK's start-up files and in LPCOpen.
"""

from __future__ import annotations

from casehard.image.image import Image

_LENGTH, _TYPE, _BOOT_BLOCK = 0x20, 0x24, 0x28  # offsets in the vector table
_TYPE_MASK, _LONGEST = 0x3F, 64 << 20
_CRC, _SIGNATURE = "checks its CRC", "checks its signature"
_MASTER_BOOT_TYPES = {1: _SIGNATURE, 2: _CRC, 3: _SIGNATURE, 4: _SIGNATURE, 5: _CRC, 8: _SIGNATURE}
_LPC540_MARKER, _OTHER_MARKERS, _BLOCK_MARKER = 0xEDDC_94BD, (0xEDDC_9494, 0x0FFE_B6B6), 0xFEED_A5A5
_NO_CRC, _IN_PLACE, _SECURED = 1, 2, 0x1C  # bits of an LPC540's type
_LPC541_NO_CRC, _LPC546_NO_CRC = 3, 1  # the first is a byte, and pins follow it


def _of_enhanced_image(marker: int, kind: int) -> str | None:
    """What the ROM of an LPC54 does with an enhanced image of this type, as for `rom_check`."""
    if marker != _LPC540_MARKER:
        return None if kind & 0xFF == _LPC541_NO_CRC or kind == _LPC546_NO_CRC else _CRC
    if kind & _SECURED:
        return _SIGNATURE
    if not kind & _NO_CRC:
        return _CRC
    return None if kind & _IN_PLACE else "copies only its old length to RAM"


def rom_check(image: Image, table: int) -> str | None:
    """What the boot ROM does that a changed image would fail, or None for a plain image."""
    length, kind, block = (image.number(table + offset) or 0 for offset in (_LENGTH, _TYPE, _BOOT_BLOCK))
    if kind in (_LPC540_MARKER, *_OTHER_MARKERS):
        starts = [start for start in (table + block, block) if image.number(start) == _BLOCK_MARKER]
        return _of_enhanced_image(kind, image.number(starts[0] + 4) or 0) if starts else None
    # Other firmware leaves these slots empty or erased, or fills them with a handler, whose address is odd.
    return _MASTER_BOOT_TYPES.get(kind & _TYPE_MASK) if 0 < length <= _LONGEST and length % 4 == 0 else None
