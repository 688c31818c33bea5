"""What an ARM ELF file says of its core, after "Addenda to the ABI for the Arm Architecture", 3."""

from __future__ import annotations

from casehard.image.attributes import file_tags, packed

_TAG_CPU_ARCH, _TAG_PROFILE, _TAG_COMPATIBILITY, _TAG_BTI_USE, _TAG_PACRET_USE = 6, 7, 32, 74, 76
_BASELINE = 16
_M_PROFILE = {11: "armv6m", 12: "armv6m", 13: "armv7em", 16: "armv6m", 17: "armv8m", 21: "armv8m"}


def _is_text(tag: int) -> bool:
    return tag in (4, 5) or (tag > _TAG_COMPATIBILITY and tag % 2 == 1)  # so unknown tags can be skipped


def _numbers(section: bytes) -> dict[int, int]:
    return file_tags(
        section, b"aeabi", lambda tag: not _is_text(tag), lambda tag: _is_text(tag) or tag == _TAG_COMPATIBILITY
    )[0]


def architecture(section: bytes) -> str | None:
    """One of casehard's M-profile names, "arm" for any other core, or None if the section does not say."""
    tags = _numbers(section)
    if _TAG_CPU_ARCH not in tags:
        return None
    if tags[_TAG_CPU_ARCH] == 10 and tags.get(_TAG_PROFILE, ord("M")) == ord("M"):
        return "armv7m"
    return _M_PROFILE.get(tags[_TAG_CPU_ARCH], "arm")


def is_baseline(section: bytes) -> bool:
    """Whether the core is ARMv8-M Baseline, which has a few instructions more than ARMv6-M."""
    return _numbers(section).get(_TAG_CPU_ARCH) == _BASELINE


def branch_protection(section: bytes) -> frozenset[str]:
    """Which of "bti" and "pac" the attributes declare."""
    tags = _numbers(section)
    return frozenset(name for name, tag in (("bti", _TAG_BTI_USE), ("pac", _TAG_PACRET_USE)) if tags.get(tag))


def section_for(arch: str | None) -> bytes:
    """Attributes that name an M-profile core and say no more. Empty for any other."""
    number = {"armv6m": 12, "armv7m": 10, "armv7em": 13, "armv8m": 17}.get(arch or "")
    return b"" if number is None else packed(b"aeabi", bytes([_TAG_CPU_ARCH, number, _TAG_PROFILE, ord("M")]))
