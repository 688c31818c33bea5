"""The sections in which a Linux module lists instructions that the kernel patches, or looks up by address."""

from __future__ import annotations

from collections.abc import Iterator

from casehard.image.objects import ObjectFile, Place

_ALTERNATIVES, _PATCH_SITES = ".altinstructions", "__patchable_function_entries"
_ALTERNATIVE_SIZE, _LENGTH_AT = 12, 10  # struct alt_instr
# With the bytes that must stay together from each address on.
SECTIONS = {
    _ALTERNATIVES: 4,
    "__ex_table": 4,
    "__jump_table": 4,
    "__bug_table": 4,
    "__mcount_loc": 4,
    ".static_call_sites": 4,
    ".kcfi_traps": 4,
    _PATCH_SITES: 20,
}


def patch_sites(file: ObjectFile) -> set[Place]:
    """Returns where ftrace writes a pointer over two nops, as it does since Linux 6.3. They must stay aligned."""
    entries = (entry for section in file.sections if section.name == _PATCH_SITES for entry in section.relocations)
    return {target for entry in entries if (target := file.target_of(entry))}


def rigid_places(file: ObjectFile) -> Iterator[Place]:
    """Yields the words that the kernel knows by address, and before which nothing may be put."""
    for section in file.sections:
        for relocation in section.relocations if section.name in SECTIONS else ():
            length, within = SECTIONS[section.name], relocation.offset % _ALTERNATIVE_SIZE
            if section.name == _ALTERNATIVES:
                row = relocation.offset - within
                length = max(section.data[row + _LENGTH_AT : row + _ALTERNATIVE_SIZE], default=0) + 4
            if target := file.target_of(relocation):
                yield from (target.plus(offset) for offset in range(0, length, 4))
