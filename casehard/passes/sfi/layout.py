"""Lays guarded functions out in one section, with the code of their edges and their tables."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

from casehard.image.objects import Place
from casehard.isa.a64 import encode
from casehard.isa.instruction import Flow
from casehard.passes.sfi.guarding import Guarded
from casehard.passes.sfi.instructions import table_bits
from casehard.passes.sfi.registers import Trap
from casehard.rewriter.a64.assembly import Item, Label, Word
from casehard.rewriter.a64.program import Function, Node, Program, Table
from casehard.rewriter.a64.relink import Before, Behind, Relinker, alignment_for, branch, table_items
from casehard.runtime.sfi import conventions


class Layout:
    def __init__(self, program: Program, relinker: Relinker, guarded: Guarded) -> None:
        self._program, self._relinker, self._guarded = program, relinker, guarded

    def _go(self, node: Node, target: Node | None) -> list[Item]:
        """The code of an edge, and the branch to its target. With no target, a trap."""
        if target is None:
            return [Word(encode.trap(conventions.NO_RETURN))]
        return [*self._guarded.edges[node, target], branch(target)]

    def _branch(self, node: Node) -> list[Item]:
        """A conditional branch. If its edge has code, the opposite branch jumps over that."""
        word, target = node.operation.word, node.targets[0] if node.targets else None
        if target and not self._guarded.edges[node, target]:
            return [Word(word, target, origin=node.place)]
        skip, opposite = (node, "not taken"), encode.inverted(word)
        test = [] if opposite == encode.NOP else [Word(opposite, skip)]
        return [*test, *self._go(node, target), Label(skip)]

    def _node(self, node: Node, following: Node | None) -> Iterator[Item]:
        flow = node.operation.flow
        yield from (Label(node), *self._guarded.nodes[node])
        if node is self._program.nodes[node.place]:
            yield Label(Behind(node.place))
        if flow is Flow.BRANCH:
            yield from self._branch(node)
        if flow is Flow.JUMP and not node.imported:
            yield from self._go(node, node.targets[0] if node.targets else None)
        elif node.next and node.next is following:
            yield from self._guarded.edges[node, following]
        elif flow not in (Flow.JUMP, Flow.INDIRECT_JUMP, Flow.TRAP):
            yield from self._go(node, node.next)

    def _table(self, table: Table) -> Iterator[Item]:
        hub, edges = table.hub, self._guarded.edges
        ways: dict[Place, Hashable] = {}
        for case in dict.fromkeys(hub.targets) if hub in self._guarded.nodes else ():
            arrivals = [
                items for node in hub.function.nodes if node.table is table and (items := edges.get((node, hub)))
            ]
            ways[case.place] = (hub, case) if edges[hub, case] or arrivals else case
            if ways[case.place] is not case:
                yield from (Label((hub, case)), *(arrivals[0] if arrivals else ()), *self._go(hub, case))
        trap = encode.trap(conventions.BAD_JUMP)
        count = 1 << table_bits(table.words)
        yield from table_items(table, count, lambda place: branch(ways[place]) if place in ways else Word(trap))

    def items_of(self, function: Function) -> Iterator[Item]:
        """A function's code and tables, and behind them the traps that its guards branch to."""
        traps = set[Trap]()
        for item in self._body(function):
            if isinstance(item, Word) and isinstance(item.target, Trap):
                traps.add(item.target)
                item = Word(item.word, (function, item.target))
            yield item
        for trap in sorted(traps):
            yield from (Label((function, trap)), Word(encode.trap(trap.number)))

    def _body(self, function: Function) -> Iterator[Item]:
        """A function's nodes and tables. What cannot run is left out."""
        nodes = [node for node in (function.call_entry, function.jump_entry) if node in self._guarded.nodes and node]
        nodes += function.nodes
        for number, node in enumerate(nodes):
            if node.is_data:
                yield from alignment_for(self._program, node)
            if not number or node.place != nodes[number - 1].place:
                yield Label(Before(node.place))
            if node.is_data:
                yield self._relinker.copy_of(node)
            elif node in self._guarded.nodes:
                yield from self._node(node, nodes[number + 1] if number + 1 < len(nodes) else None)
        for table in function.tables:
            yield from self._table(table)
