"""Gives the extension's data whole granules of its own, which the runtime can tag."""

from __future__ import annotations

from dataclasses import replace

from casehard.image.elf import SHF_ALLOC, SHF_WRITE, SHN_COMMON, SHT_NOBITS, STB_LOCAL, STT_OBJECT
from casehard.image.objects import ObjectFile, ObjectSection
from casehard.model.ranges import align_up
from casehard.runtime.sfi.conventions import GRANULE
from casehard.runtime.sfi.sections import CANARY_SECTION

CANARY = "__stack_chk_guard"


def _zeros(file: ObjectFile, name: str, size: int, alignment: int) -> int:
    return file.add_section(ObjectSection(name, SHT_NOBITS, SHF_ALLOC | SHF_WRITE, size, alignment=alignment))


def with_own_variables(old: ObjectFile) -> ObjectFile:
    """A copy of the object in which common symbols have their room, and the stack protector its own canary."""
    file = ObjectFile(list(old.sections), list(old.symbols), old.flags, old.os_abi, old.is_signed)
    end, alignment, common = 0, GRANULE, len(file.sections)
    for index, symbol in enumerate(file.symbols):
        if symbol.section == SHN_COMMON:
            start = align_up(end, max(symbol.value, 1))
            end, alignment = start + max(symbol.size, 1), max(alignment, 1 << (symbol.value - 1).bit_length())
            file.symbols[index] = symbol._replace(section=common, value=start, type=STT_OBJECT)
    if end:
        _zeros(file, ".bss.common", end, alignment)
    for index, symbol in enumerate(file.symbols):
        if symbol.name == CANARY and not symbol.section:
            section = _zeros(file, CANARY_SECTION, 8, GRANULE)
            file.symbols[index] = symbol._replace(section=section, size=8, type=STT_OBJECT, binding=STB_LOCAL)
    return file


def in_granules(section: ObjectSection) -> ObjectSection:
    """The section, padded to whole granules. The linker may no longer merge its constants with the host's."""
    size = align_up(section.size, GRANULE)
    return replace(
        section,
        flags=section.flags & (SHF_ALLOC | SHF_WRITE),
        size=size,
        data=section.data.ljust(size, b"\0") if section.type != SHT_NOBITS else b"",
        alignment=max(section.alignment, GRANULE),
        entry_size=0,
    )
