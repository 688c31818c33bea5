"""Reads a relocatable AArch64 object or a Linux module, and shows it as an image for audits."""

from __future__ import annotations

import struct
from dataclasses import replace

from casehard.image import aarch64_properties, elf
from casehard.image.elf import SectionHeader
from casehard.image.elf_bounds import ElfFile, checked
from casehard.image.elf_reader import Names
from casehard.image.image import MOST_LOADED, Image, Section, Segment, Symbol
from casehard.image.objects import ObjectFile, ObjectSection, ObjectSymbol, Relocation
from casehard.model.errors import InputError

RELA = struct.Struct("<QIIq")
_MODULE_SIGNATURE = b"~Module signature appended~\n"
_MOST_ALIGNMENT, _MOST_ADDEND = 1 << 21, 1 << 62
_SHT_LLVM_CREL, _SHT_GNU_SECONDARY_RELOC = 0x4000_0014, 0x6000_0004
_RELOCATION_TYPES = (elf.SHT_RELA, elf.SHT_REL, _SHT_LLVM_CREL, _SHT_GNU_SECONDARY_RELOC)


def is_object(data: bytes) -> bool:
    return data[4:5] == b"\x02" and data[16:20] == struct.pack("<HH", elf.ET_REL, elf.EM_AARCH64)


def _symbols(file: ElfFile) -> list[ObjectSymbol]:
    """The object's symbols, each checked against its section."""
    tables = [header for header in file.sections if header.type == elf.SHT_SYMTAB]
    if len(tables) != 1 or not tables[0].size:
        raise InputError(f"an object has one symbol table, and this one has {len(tables)}; was it stripped of all?")
    names, symbols = Names(file, tables[0].link, tables[0].size), list[ObjectSymbol]()
    for name, value, size, info, other, index in elf.ELF64.symbols(file.section_data(tables[0])):
        symbol = ObjectSymbol(names.at(name), index, value, size, info & 15, info >> 4, other)
        if index >= len(file.sections) and index not in (elf.SHN_ABS, elf.SHN_COMMON):
            raise InputError(f"the symbol {symbol.name!r} lies in section {index}, which the file does not have")
        is_code = index < len(file.sections) and file.sections[index].flags & elf.SHF_EXECINSTR
        if is_code and (value > file.sections[index].size or size > MOST_LOADED):
            raise InputError(f"the symbol {symbol.name!r} lies outside its section")
        if index == elf.SHN_COMMON and (size > MOST_LOADED or value > _MOST_ALIGNMENT):
            raise InputError(f"the common symbol {symbol.name!r} claims {size} bytes, aligned to {value}")
        if (symbol.binding == elf.STB_LOCAL) != (len(symbols) < tables[0].info):  # linkers go by either
            raise InputError(f"the symbol {symbol.name!r} is out of order: the local ones must come first")
        symbols.append(symbol)
    return symbols


def _relocations(file: ElfFile, number: int, symbols: int) -> list[Relocation]:
    """The checked relocations in the section with this number. `symbols` is how many the object has."""
    header = file.sections[number]
    if header.type != elf.SHT_RELA:
        raise InputError(f"section {number} has relocations in another format than RELA, which alone casehard reads")
    # GNU ld would take any other for plain data, and leave the code as it is.
    is_usual = header.entsize == RELA.size and not header.flags & ~(elf.SHF_INFO_LINK | elf.SHF_GROUP | elf.SHF_EXCLUDE)
    is_usual &= header.link < len(file.sections) and file.sections[header.link].type == elf.SHT_SYMTAB
    if not is_usual or header.size % RELA.size or not 0 < header.info < len(file.sections):
        raise InputError(f"the relocations in section {number} are damaged")
    found = [Relocation._make(row) for row in RELA.iter_unpack(file.section_data(header))]
    if any(entry.symbol >= symbols or entry.offset >= file.sections[header.info].size for entry in found):
        raise InputError(f"a relocation in section {number} names a symbol or a place that does not exist")
    if any(abs(entry.addend) > _MOST_ADDEND for entry in found):
        raise InputError(f"a relocation in section {number} adds more than any address")
    return [entry for entry in found if entry.type]


def _section(file: ElfFile, name: str, header: SectionHeader, symbols: int) -> ObjectSection:
    data, alignment = file.section_data(header), max(header.addralign, 1)
    numbers = [header.link] if header.flags & elf.SHF_LINK_ORDER else []
    is_sound = alignment <= _MOST_ALIGNMENT and alignment.bit_count() == 1
    if header.type == elf.SHT_GROUP:
        is_sound &= header.info < symbols and len(data) % 4 == 0 and len(data) > 0
        numbers += struct.unpack_from(f"<{len(data) // 4}I", data)[1:]
    if not (name and is_sound) or any(number >= len(file.sections) for number in numbers):
        raise InputError(f"the header of section {name!r} is damaged")
    return ObjectSection(
        name, header.type, header.flags, header.size, data, alignment, header.entsize, header.link, header.info
    )


def _tables(file: ElfFile) -> set[int]:
    """The sections that the writer makes anew. No other may hide from the verifier, whatever its type."""
    kinds = (0, elf.SHT_SYMTAB, elf.SHT_RELA)
    tables = {number for number, header in enumerate(file.sections) if header.type in kinds}
    tables |= {0, file.header.shstrndx, *(header.link for header in file.sections if header.type == elf.SHT_SYMTAB)}
    if any(file.sections[number].flags & elf.SHF_ALLOC for number in tables):
        raise InputError("a table of symbols, names or relocations is marked to be loaded")
    return tables


def read_object(data: bytes) -> ObjectFile:
    file = checked(data, relocatable=True)
    symbols = _symbols(file)
    names = Names(file, file.header.shstrndx, len(file.sections) * elf.ELF64.section.size)
    tables = _tables(file)
    sections = [
        ObjectSection() if number in tables else _section(file, names.at(header.name), header, len(symbols))
        for number, header in enumerate(file.sections)
    ]
    relocated = set(tables)
    for number, header in enumerate(file.sections):
        if header.type in _RELOCATION_TYPES:
            found = _relocations(file, number, len(symbols))
            if header.info in relocated:
                raise InputError(f"the relocations in section {number} are for a table, or a section that has others")
            relocated.add(header.info)
            sections[header.info] = replace(sections[header.info], relocations=tuple(found))
    if (loaded := sum(len(section.data) for section in sections if section.is_loaded)) not in range(1, MOST_LOADED):
        raise InputError(f"the object holds {loaded} bytes; casehard reads from 1 byte to {MOST_LOADED >> 20} MB")
    return ObjectFile(sections, symbols, file.header.flags, data[7], data.endswith(_MODULE_SIGNATURE))


def as_image(file: ObjectFile, name: str) -> Image:
    """The object as an image, with its sections one behind the other from 0. No relocation is applied."""
    segments, sections, starts = [], [], file.addresses
    for index, part in enumerate(file.sections):
        start = starts.get(index, 0)
        if part.is_loaded and part.size:
            flags = elf.PF_R | (elf.PF_X if part.holds_code else 0) | (elf.PF_W if part.flags & elf.SHF_WRITE else 0)
            segments.append(Segment(start, start, part.data, part.size, flags))
            sections.append(Section(part.name, part.type, part.flags, start, part.size, start if part.data else None))
        elif part.type and not part.is_loaded and not part.relocations:
            sections.append(Section(part.name, part.type, part.flags, size=part.size, data=part.data))
    symbols = [
        Symbol(s.name, starts[s.section] + s.value, s.size, s.type, s.binding, s.other, file.sections[s.section].name)
        for s in file.symbols
        if s.section in starts and s.type != elf.STT_SECTION
    ]
    symbols += [Symbol(symbol.name, 0, binding=symbol.binding) for symbol in file.symbols[1:] if not symbol.section]
    notes = next((part.data for part in file.sections if part.name == aarch64_properties.SECTION_NAME), b"")
    return Image(
        name,
        "aarch64",
        0,
        file.flags,
        tuple(segments),
        tuple(sections),
        tuple(symbols),
        branch_protection=aarch64_properties.branch_protection(notes, 64),
        assumptions=("addresses count from the object's first code, and no relocation is applied",),
        object_file=file,
    )
