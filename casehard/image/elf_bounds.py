"""Unpacks an ELF file's headers and checks them against its length, so that the reader can trust them."""

from __future__ import annotations

from dataclasses import dataclass
from struct import Struct

from casehard.image import elf
from casehard.image.elf import ElfClass, FileHeader, ProgramHeader, SectionHeader
from casehard.image.image import MOST_LOADED
from casehard.model.errors import InputError

MOST_MEMORY = 1 << 30
MOST_SEGMENTS, MOST_SECTIONS = 256, 16384
_MACHINES = {3: "x86", 8: "MIPS", 20: "PowerPC", 62: "x86-64", 83: "AVR", 94: "Xtensa"}
_TYPES = {1: "an object file", 4: "a core dump"}


@dataclass(frozen=True)
class ElfFile:
    """A file's bytes, with headers that are known to point inside them."""

    data: bytes
    layout: ElfClass
    header: FileHeader
    segments: list[ProgramHeader]
    sections: list[SectionHeader]

    def section_data(self, section: SectionHeader) -> bytes:
        return b"" if section.type == elf.SHT_NOBITS else self.data[section.offset : section.offset + section.size]

    def segment_data(self, kind: int) -> bytes:
        """The bytes of the first segment of this type, if there is one."""
        found = next((segment for segment in self.segments if segment.type == kind), None)
        return self.data[found.offset : found.offset + found.filesz] if found else b""

    def holds_strings(self, number: int) -> bool:
        return number < len(self.sections) and self.sections[number].type == elf.SHT_STRTAB

    def is_sound_symbol_table(self, table: SectionHeader) -> bool:
        size = self.layout.symbol.size
        return table.entsize == size and table.size % size == 0 and self.holds_strings(table.link)


def _identify(data: bytes, relocatable: bool) -> tuple[ElfClass, FileHeader]:
    """Reads the file header, and rejects a file for another machine or of another kind."""
    if not elf.MAGIC.startswith(data[:4]):
        raise InputError("not an ELF file")
    layout = elf.ELF64 if data[4:5] == b"\x02" else elf.ELF32
    if len(data) < layout.header.size:
        raise InputError(f"the file is cut short: an ELF header has {layout.header.size} bytes, and it has {len(data)}")
    if data[5] != 1:
        raise InputError("the ELF file is not little-endian")
    header = FileHeader._make(layout.header.unpack_from(data))
    if header.machine not in (elf.EM_ARM, elf.EM_AARCH64, elf.EM_RISCV):
        found = _MACHINES.get(header.machine, f"machine {header.machine}")
        raise InputError(f"the ELF file is for {found}, not for ARM, AArch64 or RISC-V")
    if data[4] not in (1, 2):
        raise InputError(f"the ELF file is of class {data[4]}, which is neither 32-bit nor 64-bit")
    if header.machine == elf.EM_ARM and layout is elf.ELF64:
        raise InputError("the ELF file is for 32-bit ARM, but of the 64-bit class")
    if header.type not in (elf.ET_EXEC, elf.ET_DYN) and not relocatable:
        raise InputError(f"the ELF file is {_TYPES.get(header.type, f'of type {header.type}')}, not a linked image")
    return layout, header


def _within(data: bytes, what: str, offset: int, size: int) -> None:
    if size and offset + size > len(data):
        raise InputError(f"the file is cut short or damaged: {what} ends at byte {offset + size} of {len(data)}")


def _table(
    data: bytes, what: str, layout: Struct, offset: int, entry_size: int, count: int, most: int
) -> list[tuple[int, ...]]:
    """The rows of the program or section header table."""
    if count > most:
        raise InputError(f"the header claims {count} {what}s; the limit is {most}")
    if count and entry_size != layout.size:
        raise InputError(f"a {what} header has {layout.size} bytes, but the file claims {entry_size}")
    _within(data, f"the {what} table", offset, count * layout.size)
    return list(layout.iter_unpack(data[offset : offset + count * layout.size]))


def _check_segments(data: bytes, bits: int, segments: list[ProgramHeader]) -> None:
    loaded = 0
    for number, segment in enumerate(segments):
        if segment.memsz >= MOST_MEMORY:
            raise InputError(f"segment {number} claims {segment.memsz} bytes of memory; the limit is 1 GB")
        _within(data, f"segment {number}", segment.offset, segment.filesz)
        if segment.type != elf.PT_LOAD:
            continue
        if segment.filesz > segment.memsz:
            raise InputError(f"segment {number} holds {segment.filesz} bytes but occupies only {segment.memsz}")
        if max(segment.vaddr + segment.memsz, segment.paddr + segment.filesz) > 1 << bits:
            raise InputError(f"segment {number} reaches past {bits}-bit addresses")
        loaded += segment.filesz
    if not 0 < loaded <= MOST_LOADED:
        raise InputError(f"the file loads {loaded} bytes; casehard reads from 1 byte to {MOST_LOADED >> 20} MB")


def _check_sections(file: ElfFile) -> None:
    stored = 0
    for number, section in enumerate(file.sections):
        if section.size >= MOST_MEMORY or section.addr + section.size > 1 << file.layout.bits:
            claim = f"{section.size} bytes at {section.addr:#x}"
            raise InputError(f"section {number} claims {claim}, which no firmware has")
        if section.type != elf.SHT_NOBITS:
            _within(file.data, f"section {number}", section.offset, section.size)
            stored += section.size
        if section.type == elf.SHT_SYMTAB and not file.is_sound_symbol_table(section):
            raise InputError(f"the symbol table in section {number} is damaged")
    if stored > len(file.data):
        raise InputError("the sections overlap: together they hold more bytes than the file")
    if file.sections and not file.holds_strings(file.header.shstrndx):
        raise InputError(f"section {file.header.shstrndx} should hold the section names, and does not")


def checked(data: bytes, relocatable: bool = False) -> ElfFile:
    """Unpacks and checks the headers of a linked image or, with `relocatable`, of an object."""
    layout, header = _identify(data, relocatable)
    rows = _table(data, "segment", layout.segment, header.phoff, header.phentsize, header.phnum, MOST_SEGMENTS)
    segments = [layout.program_header(row) for row in rows]
    if not relocatable:
        _check_segments(data, layout.bits, segments)
    rows = _table(data, "section", layout.section, header.shoff, header.shentsize, header.shnum, MOST_SECTIONS)
    file = ElfFile(data, layout, header, segments, [SectionHeader._make(row) for row in rows])
    _check_sections(file)
    return file
