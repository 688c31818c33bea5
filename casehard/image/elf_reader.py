"""Reads a linked ARM ELF file with LIEF, once its headers have passed the bounds checks."""

from __future__ import annotations

import io
import warnings
from dataclasses import replace
from itertools import pairwise
from typing import Any

from casehard.image import arm_attributes, elf_bounds
from casehard.image.image import (
    PF_W,
    PF_X,
    SHF_ALLOC,
    SHF_EXECINSTR,
    SHF_WRITE,
    SHN_ABS,
    SHT_NOBITS,
    SHT_PROGBITS,
    SHT_STRTAB,
    SHT_SYMTAB,
    STT_SECTION,
    Image,
    Section,
    Segment,
    Symbol,
)
from casehard.model.errors import InputError
from casehard.model.ranges import Range


def _parse(data: bytes) -> Any:
    import lief

    lief.logging.disable()
    config = lief.ELF.ParserConfig()
    config.parse_relocations = config.parse_dyn_symbols = config.parse_symbol_versions = False
    config.parse_notes = config.parse_overlay = False
    binary = lief.ELF.parse(io.BytesIO(data), config)
    if binary is None:
        raise InputError("the ELF file is damaged")
    return binary


def _text(name: str | bytes) -> str:
    return name if isinstance(name, str) else name.decode(errors="replace")


def _raw(value: Any) -> int:
    """LIEF gives an enumeration where it knows the value, with the machine in the high bits."""
    return int(getattr(value, "value", value)) & 0xFFFF_FFFF


def _sections(binary: Any, data: bytes, loads: list[Any]) -> list[Section]:
    headers = list(binary.sections)
    sections = []
    for header in headers:
        kind, flags = _raw(header.type), _raw(header.flags)
        section = Section(
            _text(header.name),
            kind,
            flags,
            header.virtual_address,
            header.size,
            alignment=header.alignment,
            entry_size=header.entry_size,
            link=_text(headers[header.link].name) if 0 < header.link < len(headers) else "",
        )
        stored = Range(header.offset, header.offset + header.size)
        if kind != SHT_NOBITS and not flags & SHF_ALLOC:
            section = replace(section, data=data[stored.start : stored.end])
        elif kind != SHT_NOBITS and header.size:
            for load in loads:
                inside = Range(load.file_offset, load.file_offset + load.physical_size).covers(stored)
                if inside and section.address - load.virtual_address == stored.start - load.file_offset:
                    section = replace(section, load_address=load.physical_address + stored.start - load.file_offset)
                    break
            else:
                raise InputError(f"section {section.name!r} disagrees with the segments about where it is loaded")
        sections.append(section)
    return sections


def _segment(load: Any, data: bytes, sections: list[Section]) -> Segment:
    """Leaves out the ELF headers and padding that linkers put at the front of a first segment."""
    whole = Range(load.physical_address, load.physical_address + load.physical_size)
    starts = [section.load_address for section in sections if section.load_address is not None]
    skipped = 0
    if load.file_offset == 0 and starts:
        skipped = min((start for start in starts if start in whole), default=whole.end) - whole.start
    return Segment(
        whole.start + skipped,
        load.virtual_address + skipped,
        data[load.file_offset + skipped : load.file_offset + whole.size],
        load.virtual_size - skipped,
        _raw(load.flags),
    )


def _stand_in_section(number: int, segment: Segment) -> Section:
    flags = SHF_ALLOC | SHF_EXECINSTR * bool(segment.flags & PF_X) | SHF_WRITE * bool(segment.flags & PF_W)
    return Section(f".load{number}", SHT_PROGBITS, flags, segment.run_address, len(segment.data), segment.load_address)


def _symbols(binary: Any, sections: list[Section]) -> list[Symbol]:
    symbols = []
    for entry in binary.symtab_symbols:
        kind, index = entry.information & 15, entry.shndx
        if kind != STT_SECTION and (index == SHN_ABS or 0 < index < len(sections)):
            section = None if index == SHN_ABS else sections[index].name
            symbols.append(
                Symbol(_text(entry.name), entry.value, entry.size, kind, entry.information >> 4, entry.other, section)
            )
    return symbols


def read_elf(data: bytes, name: str) -> Image:
    elf_bounds.check(data)
    with warnings.catch_warnings(action="ignore"):  # LIEF warns of each type that it has no name for
        return _read(data, name)


def _read(data: bytes, name: str) -> Image:
    binary = _parse(data)
    loads = [segment for segment in binary.segments if _raw(segment.type) == elf_bounds.PT_LOAD]
    sections = _sections(binary, data, loads)
    symbols = _symbols(binary, sections)
    segments = [segment for load in loads if (segment := _segment(load, data, sections)).memory_size]
    spans = sorted(segment.loaded for segment in segments if segment.data)
    if not spans:
        raise InputError("the file loads no bytes")
    for first, second in pairwise(spans):
        if first.overlaps(second):
            raise InputError(f"two segments load bytes at {second.start:#010x}")
    sections = [section for section in sections if section.type not in (0, SHT_SYMTAB, SHT_STRTAB)]
    if all(section.load_address is None for section in sections):
        sections += [_stand_in_section(number, segment) for number, segment in enumerate(segments) if segment.data]
    attributes = next((section.data for section in sections if section.type == arm_attributes.SECTION_TYPE), b"")
    header = elf_bounds.HEADER.unpack_from(data)
    arch = arm_attributes.architecture(attributes)
    return Image(name, arch, header[4], header[7], tuple(segments), tuple(sections), tuple(symbols))
