"""Writes an image as an ARM or RISC-V ELF executable, with no padding between its parts."""

from __future__ import annotations

from dataclasses import replace

from casehard.image import arm_attributes, attributes, elf
from casehard.image.elf import ElfClass, StringTable
from casehard.image.elf_views import SPECIAL_FLAGS, is_copied
from casehard.image.image import Image, Section, Segment, Symbol, section_for
from casehard.model.ranges import Range, without

_RISCV_LAYOUTS: dict[str | None, ElfClass] = {"rv32": elf.ELF32, "rv64": elf.ELF64}
_LITTLE_ENDIAN = _VERSION = 1
_EF_ARM_EABI_5, _EF_RISCV_RVC = 0x0500_0000, 1


def _symbol_entry(layout: ElfClass, name: int, symbol: Symbol, section: int) -> bytes:
    extent, kind = (symbol.value, symbol.size), (symbol.binding << 4 | symbol.type, symbol.other, section)
    return layout.symbol.pack(name, *(extent + kind if layout.bits == 32 else kind + extent))


def _program_header(layout: ElfClass, segment: Segment, offset: int, kind: int = elf.PT_LOAD) -> bytes:
    extent = offset, segment.run_address, segment.load_address, len(segment.data), segment.memory_size
    fields = (*extent, segment.flags) if layout.bits == 32 else (segment.flags, *extent)
    return layout.segment.pack(kind, *fields, layout.bits // 8)


def _symbol_table(image: Image, layout: ElfClass, numbers: dict[str, int], strings: StringTable) -> tuple[bytes, int]:
    """The table, and the index of its first symbol that is not local."""
    symbols = sorted(image.symbols, key=lambda symbol: symbol.binding != 0)
    entries = (
        _symbol_entry(layout, strings.add(symbol.name), symbol, numbers.get(symbol.section or "", elf.SHN_ABS))
        for symbol in symbols
    )
    return bytes(layout.symbol.size) + b"".join(entries), 1 + sum(symbol.binding == 0 for symbol in symbols)


def _thread_local(image: Image) -> list[tuple[Segment, Section]]:
    """The PT_TLS segment, if one is needed, with its first section.

    objcopy takes the load address of `.tdata` from this header alone.
    """
    sections = sorted(
        (s for s in image.sections if s.flags & elf.SHF_TLS and s.size), key=lambda section: section.address
    )
    if not sections or (start := sections[0].load_address) is None:
        return []
    loaded = max(section.span.end for section in sections if section.load_address is not None) - sections[0].address
    size = sections[-1].span.end - sections[0].address
    return [(Segment(start, sections[0].address, image.read(start, loaded), size, elf.PF_R), sections[0])]


def _described(image: Image) -> Image:
    """Adds what a bare format did not say, and binutils and our own reader need: sections, and the core."""
    sections = list(image.sections)
    if all(section.load_address is None for section in sections):
        as_code = (replace(part, flags=elf.PF_X) for part in image.segments)
        sections += (section_for(f".load{number}", part) for number, part in enumerate(as_code))
    tags = arm_attributes.section_for(image.arch)
    if tags and all(section.type != attributes.SECTION_TYPE for section in sections):
        sections.append(Section(".ARM.attributes", attributes.SECTION_TYPE, 0, size=len(tags), data=tags))
    flags = _EF_RISCV_RVC if image.arch in _RISCV_LAYOUTS else _EF_ARM_EABI_5
    return replace(image, sections=tuple(sections), flags=image.flags or flags)


def _in_agreement(image: Image) -> Image:
    """Gives every loaded byte a section that tools copy as it is, so that sections and segments load the same."""
    sections = [
        section
        if section.load_address is None or is_copied(section.type, section.flags)
        else replace(section, type=elf.SHT_PROGBITS, flags=section.flags & ~SPECIAL_FLAGS, link="")
        for section in image.sections
    ]
    described = [Range(s.load_address, s.load_address + s.size) for s in sections if s.load_address is not None]
    for segment in image.segments:
        for gap in without([segment.loaded], described) if segment.data else ():
            data, address = image.read(gap.start, gap.size), gap.start - segment.load_address + segment.run_address
            is_padding = len(set(data)) == 1
            flags = segment.flags & ~elf.PF_X if is_padding else segment.flags
            sections.append(section_for(f".fill.{gap.start:08x}", Segment(gap.start, address, data, gap.size, flags)))
    return replace(image, sections=tuple(sections))


def write_elf(image: Image) -> bytes:
    """The file's bytes: the headers, the segments, the sections that are not loaded, and the symbols."""
    image = _in_agreement(image if image.format == "elf" else _described(image))
    layout = _RISCV_LAYOUTS.get(image.arch, elf.ELF32)
    machine = elf.EM_RISCV if image.arch in _RISCV_LAYOUTS else elf.EM_ARM
    alignment = layout.bits // 8
    thread_local = _thread_local(image)
    count = len(image.segments) + len(thread_local)
    file = bytearray(layout.header.size + layout.segment.size * count)

    def append(data: bytes, phase: int = 0) -> int:
        """Adds data at the next offset that agrees with `phase` modulo the alignment. Returns that offset."""
        file.extend(bytes((phase - len(file)) % alignment))
        file.extend(data)
        return len(file) - len(data)

    offsets = [append(segment.data, segment.run_address) for segment in image.segments]

    def place(section: Section) -> int:
        """A section's offset in the file. One that no segment holds is appended."""
        if not section.flags & elf.SHF_ALLOC and section.type != elf.SHT_NOBITS:
            return append(section.data)
        for segment, offset in zip(image.segments, offsets, strict=True):
            if section.load_address is None and section.address in segment.running:
                return offset + min(section.address - segment.run_address, len(segment.data))
            if section.load_address is not None and section.load_address in segment.loaded:
                return offset + section.load_address - segment.load_address
        return len(file)

    table = b"".join(_program_header(layout, *placed) for placed in zip(image.segments, offsets, strict=True))
    table += b"".join(_program_header(layout, segment, place(first), elf.PT_TLS) for segment, first in thread_local)
    file[layout.header.size : layout.header.size + len(table)] = table

    numbers = {section.name: number for number, section in enumerate(image.sections, 1) if section.name}
    names, strings = StringTable(), StringTable()
    headers = [bytes(layout.section.size)]
    for section in image.sections:
        position = section.address, place(section), section.size
        rest = numbers.get(section.link, 0), 0, section.alignment, section.entry_size
        headers.append(layout.section.pack(names.add(section.name), section.type, section.flags, *position, *rest))
    table, first_global = _symbol_table(image, layout, numbers, strings)
    symtab = names.add(".symtab"), elf.SHT_SYMTAB, 0, 0, append(table), len(table)
    headers.append(layout.section.pack(*symtab, len(headers) + 1, first_global, alignment, layout.symbol.size))
    for name, text in ((names.add(".strtab"), strings), (names.add(".shstrtab"), names)):
        offset = append(bytes(text.data))
        headers.append(layout.section.pack(name, elf.SHT_STRTAB, 0, 0, offset, len(text.data), 0, 0, 1, 0))

    tables = layout.header.size, append(b"".join(headers))
    names_index = len(headers) - 1
    counts = layout.header.size, layout.segment.size, count, layout.section.size, len(headers), names_index
    ident = elf.MAGIC + bytes((layout.bits // 32, _LITTLE_ENDIAN, _VERSION))
    layout.header.pack_into(file, 0, ident, elf.ET_EXEC, machine, _VERSION, image.entry, *tables, image.flags, *counts)
    return bytes(file)
