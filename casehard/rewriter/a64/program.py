"""An object's code, as functions of words, and the edges between them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from casehard.image.eh_frame import Description
from casehard.image.objects import ObjectFile, Place, Relocation
from casehard.isa.a64.decode import decode, text_of
from casehard.isa.a64.encode import NOP
from casehard.isa.a64.operation import Operation
from casehard.isa.instruction import Flow
from casehard.model.errors import RefusalError


@dataclass(eq=False, slots=True, repr=False)
class Node:
    """One word of a code section, or a meeting point of edges, which has no word of its own."""

    place: Place
    function: Function
    operation: Operation = field(default_factory=lambda: decode(NOP))
    relocations: tuple[Relocation, ...] = ()
    is_data: bool = False
    next: Node | None = None
    targets: list[Node] = field(default_factory=list)  # of a branch, or the cases of a table
    callee: Function | None = None
    imported: str | None = None  # what it calls or jumps to, outside the object
    table: Table | None = None  # that it jumps through
    may_leave: bool = False  # an indirect jump that may be a tail call

    @property
    def successors(self) -> list[Node]:
        return [*self.targets, self.next] if self.next else self.targets

    @property
    def is_call(self) -> bool:
        return self.operation.flow in (Flow.CALL, Flow.INDIRECT_CALL)

    @property
    def is_exit(self) -> bool:
        return self.may_leave or self.operation.is_return or (self.imported is not None and not self.is_call)

    @property
    def own_target(self) -> Place | None:
        """The target of a branch, an `adr` or a literal load that the assembler has resolved."""
        distance = self.operation.distance
        return None if distance is None or self.relocations or self.is_data else self.place.plus(distance)


@dataclass(eq=False, repr=False)
class Table:
    """Stands in for the old code that computed jumps lead into, with a branch for each case at its old offset.

    So no datum changes, and a case too many does no harm.
    """

    hub: Node  # its targets are the cases
    labels: list[Place]  # the addresses that are taken

    @property
    def start(self) -> Place:
        return min(*self.labels, *(case.place for case in self.hub.targets), self.labels[0])

    @property
    def words(self) -> int:
        last = max(*self.labels, *(case.place for case in self.hub.targets), self.labels[0])
        return (last.offset - self.start.offset) // 4 + 1


@dataclass(eq=False, repr=False)
class Function:
    start: Place
    name: str | None
    is_declared: bool  # by a symbol or by unwind information
    nodes: list[Node] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    is_address_taken: bool = False
    call_entry: Node | None = None  # where calls arrive, if there are any
    jump_entry: Node | None = None  # behind it, where other functions' jumps join them

    def node_at(self, place: Place) -> Node | None:
        index, rest = divmod(place.offset - self.start.offset, 4)
        is_inside = place.section == self.start.section and 0 <= index < len(self.nodes) and not rest
        return self.nodes[index] if is_inside and not self.nodes[index].is_data else None


@dataclass
class Program:
    file: ObjectFile
    functions: list[Function] = field(default_factory=list)
    nodes: dict[Place, Node] = field(default_factory=dict)
    unwinding: dict[int, list[Description]] = field(default_factory=dict)  # by section
    rigid: set[Place] = field(default_factory=set)  # a kernel knows these by address, so nothing goes before them
    loose_pointers: list[Place] = field(default_factory=list)  # into code, but to no function and no case

    def node_holding(self, place: Place) -> Node | None:
        return self.nodes.get(Place(place.section, place.offset & ~3))

    def refusal(self, place: Place, reason: str, remedy: str) -> RefusalError:
        node = self.node_holding(place)
        where = self.file.describe(place) + (f", in {node.function.name}" if node and node.function.name else "")
        text = f" (`{text_of(node.operation.word, place.offset)}`)" if node and not node.is_data else ""
        return RefusalError(self.file.address_of(place), f"{where}{text}: {reason}", remedy)


def reachable(roots: list[Node], through_calls: bool = False) -> Iterator[Node]:
    seen, pending = set(roots), list(roots)
    while pending:
        yield (node := pending.pop())
        called = node.callee.call_entry if through_calls and node.callee else None
        for following in (*node.successors, called):
            if following and following not in seen:
                seen.add(following)
                pending.append(following)


def predecessors(nodes: list[Node]) -> dict[Node, list[Node]]:
    found: dict[Node, list[Node]] = {node: [] for node in nodes}
    for node in nodes:
        for following in node.successors:
            if following in found:
                found[following].append(node)
    return found


def components(nodes: list[Node], stop_at_jump_entries: bool = False) -> list[list[Node]]:
    """Returns the groups of nodes that jumps connect, in either direction."""
    before, seen, groups = predecessors(nodes), set[Node](), []
    for root in nodes:
        group, pending = [], [root]
        while pending:
            if (node := pending.pop()) not in seen:
                seen.add(node)
                group.append(node)
                pending += (n for n in node.successors if not (stop_at_jump_entries and n is n.function.jump_entry))
                pending += () if stop_at_jump_entries and node is node.function.jump_entry else before[node]
        groups += [group] if group else []
    return groups
