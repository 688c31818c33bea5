"""Makes a new object around rewritten code: its symbols, relocations and unwind information follow."""

from __future__ import annotations

import struct
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from typing import NamedTuple

from casehard.image import aarch64_relocations as kinds
from casehard.image import eh_frame
from casehard.image.elf import STB_GLOBAL, STB_LOCAL, STT_SECTION
from casehard.image.objects import ObjectFile, ObjectSection, ObjectSymbol, Place, Relocation
from casehard.isa.a64 import encode
from casehard.rewriter.a64 import kernel_tables
from casehard.rewriter.a64.assembly import Align, Item, Label, OutOfReachError, Reference, Word, assemble
from casehard.rewriter.a64.program import Node, Program, Table
from casehard.rewriter.a64.survey import is_debug_information

_MOST_ALIGNMENT = 4096


class Before(NamedTuple):
    """The label of all that stands for the word at a place."""

    place: Place
    kind: str = "before"


class Behind(NamedTuple):
    """The label right behind the word's own effect."""

    place: Place
    kind: str = "behind"


def alignment_for(program: Program, node: Node) -> list[Item]:
    """Returns the padding with which data among the code keeps its alignment."""
    earlier = program.nodes.get(node.place.plus(-4))
    modulus = max(4, min(program.file.sections[node.place.section].alignment, _MOST_ALIGNMENT))
    starts_data = node.is_data and not (earlier and earlier.is_data) and node.place not in program.rigid
    return [Align(modulus, node.place.offset % modulus)] if starts_data else []


def table_items(table: Table, count: int, entry: Callable[[Place], Word]) -> Iterator[Item]:
    yield Label(table)
    start = table.start
    for place in (start.plus(4 * number) for number in range(count)):
        yield from (Label((table, place)), entry(place))


class Relinker:
    """Builds the new object.

    `stand_ins` has the label that pointers to an old place, or to an import, must now lead to.
    """

    def __init__(self, program: Program) -> None:
        self._program, old = program, program.file
        sections = [ObjectSection() if is_debug_information(section) else section for section in old.sections]
        self.file = ObjectFile(sections, list(old.symbols), old.flags, old.os_abi)
        tables = (table for function in program.functions for table in function.tables)
        self.stand_ins: dict[Place | str, Hashable] = {
            place: (table, place) for table in tables for place in table.labels
        }
        self.places: dict[Hashable, Place] = {}
        self._relocated: dict[int, list[tuple[int, Word]]] = {}
        self._outside = {symbol.name: index for index, symbol in enumerate(old.symbols) if not symbol.section}

    def copy_of(self, node: Node) -> Word:
        """Returns the node's word unchanged, with what it refers to."""
        word = Word(node.operation.word, relocations=node.relocations, origin=node.place)
        if target := node.own_target:
            stand_in = self.stand_ins.get(target) if node.operation.is_adr else None
            word.target = stand_in or Before(Place(target.section, target.offset & ~3))
            word.past_target = 0 if stand_in else target.offset & 3
        return word

    def place_code(self, index: int, items: list[Item]) -> None:
        try:
            words, labels, self._relocated[index] = assemble(items, self._program.rigid)
        except OutOfReachError as error:
            place = error.word.origin or self._program.functions[0].start
            raise self._program.refusal(
                place, "its target would be out of reach", "ask its maker for several smaller objects"
            ) from error
        self.places |= {key: Place(index, offset) for key, offset in labels.items()}
        data = struct.pack(f"<{len(words)}I", *words)
        self.file.sections[index] = replace(self.file.sections[index], data=data, size=len(data), relocations=())

    def _is_code(self, section: int) -> bool:
        sections = self._program.file.sections
        return section < len(sections) and sections[section].holds_code

    def moved(self, old: Place) -> Place:
        """Returns where an old place now lies."""
        if not self._is_code(old.section):
            return old
        end = self._program.file.sections[old.section].size
        word = min(max(old.offset, 0), end + -end % 4) & ~3
        return self.places[Before(Place(old.section, word))].plus(old.offset - word)

    def _followed(self, entry: Relocation, offset: int, is_pointer: bool) -> Relocation:
        """Returns an old relocation at its new offset, and with its target's new place."""
        symbol, target = self.file.symbols[entry.symbol], self._program.file.target_of(entry)
        if symbol.name in self.stand_ins and target is None:
            return self.file.relocation_to(offset, entry.type, self.places[self.stand_ins[symbol.name]])
        if target and is_pointer and entry.type not in kinds.BRANCHES and target in self.stand_ins:
            return self.file.relocation_to(offset, entry.type, self.places[self.stand_ins[target]])
        if target and self._is_code(target.section) and (entry.addend or symbol.type == STT_SECTION):
            return self.file.relocation_to(offset, entry.type, self.moved(target))
        return entry._replace(offset=offset)

    def relocation_for(self, offset: int, reference: Reference) -> Relocation:
        if isinstance(reference.to, str):
            if reference.to not in self._outside:
                self._outside[reference.to] = self.file.add_symbol(ObjectSymbol(reference.to, binding=STB_GLOBAL))
            return Relocation(offset, reference.type, self._outside[reference.to])
        place = reference.to if isinstance(reference.to, Place) else self.places[reference.to]
        return self.file.relocation_to(offset, reference.type, place)

    def _move_symbols(self) -> None:
        for index, symbol in enumerate(self._program.file.symbols):
            if self._is_code(symbol.section) and symbol.type != STT_SECTION:
                old = Place(symbol.section, symbol.value)
                start, end = self.moved(old), self.moved(old.plus(symbol.size))
                size = max(end.offset - start.offset, 0)
                self.file.symbols[index] = symbol._replace(section=start.section, value=start.offset, size=size)

    def _behind(self, old: Place) -> Place:
        return self.places.get(Behind(old)) or self.moved(old.plus(4))

    def finish(self) -> None:
        """Moves the symbols, relocations and unwind information, once all code is placed."""
        self._move_symbols()
        for index, section in enumerate(list(self.file.sections)):
            if index in self._relocated:
                relocations = [
                    self.relocation_for(at, entry)
                    if isinstance(entry, Reference)
                    else self._followed(entry, at + entry.offset % 4, True)
                    for at, word in self._relocated[index]
                    for entry in word.relocations
                ]
            elif index in self._program.unwinding:
                descriptions = self._program.unwinding[index]
                self.file.sections[index] = eh_frame.rewritten(
                    self.file, section, descriptions, self.moved, self._behind
                )
                continue
            else:
                is_pointer = section.is_loaded and section.name not in kernel_tables.SECTIONS
                relocations = [self._followed(entry, entry.offset, is_pointer) for entry in section.relocations]
            self.file.sections[index] = replace(section, relocations=tuple(relocations))

    def add_symbol(self, name: str, label: Hashable, kind: int = 0) -> None:
        self.file.add_symbol(ObjectSymbol(name, *self.places[label], 0, kind, STB_LOCAL))


def branch(target: Hashable) -> Word:
    return Word(encode.B, target)
