"""Tells an object's code from the data among it, and finds where its functions start."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from itertools import pairwise

from casehard.image import aarch64_relocations as kinds
from casehard.image import eh_frame
from casehard.image.elf import STB_LOCAL, STT_FUNC
from casehard.image.objects import ObjectFile, ObjectSection, Place, Relocation
from casehard.isa.a64.decode import decode
from casehard.isa.instruction import Flow
from casehard.rewriter.a64 import kernel_tables
from casehard.rewriter.a64.program import Function, Node, Program

_NOWHERE = Function(Place(0, 0), None, False)
_OF_THE_OLD_CODE = (".debug", ".zdebug", ".stab", ".llvm", ".BTF.ext", ".gnu.debuglto", ".gnu.lto_", ".sframe")


def is_debug_information(section: ObjectSection) -> bool:
    """Returns whether the section describes the old code, or the old numbers of symbols.

    From `.gnu.lto_`, a linker would compile the old code anew.
    """
    return section.name.startswith(_OF_THE_OLD_CODE)


def _mapped_as_data(file: ObjectFile) -> Iterator[Place]:
    """Yields the words that mapping symbols declare to be data."""
    mapping = sorted((s.section, s.value, s.name[1]) for s in file.symbols if s.name.partition(".")[0] in ("$d", "$x"))
    for (section, start, kind), (next_section, end, _) in pairwise([*mapping, (0, 0, "")]):
        if kind == "d" and section < len(file.sections) and file.sections[section].holds_code:
            end = min(end, file.sections[section].size) if next_section == section else file.sections[section].size
            yield from (Place(section, offset) for offset in range(start & ~3, end, 4))


def read_words(program: Program) -> None:
    file = program.file
    data = set(_mapped_as_data(file))
    for index, section in enumerate(file.sections):
        if not section.holds_code:
            continue
        relocations: dict[int, list[Relocation]] = {}
        for entry in section.relocations:
            relocations.setdefault(entry.offset & ~3, []).append(entry)
            ends = entry.offset + kinds.IN_DATA.get(entry.type, -4)
            data.update(Place(index, offset) for offset in range(entry.offset & ~3, ends, 4))
        for number, (word,) in enumerate(struct.iter_unpack("<I", section.data + bytes(-section.size % 4))):
            place = Place(index, 4 * number)
            node = Node(place, _NOWHERE, decode(word), tuple(relocations.get(place.offset, ())), place in data)
            program.nodes[place] = node
            if node.operation.literal and (pool := node.own_target):
                data.update(pool.plus(offset) for offset in range(0, node.operation.literal, 4))
    for place in data & program.nodes.keys():
        program.nodes[place].is_data = True


def pointers(program: Program) -> Iterator[tuple[Place, Place, int]]:
    """Yields each place that takes an address in a code section, that address, and the relocation's type."""
    file = program.file
    for index, section in enumerate(file.sections):
        if section.is_loaded and section.name not in (eh_frame.SECTION, *kernel_tables.SECTIONS):
            for entry in section.relocations:
                target = file.target_of(entry)
                is_pointer = entry.type not in (*kinds.BRANCHES, kinds.LD_PREL_LO19)
                if target and is_pointer and file.sections[target.section].holds_code:
                    yield Place(index, entry.offset), target, entry.type
    for node in program.nodes.values():
        if node.operation.is_adr and (target := node.own_target):
            yield node.place, target, 0


def branch_target(file: ObjectFile, node: Node) -> Place | None:
    return file.target_of(node.relocations[0]) if node.relocations else node.own_target


def declared_extents(program: Program) -> dict[Place, int]:
    """Returns each function's size, where a symbol or the unwind information has one; or else 0."""
    file, sizes = program.file, dict[Place, int]()
    named = ((Place(s.section, s.value), s.size) for s in file.symbols if s.type == STT_FUNC or s.binding != STB_LOCAL)
    described = ((found.start, found.size) for section in program.unwinding.values() for found in section)
    for place, size in (*named, *described):
        if (node := program.nodes.get(place)) and not node.is_data:
            sizes[place] = max(sizes.get(place, 0), min(size, file.sections[place.section].size))
    return sizes


def split_into_functions(program: Program, declared: dict[Place, int], bases: set[Place]) -> None:
    """Starts a function at each declared or called place, and at each address taken outside one.

    The `bases` of switches start none.
    """
    file, reached = program.file, Place(0, 0)
    calls = (node for node in program.nodes.values() if node.operation.flow is Flow.CALL and not node.is_data)
    starts = {*declared, *(branch_target(file, node) for node in calls)}
    taken = {target for _, target, _ in pointers(program)} - bases
    ranked = sorted(file.symbols, key=lambda symbol: (symbol.type == STT_FUNC, symbol.binding != STB_LOCAL))
    names = {Place(s.section, s.value): s.name for s in ranked if s.name and s.name[0] != "$"}
    for place, node in program.nodes.items():
        if place in starts or not place.offset or (place in taken and place >= reached and not node.is_data):
            program.functions.append(Function(place, names.get(place), place in declared))
        reached = max(reached, place.plus(declared.get(place, 0)))
        node.function = program.functions[-1]
        node.function.nodes.append(node)
