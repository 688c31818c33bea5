"""The constants and structures of little-endian ELF, in both classes, with the names of the System V gABI."""

from __future__ import annotations

from collections.abc import Iterator
from struct import Struct
from typing import NamedTuple

MAGIC = b"\x7fELF"
ET_REL, ET_EXEC, ET_DYN = 1, 2, 3
EM_ARM, EM_AARCH64, EM_RISCV = 40, 183, 243
PT_LOAD, PT_DYNAMIC, PT_TLS = 1, 2, 7
PF_X, PF_W, PF_R = 1, 2, 4
SHT_PROGBITS, SHT_SYMTAB, SHT_STRTAB, SHT_RELA = 1, 2, 3, 4
SHT_NOTE, SHT_NOBITS, SHT_REL, SHT_DYNSYM, SHT_GROUP = 7, 8, 9, 11, 17
SHT_FUNCTION_ARRAYS = 14, 15, 16  # SHT_INIT_ARRAY, SHT_FINI_ARRAY and SHT_PREINIT_ARRAY
SHT_ARM_EXIDX = 0x7000_0001
SHF_WRITE, SHF_ALLOC, SHF_EXECINSTR, SHF_INFO_LINK, SHF_LINK_ORDER = 1, 2, 4, 0x40, 0x80
SHF_GROUP, SHF_TLS, SHF_COMPRESSED, SHF_EXCLUDE = 0x200, 0x400, 0x800, 1 << 31
SHN_UNDEF, SHN_ABS, SHN_COMMON = 0, 0xFFF1, 0xFFF2
STT_NOTYPE, STT_OBJECT, STT_FUNC, STT_SECTION, STT_GNU_IFUNC = 0, 1, 2, 3, 10
STB_LOCAL, STB_GLOBAL = 0, 1


class FileHeader(NamedTuple):
    ident: bytes
    type: int
    machine: int
    version: int
    entry: int
    phoff: int
    shoff: int
    flags: int
    ehsize: int
    phentsize: int
    phnum: int
    shentsize: int
    shnum: int
    shstrndx: int


class ProgramHeader(NamedTuple):
    type: int
    offset: int
    vaddr: int
    paddr: int
    filesz: int
    memsz: int
    flags: int
    align: int


class SectionHeader(NamedTuple):
    name: int
    type: int
    flags: int
    addr: int
    offset: int
    size: int
    link: int
    info: int
    addralign: int
    entsize: int


class ElfClass(NamedTuple):
    """The structures of ELF32 or of ELF64. ELF64 widens the fields, and reorders those of segments and symbols."""

    bits: int
    header: Struct
    segment: Struct
    section: Struct
    symbol: Struct
    dynamic: Struct

    def program_header(self, fields: tuple[int, ...]) -> ProgramHeader:
        return ProgramHeader._make(fields if self.bits == 32 else (fields[0], *fields[2:7], fields[1], fields[7]))

    def symbols(self, table: bytes) -> Iterator[tuple[int, ...]]:
        """Each symbol's name, value, size, info, other and shndx."""
        entries = self.symbol.iter_unpack(table)
        return entries if self.bits == 32 else ((entry[0], *entry[4:], *entry[1:4]) for entry in entries)


ELF32 = ElfClass(32, *map(Struct, ("<16sHHIIIIIHHHHHH", "<8I", "<10I", "<IIIBBH", "<II")))
ELF64 = ElfClass(64, *map(Struct, ("<16sHHIQQQIHHHHHH", "<II6Q", "<IIQQQQIIQQ", "<IBBHQQ", "<QQ")))


class StringTable:
    """Builds a string table for a file that is written."""

    def __init__(self) -> None:
        self.data, self._offsets = bytearray(1), {"": 0}

    def add(self, name: str) -> int:
        """Returns the offset of the name, which is stored only once."""
        if name not in self._offsets:
            self._offsets[name] = len(self.data)
            self.data += name.encode() + b"\0"
        return self._offsets[name]
