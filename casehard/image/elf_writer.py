"""Writes an image as an ARM ELF executable, with no padding between its parts."""

from __future__ import annotations

from casehard.image.elf_layout import ELF32, EM_ARM, ET_EXEC, PT_LOAD
from casehard.image.image import SHF_ALLOC, SHN_ABS, SHT_NOBITS, SHT_STRTAB, SHT_SYMTAB, Image, Section

HEADER, PROGRAM_HEADER, SECTION_HEADER, SYMBOL = ELF32.header, ELF32.segment, ELF32.section, ELF32.symbol
_IDENT = b"\x7fELF\x01\x01\x01"
_ALIGNMENT = 4


class _Strings:
    def __init__(self) -> None:
        self.data = bytearray(1)
        self._offsets = {"": 0}

    def add(self, text: str) -> int:
        if text not in self._offsets:
            self._offsets[text] = len(self.data)
            self.data += text.encode() + b"\0"
        return self._offsets[text]


def _symbol_table(image: Image, numbers: dict[str, int], strings: _Strings) -> tuple[bytes, int]:
    """The table, and the index of its first symbol that is not local."""
    symbols = sorted(image.symbols, key=lambda symbol: symbol.binding != 0)
    entries = (
        SYMBOL.pack(
            strings.add(symbol.name),
            symbol.value,
            symbol.size,
            symbol.binding << 4 | symbol.type,
            symbol.other,
            numbers.get(symbol.section or "", SHN_ABS),
        )
        for symbol in symbols
    )
    return bytes(SYMBOL.size) + b"".join(entries), 1 + sum(symbol.binding == 0 for symbol in symbols)


def write_elf(image: Image) -> bytes:
    file = bytearray(HEADER.size + PROGRAM_HEADER.size * len(image.segments))

    def append(data: bytes, phase: int = 0) -> int:
        file.extend(bytes((phase - len(file)) % _ALIGNMENT))
        file.extend(data)
        return len(file) - len(data)

    offsets = [append(segment.data, segment.run_address) for segment in image.segments]
    for number, (segment, offset) in enumerate(zip(image.segments, offsets, strict=True)):
        sizes = len(segment.data), segment.memory_size
        fields = PT_LOAD, offset, segment.run_address, segment.load_address, *sizes, segment.flags, _ALIGNMENT
        PROGRAM_HEADER.pack_into(file, HEADER.size + number * PROGRAM_HEADER.size, *fields)

    def place(section: Section) -> int:
        if not section.flags & SHF_ALLOC and section.type != SHT_NOBITS:
            return append(section.data)
        for segment, offset in zip(image.segments, offsets, strict=True):
            if section.load_address is None and section.address in segment.running:
                return offset + min(section.address - segment.run_address, len(segment.data))
            if section.load_address is not None and section.load_address in segment.loaded:
                return offset + section.load_address - segment.load_address
        return len(file)

    numbers = {section.name: number for number, section in enumerate(image.sections, 1) if section.name}
    names, strings = _Strings(), _Strings()
    headers = [bytes(SECTION_HEADER.size)]
    for section in image.sections:
        position = section.address, place(section), section.size
        rest = numbers.get(section.link, 0), 0, section.alignment, section.entry_size
        headers.append(SECTION_HEADER.pack(names.add(section.name), section.type, section.flags, *position, *rest))
    table, first_global = _symbol_table(image, numbers, strings)
    symtab = names.add(".symtab"), SHT_SYMTAB, 0, 0, append(table), len(table)
    headers.append(SECTION_HEADER.pack(*symtab, len(headers) + 1, first_global, _ALIGNMENT, SYMBOL.size))
    for name, text in ((names.add(".strtab"), strings), (names.add(".shstrtab"), names)):
        headers.append(
            SECTION_HEADER.pack(name, SHT_STRTAB, 0, 0, append(bytes(text.data)), len(text.data), 0, 0, 1, 0)
        )

    tables = HEADER.size, append(b"".join(headers))
    counts = HEADER.size, PROGRAM_HEADER.size, len(image.segments), SECTION_HEADER.size, len(headers), len(headers) - 1
    HEADER.pack_into(file, 0, _IDENT, ET_EXEC, EM_ARM, 1, image.entry, *tables, image.flags, *counts)
    return bytes(file)
