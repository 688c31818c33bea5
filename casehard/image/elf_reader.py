"""Reads a linked ARM, AArch64 or RISC-V ELF file, once its headers have passed the bounds checks."""

from __future__ import annotations

from dataclasses import replace
from itertools import pairwise, takewhile

from casehard.image import aarch64_properties, arm_attributes, attributes, elf, riscv_attributes
from casehard.image.elf import ProgramHeader, SectionHeader
from casehard.image.elf_bounds import ElfFile, checked
from casehard.image.elf_scatter import unscattered
from casehard.image.elf_views import disagreements
from casehard.image.image import Image, Section, Segment, Symbol, section_for
from casehard.model.errors import InputError
from casehard.model.ranges import Range

_DT_NULL, _DT_FLAGS_1, _DF_1_PIE = 0, 0x6FFF_FFFB, 0x0800_0000
_MOST_NAME_SHARING = 16


class Names:
    """A string table. Names may share their bytes, so a small table could spell out gigabytes but for a budget."""

    def __init__(self, file: ElfFile, number: int, referring_size: int) -> None:
        self._number = number
        self._table = file.section_data(file.sections[number])
        self._budget = _MOST_NAME_SHARING * (len(self._table) + referring_size)

    def at(self, offset: int) -> str:
        if offset == 0:
            return ""
        end = self._table.find(0, offset)
        if end < 0:
            raise InputError(f"the string table in section {self._number} has no name at byte {offset}")
        self._budget -= end - offset
        if self._budget < 0:
            raise InputError(f"the names in section {self._number} overlap: together they are far longer than it")
        return self._table[offset:end].decode(errors="replace")


def _load_address(name: str, header: SectionHeader, loads: list[ProgramHeader]) -> int:
    """Where a section's bytes are programmed. ELF says that only through the segment that holds them."""
    holders = [load for load in loads if 0 <= header.offset - load.offset <= load.filesz - header.size]
    for load in holders:
        if header.addr - load.vaddr == header.offset - load.offset:
            return load.paddr + header.offset - load.offset
    for load in holders:  # armlink stores sections that run elsewhere behind one that runs in place
        runs_elsewhere = not 0 <= header.addr - load.vaddr < load.filesz
        if runs_elsewhere and load.vaddr == load.paddr and header.offset > load.offset > 0:
            return load.paddr + header.offset - load.offset
    raise InputError(f"section {name!r} disagrees with the segments about where it is loaded")


def _sections(file: ElfFile, loads: list[ProgramHeader]) -> list[Section]:
    if not file.sections:
        return []
    strings = Names(file, file.header.shstrndx, len(file.sections) * file.layout.section.size)
    names = [strings.at(header.name) for header in file.sections]
    sections = []
    for name, header in zip(names, file.sections, strict=True):
        is_loaded = header.flags & elf.SHF_ALLOC and header.type != elf.SHT_NOBITS and header.size
        section = Section(
            name,
            header.type,
            header.flags,
            header.addr,
            header.size,
            load_address=_load_address(name, header, loads) if is_loaded else None,
            data=b"" if is_loaded else file.section_data(header),
            alignment=header.addralign,
            entry_size=header.entsize,
            link=names[header.link] if 0 < header.link < len(names) else "",
        )
        sections.append(section)
    return sections


def _segment(load: ProgramHeader, data: bytes, sections: list[Section]) -> Segment:
    """The segment for a PT_LOAD, without the ELF headers and padding that linkers put at the front of the first."""
    whole = Range(load.paddr, load.paddr + load.filesz)
    skipped = 0
    if load.offset == 0:
        starts = [section.load_address for section in sections if section.load_address is not None]
        if starts:
            skipped = min((start for start in starts if start in whole), default=whole.end) - whole.start
    contents = data[load.offset + skipped : load.offset + whole.size]
    return Segment(whole.start + skipped, load.vaddr + skipped, contents, load.memsz - skipped, load.flags)


def _symbols(file: ElfFile, sections: list[Section]) -> list[Symbol]:
    # Linker scripts for firmware often keep .dynsym and discard its strings, so an unsound one is no error.
    tables = [header for kind in (elf.SHT_SYMTAB, elf.SHT_DYNSYM) for header in file.sections if header.type == kind]
    table = next(filter(file.is_sound_symbol_table, tables), None)
    if table is None:
        return []
    names = Names(file, table.link, table.size)
    symbols = []
    for name, value, size, info, other, index in file.layout.symbols(file.section_data(table)):
        if info & 15 != elf.STT_SECTION and (index == elf.SHN_ABS or 0 < index < len(sections)):
            section = None if index == elf.SHN_ABS else sections[index].name
            symbols.append(Symbol(names.at(name), value, size, info & 15, info >> 4, other, section))
    return symbols


def _is_position_independent(file: ElfFile) -> bool:
    """Whether the image may run at other addresses.

    GNU ld gives the type EXEC to a position-independent executable that does not start at 0.
    """
    dynamic, entry = file.segment_data(elf.PT_DYNAMIC), file.layout.dynamic
    entries = entry.iter_unpack(dynamic[: len(dynamic) - len(dynamic) % entry.size])
    in_use = takewhile(lambda pair: pair[0] != _DT_NULL, entries)
    return file.header.type == elf.ET_DYN or any(tag == _DT_FLAGS_1 and value & _DF_1_PIE for tag, value in in_use)


def _with_architecture(image: Image, file: ElfFile) -> Image:
    """The image, with the core and the branch protection that its attributes and notes name."""
    bits = file.layout.bits
    tags = next((section.data for section in image.sections if section.type == attributes.SECTION_TYPE), b"")
    if file.header.machine == elf.EM_ARM:
        protection = arm_attributes.branch_protection(tags)
        return replace(image, arch=arm_attributes.architecture(tags), branch_protection=protection)
    if file.header.machine == elf.EM_RISCV:
        return replace(image, arch=f"rv{bits}", isa=riscv_attributes.isa(tags, bits, image.flags))
    notes = file.segment_data(aarch64_properties.SEGMENT_TYPE)
    if section := image.section(aarch64_properties.SECTION_NAME):
        notes = section.data if section.load_address is None else image.read(section.load_address, section.size)
    return replace(image, arch="aarch64", branch_protection=aarch64_properties.branch_protection(notes, bits))


def read_elf(data: bytes, name: str) -> Image:
    file = checked(data)
    loads = [segment for segment in file.segments if segment.type == elf.PT_LOAD]
    sections = _sections(file, loads)
    symbols = _symbols(file, sections)
    segments = [segment for load in loads if (segment := _segment(load, data, sections)).memory_size]
    if sections:
        segments, sections = unscattered(segments, sections, symbols)
    spans = sorted(segment.loaded for segment in segments if segment.data)
    if not spans:
        raise InputError("the file loads no bytes")
    for first, second in pairwise(spans):
        if first.overlaps(second):
            raise InputError(f"two segments load bytes at {second.start:#010x}")
    sections = [section for section in sections if section.type not in (0, elf.SHT_SYMTAB, elf.SHT_STRTAB)]
    if all(section.load_address is None for section in sections):
        sections += [section_for(f".load{number}", part) for number, part in enumerate(segments) if part.data]
    contents = tuple(segments), tuple(sections), tuple(symbols)
    movable = _is_position_independent(file)
    image = Image(name, None, file.header.entry, file.header.flags, *contents, position_independent=movable)
    return _with_architecture(replace(image, disagreements=tuple(disagreements(file))), file)
