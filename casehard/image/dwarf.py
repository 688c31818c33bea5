"""Opens an image's DWARF with pyelftools, which trusts its input: the limits on time and memory are here."""

from __future__ import annotations

import inspect
import io
import zlib
from collections.abc import Iterator
from typing import Any

from casehard.image.elf import SHF_COMPRESSED
from casehard.image.image import Image

_ELFCOMPRESS_ZLIB = b"\x01\0\0\0"
_NEEDED = ("info", "abbrev", "line", "str", "line_str", "str_offsets", "addr", "rnglists")
_MOST_EXPANSION, _MOST_EXPANDED = 100, 512 << 20
_READS_PER_BYTE, _STRING_CHUNK = 4, 64
_LONGEST_NUMBER = 4096
_PATH_FORMS = ("DW_FORM_string", "DW_FORM_strp", "DW_FORM_line_strp")


class _Budget:
    """Bounds the reads of all streams together."""

    def __init__(self, reads: int) -> None:
        self._left = reads

    def spend(self, reads: int) -> None:
        self._left -= reads
        if self._left < 0:
            raise ValueError("the debug information refers to the same bytes over and over")


class _MeteredStream(io.BytesIO):
    """A section's bytes, each read of which is charged to the budget."""

    def __init__(self, data: bytes, budget: _Budget) -> None:
        super().__init__(data)
        self._budget = budget
        self._continued = 0

    def read(self, size: int | None = -1, /) -> bytes:
        data = super().read(size)
        self._budget.spend(1 + len(data) // _STRING_CHUNK)
        self._continued = self._continued + 1 if size == 1 and data >= b"\x80" else 0
        if self._continued > _LONGEST_NUMBER:  # a LEB128 number takes time with the square of its length
            raise ValueError("a number does not end")
        return data


def has_line_tables(image: Image) -> bool:
    return any(section.name in (".debug_line", ".zdebug_line") for section in image.sections)


def _contents(image: Image, name: str) -> bytes:
    """The bytes of `.debug_NAME`, decompressed if need be."""
    section = image.section(f".debug_{name}") or image.section(f".zdebug_{name}")
    if section is None:
        return b""
    data = section.data
    if section.name.startswith(".z") and data.startswith(b"ZLIB"):
        packed = data[12:]
    elif not section.flags & SHF_COMPRESSED:
        return data
    elif data.startswith(_ELFCOMPRESS_ZLIB):
        packed = data[12:] if any(data[4:8]) else data[24:]  # Elf32_Chdr has its size where Elf64_Chdr has zeros
    else:
        raise ValueError("only zlib compression is known")
    inflater = zlib.decompressobj()
    data = inflater.decompress(packed, min(_MOST_EXPANSION * len(packed) + (1 << 16), _MOST_EXPANDED))
    if not inflater.eof:
        raise ValueError("a compressed section is cut short, or expands too far")
    return data


def _check_path_lists(stream: io.BytesIO, offset: int, structs: Any) -> None:
    """Rejects a line table that would keep pyelftools busy for ever.

    A DWARF 5 header (6.2.4) can claim any number of directories or files that take no bytes at all.
    """
    from elftools.dwarf.enums import DW_FORM_raw2name

    def number() -> int:
        return int(structs.Dwarf_uleb128("").parse_stream(stream))

    stream.seek(offset + structs.initial_length_field_size())
    if int.from_bytes(stream.read(2), "little") < 5:
        return
    opcode_base = stream.read(8 + structs.dwarf_format // 8)[-1]
    stream.read(opcode_base - 1)
    for _ in ("directories", "files"):
        fields = [(number(), DW_FORM_raw2name[number()]) for _ in range(stream.read(1)[0])]
        for _ in range(number()):
            if not any(form in _PATH_FORMS for _, form in fields):
                raise ValueError("a directory or a file has no name")
            for _, form in fields:
                structs.Dwarf_dw_form[form].parse_stream(stream)


def line_programs(image: Image) -> Iterator[tuple[Any, bytes]]:
    """Each unit's line program and compilation directory. Damage raises whatever pyelftools happens to raise."""
    from elftools.dwarf.dwarfinfo import DebugSectionDescriptor, DwarfConfig, DWARFInfo

    contents = {name: data for name in _NEEDED if (data := _contents(image, name))}
    budget = _Budget(_READS_PER_BYTE * sum(map(len, contents.values())))
    streams = {name: _MeteredStream(data, budget) for name, data in contents.items()}
    arguments: dict[str, Any] = dict.fromkeys(inspect.signature(DWARFInfo).parameters)  # they vary with the version
    arguments["config"] = DwarfConfig(little_endian=True, machine_arch="", default_address_size=4)
    for name, data in contents.items():
        arguments[f"debug_{name}_sec"] = DebugSectionDescriptor(streams[name], name, 0, len(data), 0)
    dwarf, seen = DWARFInfo(**arguments), set()
    for unit in dwarf.iter_CUs():
        top = unit.get_top_DIE()
        budget.spend(len(unit.get_abbrev_table().get_abbrev(top.abbrev_code or 0)["attr_spec"]))  # some take no bytes
        table, directory = top.attributes.get("DW_AT_stmt_list"), top.attributes.get("DW_AT_comp_dir")
        if table is not None and table.value not in seen:
            seen.add(table.value)
            _check_path_lists(streams["line"], table.value, unit.structs)
            yield dwarf.line_program_for_CU(unit), directory.value if directory else b""
