"""The sections that a confined object may have, and the contents of its table."""

from __future__ import annotations

from casehard.image.elf import SHT_NOBITS, SHT_PROGBITS
from casehard.image.objects import ObjectFile, ObjectSection, Place
from casehard.model import manifest as image_manifest
from casehard.runtime.sfi import table
from casehard.runtime.sfi.manifest import ObjectManifest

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


def table_words(file: ObjectFile, manifest: ObjectManifest, text: int, section: int) -> list[table.Word]:
    """Returns the table of wrappers that a manifest describes, for the section with the index `section`."""
    canary = file.index_of(CANARY_SECTION)
    entries = [
        table.EntryPlaces(
            Place(text, e.code), Place(text, e.wrapper), None if e.pointer is None else Place(text, e.pointer)
        )
        for e in manifest.entries
    ]
    spans = [(Place(index, 0), file.sections[index].size) for index in own_sections(file)]
    canary_place = Place(canary, 0) if canary in own_sections(file) and canary else None
    return table.words_of(table.Contents(manifest.interface, entries, spans, canary_place), section)
