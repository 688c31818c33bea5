"""The GNU property note, after "System V ABI for the Arm 64-bit Architecture": program properties."""

from __future__ import annotations

import struct
from collections.abc import Iterator

from casehard.model.ranges import align_up

SECTION_NAME, SEGMENT_TYPE = ".note.gnu.property", 0x6474_E553
_NT_GNU_PROPERTY_TYPE_0, _FEATURE_1_AND = 5, 0xC000_0000
_FEATURES = {"bti": 1, "pac": 2}
_NOTE, _PROPERTY = struct.Struct("<III"), struct.Struct("<II")


def _descriptors(notes: bytes, alignment: int) -> Iterator[bytes]:
    position = 0
    while position + _NOTE.size <= len(notes):
        name_size, size, kind = _NOTE.unpack_from(notes, position)
        name_at = position + _NOTE.size
        start = align_up(name_at + name_size, alignment)
        if kind == _NT_GNU_PROPERTY_TYPE_0 and notes[name_at : name_at + name_size] == b"GNU\0":
            yield notes[start : start + size]
        position = align_up(start + size, alignment)


def branch_protection(notes: bytes, bits: int) -> frozenset[str]:
    """Which of "bti" and "pac" a note section declares."""
    for descriptor in _descriptors(notes, bits // 8):
        position = 0
        while position + _PROPERTY.size < len(descriptor):
            kind, size = _PROPERTY.unpack_from(descriptor, position)
            position += _PROPERTY.size
            if kind == _FEATURE_1_AND and size == 4:
                return frozenset(name for name, bit in _FEATURES.items() if descriptor[position] & bit)
            position += align_up(size, bits // 8)
    return frozenset()
