"""Writes a relocatable AArch64 object, numbering its sections and symbols anew."""

from __future__ import annotations

import struct
from dataclasses import replace

from casehard.image import elf
from casehard.image.elf import FileHeader, StringTable
from casehard.image.object_reader import RELA
from casehard.image.objects import ObjectFile, ObjectSection
from casehard.model.errors import InputError

_RESERVED = 0xFF00
_MOST_FILE_ALIGNMENT = 64


class _Numbering:
    """The new index of each section and symbol that is kept. A section's relocations follow it."""

    def __init__(self, file: ObjectFile) -> None:
        self.sections, self.count = {0: 0}, 1
        for index, section in enumerate(file.sections):
            if section.type and index:
                self.sections[index] = self.count
                self.count += 1 + bool(section.relocations)
        kept = [i for i, s in enumerate(file.symbols) if s.section in self.sections or s.section >= _RESERVED]
        kept.sort(key=lambda index: file.symbols[index].binding != elf.STB_LOCAL)
        self.symbols = {old: new for new, old in enumerate(kept)}
        self.locals = sum(file.symbols[index].binding == elf.STB_LOCAL for index in kept)

    def symbol(self, old: int, user: ObjectSection) -> int:
        if old not in self.symbols:
            raise InputError(f"section {user.name!r} refers to a section that cannot be kept")
        return self.symbols[old]


def _table(
    name: str, kind: int, data: bytes, entry: int, link: int = 0, info: int = 0, flags: int = 0
) -> ObjectSection:
    return ObjectSection(name, kind, flags, len(data), data, min(entry, 8) or 1, entry, link, info)


def _renumbered(file: ObjectFile, index: int, numbers: _Numbering) -> list[ObjectSection]:
    """A section with the new indices, and behind it the section for its relocations."""
    section = file.sections[index]
    if section.type == elf.SHT_GROUP:
        kind, *members = struct.unpack(f"<{section.size // 4}I", section.data)
        kept = [member for member in members if member and member in numbers.sections]
        words = [numbers.sections[m] + step for m in kept for step in range(1 + bool(file.sections[m].relocations))]
        data, signature = struct.pack(f"<{1 + len(words)}I", kind, *words), numbers.symbol(section.info, section)
        return [_table(section.name, elf.SHT_GROUP, data, 4, numbers.count, signature)]
    link = numbers.sections.get(section.link, 0) if section.flags & elf.SHF_LINK_ORDER else 0
    sections = [replace(section, link=link, info=0)]
    if section.relocations:
        rows = (RELA.pack(r.offset, r.type, numbers.symbol(r.symbol, section), r.addend) for r in section.relocations)
        links = numbers.count, numbers.sections[index], elf.SHF_INFO_LINK | section.flags & elf.SHF_GROUP
        sections.append(_table(f".rela{section.name}", elf.SHT_RELA, b"".join(rows), RELA.size, *links))
    return sections


def _symbol_tables(file: ObjectFile, numbers: _Numbering) -> list[ObjectSection]:
    names, rows = StringTable(), bytearray()
    for symbol in (file.symbols[index] for index in numbers.symbols):
        section, info = numbers.sections.get(symbol.section, symbol.section), symbol.binding << 4 | symbol.type
        rows += elf.ELF64.symbol.pack(names.add(symbol.name), info, symbol.other, section, symbol.value, symbol.size)
    return [
        _table(".symtab", elf.SHT_SYMTAB, bytes(rows), elf.ELF64.symbol.size, numbers.count + 1, numbers.locals),
        _table(".strtab", elf.SHT_STRTAB, bytes(names.data), 0),
    ]


def write_object(file: ObjectFile) -> bytes:
    numbers, names = _Numbering(file), StringTable()
    sections = [part for index in numbers.sections if index for part in _renumbered(file, index, numbers)]
    sections += _symbol_tables(file, numbers)
    for name in (*(section.name for section in sections), ".shstrtab"):
        names.add(name)
    sections.append(_table(".shstrtab", elf.SHT_STRTAB, bytes(names.data), 0))
    body, headers = bytearray(elf.ELF64.header.size), bytearray(elf.ELF64.section.size)
    for part in sections:
        body += bytes(-len(body) % min(part.alignment, _MOST_FILE_ALIGNMENT))
        place = names.add(part.name), part.type, part.flags, 0, len(body), part.size
        headers += elf.ELF64.section.pack(*place, part.link, part.info, part.alignment, part.entry_size)
        body += part.data
    body += bytes(-len(body) % 8)
    ident, sizes = elf.MAGIC + bytes([2, 1, 1, file.os_abi]), (elf.ELF64.header.size, 0, 0, elf.ELF64.section.size)
    count, names_index = len(sections) + 1, len(sections)
    header = FileHeader(ident, elf.ET_REL, elf.EM_AARCH64, 1, 0, 0, len(body), file.flags, *sizes, count, names_index)
    body[: elf.ELF64.header.size] = elf.ELF64.header.pack(*header)
    return bytes(body + headers)
