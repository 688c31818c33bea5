"""The sections that a confined object may have."""

from __future__ import annotations

from casehard.image.elf import SHT_NOBITS, SHT_PROGBITS
from casehard.image.objects import ObjectFile, ObjectSection
from casehard.model import manifest as image_manifest

TEXT, CANARY_SECTION = ".text", ".bss.casehard_canary"
_DATA_NAMES = ("data", "rodata", "bss")
# Linkers act on many a section by its name alone, even if it is not loaded.
INERT_NAMES = (image_manifest.SECTION, ".comment", ".note.GNU-stack")


def holds_data(section: ObjectSection) -> bool:
    """Returns whether a section is data, by a name that no linker script gives another meaning."""
    parts = section.name.split(".")
    is_named = not parts[0] and parts[1:2] != [] and parts[1] in _DATA_NAMES
    return is_named and section.is_loaded and section.type in (SHT_PROGBITS, SHT_NOBITS) and not section.is_executable


def own_sections(file: ObjectFile) -> list[int]:
    """Returns the indices of the sections that get the extension's tag."""
    return [index for index, section in enumerate(file.sections) if holds_data(section) and section.size]
