"""The sections and symbols of a confined object: nothing in them may lead the linker or the host past the wrappers."""

from __future__ import annotations

import struct
from collections.abc import Iterator

from casehard.image import aarch64_relocations as kinds
from casehard.image import eh_frame
from casehard.image.elf import SHF_ALLOC, SHF_EXECINSTR, SHF_WRITE, SHT_PROGBITS, STB_GLOBAL, STB_LOCAL, STT_GNU_IFUNC
from casehard.image.objects import ObjectFile, Place, Relocation
from casehard.model.errors import RefusalError
from casehard.runtime.sfi import conventions, guards, table
from casehard.runtime.sfi.manifest import ObjectManifest
from casehard.runtime.sfi.sections import INERT_NAMES, holds_data, own_sections


def _fixed_target(file: ObjectFile, relocation: Relocation) -> table.Word | None:
    """Returns what a relocation refers to, or None if another object could replace that."""
    symbol = file.symbols[relocation.symbol]
    if not symbol.section:
        return symbol.name if symbol.binding == STB_GLOBAL and not relocation.addend else None
    return file.target_of(relocation) if symbol.binding == STB_LOCAL else None


def _describes_only(file: ObjectFile, index: int, text: int) -> bool:
    """Returns whether an unwinder learns nothing from the section about the host's code, and finds no handler in it."""
    try:
        descriptions = eh_frame.read_descriptions(file, index)
    except RefusalError:
        return False
    relocations = file.sections[index].relocations
    return (
        len(relocations) == len(descriptions) == eh_frame.count_descriptions(file.sections[index])
        and all(description.start.section == text for description in descriptions)
        and all(_fixed_target(file, entry) is not None for entry in relocations)
    )


def _section_faults(file: ObjectFile, text: int, tables: int) -> Iterator[str]:
    for index, section in enumerate(file.sections):
        if index in (text, tables):
            flags, alignment = (SHF_ALLOC | SHF_EXECINSTR, 4) if index == text else (SHF_ALLOC, 8)
            is_sound = (section.type, section.flags) == (SHT_PROGBITS, flags) and section.alignment >= alignment
        elif holds_data(section):
            is_sound = section.flags & ~SHF_WRITE == SHF_ALLOC and section.size % conventions.GRANULE == 0
            is_sound &= section.alignment >= conventions.GRANULE
        elif section.name == eh_frame.SECTION:
            is_sound = (section.type, section.flags) == (SHT_PROGBITS, SHF_ALLOC) and _describes_only(file, index, text)
        else:
            is_plain = (section.type, section.flags, section.relocations) == (SHT_PROGBITS, 0, ())
            is_sound = not section.type or (is_plain and section.name in INERT_NAMES)
        is_sound &= all(kinds.is_known(entry.type) for entry in section.relocations)
        ends = (entry.offset + kinds.IN_DATA.get(entry.type, 4) for entry in section.relocations)
        if not is_sound or any(end > section.size for end in ends):
            yield f"the section {section.name} is not as a confined object has it"


def _table_faults(file: ObjectFile, manifest: ObjectManifest, text: int, tables: int) -> Iterator[str]:
    section, wanted = file.sections[tables], table.words_of(file, manifest, text, tables)
    numbers = [word if isinstance(word, int) else 0 for word in wanted]
    addresses = [(8 * at, kinds.ABS64, word) for at, word in enumerate(wanted) if not isinstance(word, int)]
    found = [(entry.offset, entry.type, _fixed_target(file, entry)) for entry in section.relocations]
    if section.data != struct.pack(f"<{len(numbers)}Q", *numbers) or found != addresses:
        yield "the table of wrappers differs from what the manifest describes"
    for crossing in manifest.interface.imports:
        if crossing.name.lstrip("_").startswith("casehard_sfi"):
            yield f"it imports {crossing.name}, which is part of the runtime"


def _wrapper_faults(file: ObjectFile, manifest: ObjectManifest, text: int, tables: int) -> Iterator[str]:
    code, section = struct.pack("<3I", *guards.entry_wrapper()), file.sections[text]
    by_word: dict[int, list[Relocation]] = {}
    for entry in section.relocations:
        by_word.setdefault(entry.offset // 4, []).append(entry)
    for number, (crossing, offsets) in enumerate(zip(manifest.interface.entries, manifest.entries, strict=True)):
        start, row = offsets.wrapper, Place(tables, table.entry_offset(number))
        wanted = [
            (0, kinds.ADR_PREL_PG_HI21, row),
            (4, kinds.ADD_ABS_LO12_NC, row),
            (8, kinds.JUMP26, conventions.ENTER),
        ]
        near = (entry for word in range(start // 4 - 2, start // 4 + 3) for entry in by_word.get(word, ()))
        inside = (entry for entry in near if entry.offset + kinds.IN_DATA.get(entry.type, 4) > start)
        found = [(entry.offset - start, entry.type, _fixed_target(file, entry)) for entry in inside]
        if start % 4 or start < 0 or section.data[start : start + len(code)] != code or found != wanted:
            yield f"the wrapper of {crossing.name} was changed"


def _symbol_faults(file: ObjectFile, manifest: ObjectManifest, text: int, tables: int) -> Iterator[str]:
    wrappers = zip(manifest.interface.entries, manifest.entries, strict=True)
    offered = {(crossing.name, text, offsets.wrapper) for crossing, offsets in wrappers}
    offered.add((f"{conventions.SYMBOL_PREFIX}{manifest.interface.name}", tables, 0))
    own = set(own_sections(file))
    wanted = {symbol.name for symbol in file.symbols if not symbol.section}
    for symbol in file.symbols:
        if symbol.type == STT_GNU_IFUNC:
            yield f"the loader would run {symbol.name} with no wrapper"
        if symbol.binding == STB_LOCAL or not symbol.section:
            continue
        if symbol.name in wanted:
            yield f"it defines its own import {symbol.name}"
        is_data = symbol.section in own and 0 <= symbol.value <= file.sections[symbol.section].size
        is_ours = symbol.name.lstrip("_").startswith("casehard_sfi") and symbol.section != tables
        if is_ours or symbol.type > 2 or not (is_data or (symbol.name, symbol.section, symbol.value) in offered):
            yield f"the host can reach {symbol.name} with no wrapper"


def faults(file: ObjectFile, manifest: ObjectManifest, text: int, tables: int) -> Iterator[str]:
    yield from _section_faults(file, text, tables)
    for check in (_table_faults, _wrapper_faults, _symbol_faults):
        yield from check(file, manifest, text, tables)
