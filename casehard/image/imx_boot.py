"""The image vector table (IVT), through which the boot ROM of an i.MX RT10xx or RT11xx finds the firmware."""

from __future__ import annotations

from struct import Struct
from typing import NamedTuple

from casehard.image.image import Image
from casehard.model.ranges import Range

_IVT = Struct("<3sBI4xIIII4x")  # tag and length, version, entry, device settings, boot data, self, signature
_TAG_AND_LENGTH = b"\xd1\x00\x20"
_OFFSETS = (0x1000, 0xC00, 0)  # in a file that starts with flash, with an RT1010's settings at 0x400, or with the IVT
_FLEXSPI = (Range(0x3000_0000, 0x4000_0000), Range(0x6000_0000, 0x8000_0000))
ENTRY_OFFSET = 4


class Ivt(NamedTuple):
    offset: int  # in the file
    address: int
    entry: int  # the Cortex-M vector table, or the reset handler
    is_signed: bool

    @property
    def is_copied(self) -> bool:
        """Whether the ROM loads the image into RAM, by the length in its boot data."""
        return not any(self.address in window for window in _FLEXSPI)


def find_ivt(data: bytes) -> Ivt | None:
    """The IVT in the first bytes of an image, if it has one."""
    for offset in _OFFSETS:
        if len(data) >= offset + _IVT.size and data.startswith(_TAG_AND_LENGTH, offset):
            _, version, entry, _, _, address, signature = _IVT.unpack_from(data, offset)
            if version >> 4 == 4 and address >= offset and address % 0x400 == 0:
                return Ivt(offset, address, entry, bool(signature))
    return None


def ivt_of(image: Image) -> Ivt | None:
    """The image's IVT, if it has one. An ELF or HEX file may hold it apart from the flash settings before it."""
    for span in image.loaded[:2]:
        found = find_ivt(image.read(span.start, max(_OFFSETS) + _IVT.size))
        if found and found.address == span.start + found.offset:
            return found
    return None
