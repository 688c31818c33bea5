"""Rewrites an object section by section, with words put in before instructions. That suits a Linux module too."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from casehard.image.objects import ObjectFile, Place
from casehard.isa.a64 import encode
from casehard.rewriter.a64 import kernel_tables
from casehard.rewriter.a64.assembly import Align, Item, Label, Word
from casehard.rewriter.a64.program import Function, Node, Program, Table
from casehard.rewriter.a64.relink import Before, Behind, Relinker, alignment_for, branch, table_items

Insertion = Callable[[Node], Sequence[int]]


def _is_landing_pad(node: Node) -> bool:
    """Returns whether it is `bti`, `paciasp` or `pacibsp`, which an indirect branch must meet first."""
    return node.operation.word & 0xFFFF_FF3F == 0xD503_241F or node.operation.word in (0xD503_233F, 0xD503_237F)


def _table(table: Table) -> Iterator[Item]:
    pads = {case.place: case.operation.word for case in table.hub.targets if _is_landing_pad(case)}
    cases = {case.place for case in table.hub.targets} | {place.plus(4) for place in pads}

    def entry(place: Place) -> Word:
        return Word(pads[place]) if place in pads else branch(Before(place)) if place in cases else Word(0)

    return table_items(table, table.words + 1, entry)


def _items(
    program: Program, relinker: Relinker, function: Function, insertion: Insertion, sites: set[Place]
) -> Iterator[Item]:
    for node in function.nodes:
        if node.place in sites:
            yield Align(8, node.place.offset % 8)
        yield from (*alignment_for(program, node), Label(Before(node.place)))
        if not (node.is_data or node.place in program.rigid or _is_landing_pad(node)):
            yield from map(Word, insertion(node))
        yield from (relinker.copy_of(node), Label(Behind(node.place)))
    if function.tables and (following := function.nodes[-1].next):
        yield branch(Before(following.place))
    for table in function.tables:
        yield from _table(table)


def repack(program: Program, insertion: Insertion = lambda _: ()) -> ObjectFile:
    file, relinker, sections = program.file, Relinker(program), dict[int, list[Item]]()
    with_mapping_symbols = {symbol.section for symbol in file.symbols if symbol.name.startswith("$x")}
    for place in program.loose_pointers:
        if place.section not in with_mapping_symbols:
            reason = "it may be data, as the object has no mapping symbols"
            raise program.refusal(place, reason, "ask for an object that has kept them")
    sites = kernel_tables.patch_sites(file)
    for function in program.functions:
        sections.setdefault(function.start.section, []).extend(_items(program, relinker, function, insertion, sites))
    for index, items in sections.items():
        size = file.sections[index].size
        relinker.place_code(index, [*items, Label(Before(Place(index, size + -size % 4)))])
    relinker.finish()
    return relinker.file


def with_nops(node: Node) -> Sequence[int]:
    """Returns nops to insert, so that no distance in the code stays as it was. It serves to test the rewriter."""
    return [encode.NOP] * (node.place.offset // 4 % 3)
