"""The layout of build attributes, which RISC-V shares with ARM: "Addenda to the ABI for the Arm Architecture", 3."""

from __future__ import annotations

from collections.abc import Callable, Iterator

SECTION_TYPE = 0x7000_0003
_TAG_FILE = 1


def read_uleb128(data: bytes, position: int, longest: int = 5) -> tuple[int, int]:
    """The unsigned LEB128 number of up to `longest` bytes at `position`, and the position behind it."""
    value = 0
    for shift, byte in enumerate(data[position : position + longest]):
        value |= (byte & 0x7F) << 7 * shift
        if byte < 0x80:
            return value, position + shift + 1
    raise ValueError("a number does not end")


def _sized_parts(data: bytes, header: int) -> Iterator[bytes]:
    """Splits `data` into parts, each of which has its size `header` bytes from its start."""
    position = 0
    while position < len(data):
        size = int.from_bytes(data[position + header : position + header + 4], "little")
        if not header + 4 <= size <= len(data) - position:
            raise ValueError("a length is out of range")
        yield data[position : position + size]
        position += size


def _file_parts(section: bytes, vendor: bytes) -> Iterator[bytes]:
    for subsection in _sized_parts(section[1:] if section[:1] == b"A" else b"", 0):
        name, _, parts = subsection[4:].partition(b"\0")
        if name == vendor:
            yield from (part[5:] for part in _sized_parts(parts, 1) if part[0] == _TAG_FILE)


def file_tags(
    section: bytes, vendor: bytes, has_number: Callable[[int], bool], has_text: Callable[[int], bool]
) -> tuple[dict[int, int], dict[int, bytes]]:
    """The numbers and the texts that a vendor's tags give for the whole file. A damaged section gives none."""
    numbers: dict[int, int] = {}
    texts: dict[int, bytes] = {}
    try:
        for part in _file_parts(section, vendor):
            position = 0
            while position < len(part):
                tag, position = read_uleb128(part, position)
                if has_number(tag):
                    numbers[tag], position = read_uleb128(part, position)
                if has_text(tag):
                    texts[tag] = part[position : part.index(0, position)]
                    position += len(texts[tag]) + 1
    except ValueError:
        return {}, {}
    return numbers, texts


def packed(vendor: bytes, tags: bytes) -> bytes:
    """A section with one vendor's tags for the whole file."""
    subsection = vendor + bytes([0, _TAG_FILE]) + (5 + len(tags)).to_bytes(4, "little") + tags
    return b"A" + (4 + len(subsection)).to_bytes(4, "little") + subsection
