"""Finds where an ELF file's segments and its sections describe different contents of flash.

Some programmers write the segments, as OpenOCD and QEMU do. Others write the sections, as gdb does, and so does whoever
converts the file with objcopy. Our reader takes the segments.
"""

from __future__ import annotations

from collections.abc import Iterator

from casehard.image import elf
from casehard.image.elf import ProgramHeader, SectionHeader
from casehard.image.elf_bounds import ElfFile
from casehard.image.image import Disagreement
from casehard.model.ranges import Range, without

# Tools interpret, rebuild or drop sections of other types, and those with one of these flags.
_COPIED_TYPES = (elf.SHT_PROGBITS, elf.SHT_NOTE, *elf.SHT_FUNCTION_ARRAYS, elf.SHT_ARM_EXIDX)
SPECIAL_FLAGS = elf.SHF_COMPRESSED | elf.SHF_EXCLUDE | elf.SHF_GROUP


def is_copied(section_type: int, flags: int) -> bool:
    """Whether every tool copies a loaded section of this kind as it is."""
    return section_type in _COPIED_TYPES and not flags & SPECIAL_FLAGS


def _holders(file: ElfFile, section: SectionHeader, kind: int) -> list[ProgramHeader]:
    return [s for s in file.segments if s.type == kind and 0 <= section.offset - s.offset <= s.filesz - section.size]


def _place(section: SectionHeader, segment: ProgramHeader) -> int | None:
    """Where a segment loads a section, unless the two differ on where it runs."""
    distance = section.offset - segment.offset
    is_inside = section.addr - segment.vaddr == distance and distance + section.size <= segment.memsz
    return segment.paddr + distance if is_inside else None


def _places(file: ElfFile, section: SectionHeader, holders: list[ProgramHeader]) -> set[int | None]:
    """Every address at which some tool would load the section."""
    places = {_place(section, holder) for holder in holders}
    if section.flags & elf.SHF_TLS:  # binutils ask PT_TLS alone
        places |= {_place(section, holder) for holder in _holders(file, section, elf.PT_TLS)} or {section.addr}
    if not any(segment.paddr for segment in file.segments):  # binutils take that for a linker that sets none
        places.add(section.addr)
    return places


def disagreements(file: ElfFile) -> Iterator[Disagreement]:
    """Yields each range of a linked file that would not be written alike from its segments and from its sections."""
    described = []
    for number, section in enumerate(file.sections):
        if not section.flags & elf.SHF_ALLOC or section.type == elf.SHT_NOBITS or not section.size:
            continue
        holders = _holders(file, section, elf.PT_LOAD)
        start, *others = _places(file, section, holders) or {None}
        if start is None or others:
            span = Range(section.addr, section.addr + section.size)
            yield Disagreement(span, f"the segments do not give section {number} one load address")
        elif number and file.header.shoff and is_copied(section.type, section.flags):  # section 0 is never read
            described.append(Range(start, start + section.size))
    for number, segment in enumerate(file.segments):
        if segment.type != elf.PT_LOAD or not segment.filesz:
            continue
        loaded = Range(segment.paddr, segment.paddr + segment.filesz)
        if segment.offset == 0:  # our reader skips the front of such a segment
            yield Disagreement(loaded, f"segment {number} loads the file's own headers to {loaded.start:#010x}")
        for gap in without([loaded], described):
            yield Disagreement(
                gap, f"the {gap.size} bytes at {gap.start:#010x} lie in a segment and in no section", True
            )
