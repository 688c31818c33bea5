"""Checks an ELF file's headers against its length, since LIEF reads damaged files without complaint."""

from __future__ import annotations

import struct

from casehard.image.image import SHT_NOBITS, SHT_STRTAB, SHT_SYMTAB
from casehard.model.errors import InputError
from casehard.model.ranges import ADDRESS_SPACE

HEADER = struct.Struct("<16sHHIIIIIHHHHHH")
PROGRAM_HEADER = struct.Struct("<8I")
SECTION_HEADER = struct.Struct("<10I")
SYMBOL = struct.Struct("<IIIBBH")
ET_EXEC, EM_ARM, PT_LOAD = 2, 40, 1

MOST_LOADED = 32 << 20
MOST_MEMORY = 1 << 30
MOST_SEGMENTS, MOST_SECTIONS = 256, 16384
_MACHINES = {3: "x86", 8: "MIPS", 20: "PowerPC", 62: "x86-64", 83: "AVR", 94: "Xtensa", 183: "AArch64", 243: "RISC-V"}
_TYPES = {1: "an object file", 3: "a shared or position-independent file", 4: "a core dump"}


def _identify(data: bytes) -> None:
    if not data:
        raise InputError("the file is empty")
    if not b"\x7fELF".startswith(data[:4]):
        looks_like = {b":": "Intel HEX", b"S": "an S-record file"}.get(data[:1])
        raise InputError("not an ELF file" + (f"; it looks like {looks_like}" if looks_like else ""))
    if len(data) < HEADER.size:
        raise InputError(f"the file is cut short: an ELF header has {HEADER.size} bytes, and it has {len(data)}")
    if data[5] != 1:
        raise InputError("the ELF file is not little-endian")
    kind, machine = struct.unpack_from("<HH", data, 16)
    if machine != EM_ARM or data[4] != 1:
        found = "a 64-bit class" if machine == EM_ARM else _MACHINES.get(machine, f"machine {machine}")
        raise InputError(f"the ELF file is for {found}, not for 32-bit ARM")
    if kind != ET_EXEC:
        raise InputError(f"the ELF file is {_TYPES.get(kind, f'of type {kind}')}, not a linked image")


def _within(data: bytes, what: str, offset: int, size: int) -> None:
    if size and offset + size > len(data):
        raise InputError(f"the file is cut short or damaged: {what} ends at byte {offset + size} of {len(data)}")


def _table(
    data: bytes, what: str, layout: struct.Struct, offset: int, entry_size: int, count: int, most: int
) -> list[tuple[int, ...]]:
    if count > most:
        raise InputError(f"the header claims {count} {what}s; the limit is {most}")
    if count and entry_size != layout.size:
        raise InputError(f"a {what} header has {layout.size} bytes, but the file claims {entry_size}")
    _within(data, f"the {what} table", offset, count * layout.size)
    return list(layout.iter_unpack(data[offset : offset + count * layout.size]))


def _check_segments(data: bytes, headers: list[tuple[int, ...]]) -> None:
    loaded = 0
    for number, (kind, offset, run_address, load_address, file_size, memory_size, _, _) in enumerate(headers):
        if memory_size >= MOST_MEMORY:
            raise InputError(f"segment {number} claims {memory_size} bytes of memory; the limit is 1 GB")
        _within(data, f"segment {number}", offset, file_size)
        if kind != PT_LOAD:
            continue
        if file_size > memory_size:
            raise InputError(f"segment {number} holds {file_size} bytes but occupies only {memory_size}")
        if max(run_address + memory_size, load_address + file_size) > ADDRESS_SPACE:
            raise InputError(f"segment {number} reaches past 32-bit addresses")
        loaded += file_size
    if not 0 < loaded <= MOST_LOADED:
        raise InputError(f"the file loads {loaded} bytes; casehard reads from 1 byte to {MOST_LOADED >> 20} MB")


def _check_sections(data: bytes, headers: list[tuple[int, ...]], names: int) -> None:
    def is_strings(number: int) -> bool:
        return number < len(headers) and headers[number][1] == SHT_STRTAB

    stored = 0
    for number, (_, kind, _, address, offset, size, link, _, _, entry_size) in enumerate(headers):
        if size >= MOST_MEMORY or address + size > ADDRESS_SPACE:
            raise InputError(f"section {number} claims {size} bytes at {address:#x}, which no firmware has")
        if kind != SHT_NOBITS:
            _within(data, f"section {number}", offset, size)
            stored += size
        if kind == SHT_SYMTAB and (entry_size != SYMBOL.size or size % SYMBOL.size or not is_strings(link)):
            raise InputError(f"the symbol table in section {number} is damaged")
    if stored > len(data):
        raise InputError("the sections overlap: together they hold more bytes than the file")
    if headers and not is_strings(names):
        raise InputError(f"section {names} should hold the section names, and does not")


def check(data: bytes) -> None:
    _identify(data)
    (*_, segments_at, sections_at, _, _, segment_size, segments, section_size, sections, names) = HEADER.unpack_from(
        data
    )
    _check_segments(data, _table(data, "segment", PROGRAM_HEADER, segments_at, segment_size, segments, MOST_SEGMENTS))
    _check_sections(
        data, _table(data, "section", SECTION_HEADER, sections_at, section_size, sections, MOST_SECTIONS), names
    )
