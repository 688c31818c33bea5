"""The architecture that an ARM ELF file names, after "Addenda to the ABI for the Arm Architecture", 3."""

from __future__ import annotations

from collections.abc import Iterator

SECTION_TYPE = 0x7000_0003
_TAG_FILE, _TAG_CPU_ARCH, _TAG_PROFILE, _TAG_COMPATIBILITY = 1, 6, 7, 32
_M_PROFILE = {11: "armv6m", 12: "armv6m", 13: "armv7em", 16: "armv6m", 17: "armv8m", 21: "armv8m"}


def _uleb128(data: bytes, position: int) -> tuple[int, int]:
    value = 0
    for shift, byte in enumerate(data[position : position + 5]):
        value |= (byte & 0x7F) << 7 * shift
        if byte < 0x80:
            return value, position + shift + 1
    raise ValueError("a number does not end")


def _sized_parts(data: bytes, header: int) -> Iterator[bytes]:
    position = 0
    while position < len(data):
        size = int.from_bytes(data[position + header : position + header + 4], "little")
        if not header + 4 <= size <= len(data) - position:
            raise ValueError("a length is out of range")
        yield data[position : position + size]
        position += size


def _numeric_tags(data: bytes) -> Iterator[tuple[int, int]]:
    position = 0
    while position < len(data):
        tag, position = _uleb128(data, position)
        is_text = tag in (4, 5) or (tag > _TAG_COMPATIBILITY and tag % 2 == 1)  # so unknown tags can be skipped
        if not is_text:
            value, position = _uleb128(data, position)
            yield tag, value
        if is_text or tag == _TAG_COMPATIBILITY:
            position = data.index(0, position) + 1


def architecture(section: bytes) -> str | None:
    """One of casehard's M-profile names, "arm" for any other core, or None if the section does not say."""
    tags: dict[int, int] = {}
    try:
        for vendor in _sized_parts(section[1:] if section[:1] == b"A" else b"", 0):
            for part in _sized_parts(vendor[10:] if vendor[4:10] == b"aeabi\0" else b"", 1):
                tags.update(_numeric_tags(part[5:] if part[0] == _TAG_FILE else b""))
    except ValueError:
        return None
    if _TAG_CPU_ARCH not in tags:
        return None
    if tags[_TAG_CPU_ARCH] == 10 and tags.get(_TAG_PROFILE, ord("M")) == ord("M"):
        return "armv7m"
    return _M_PROFILE.get(tags[_TAG_CPU_ARCH], "arm")
