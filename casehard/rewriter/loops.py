"""Finds loops, above all the small inner ones that a pass can hoist work out of."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from casehard.rewriter.graphs import reachable
from casehard.rewriter.program import Function, Node, Patch, Role

_LONGEST = 96
_WITHIN_FUNCTION = (Role.PLAIN, Role.BRANCH, Role.JUMP)


@dataclass(frozen=True)
class Loop:
    body: list[Node]
    entries: list[Node]  # outside the body, and leading into it

    @property
    def busy(self) -> int:
        """The registers that the loop uses, which cannot hold a hoisted value."""
        registers = 0
        for node in (*self.body, *self.entries):
            registers |= node.live_in | node.live_out | node.reads | node.writes
        return registers

    def hoist(self, patch: Patch) -> None:
        """Adds the patch on every way into the loop."""
        for node in self.entries:
            (node.insert_after if node.role is Role.PLAIN else node.insert_before)(patch)


def _reached(start: Node, neighbours: Callable[[Node], Iterable[Node]], within: set[Node]) -> set[Node]:
    return reachable([start], lambda node: within.intersection(neighbours(node)))


def cycle_through(function: Function, node: Node, within: set[Node]) -> set[Node]:
    """Returns the nodes of the outermost loop that holds this one and stays `within`, if there is one."""
    forward = _reached(node, lambda other: other.successors, within)
    cycle = _reached(node, function.predecessors().__getitem__, forward)
    return cycle if len(cycle) > 1 else set()


def simple_loops(function: Function, predecessors: Mapping[Node, Sequence[Node]]) -> Iterator[Loop]:
    """Yields loops with no call and no patch, which share no node. The shortest come first."""
    place = {node: index for index, node in enumerate(function.nodes)}
    last_edge = {place[head]: place[node] for node in function.nodes for head in node.targets}
    taken = set[Node]()
    for first, last in sorted(last_edge.items(), key=lambda edge: edge[1] - edge[0]):
        if not 0 < last - first < _LONGEST:
            continue
        nodes = function.nodes[first : last + 1]
        forward = _reached(nodes[0], lambda node: node.successors, set(nodes))
        inside = _reached(nodes[-1], predecessors.__getitem__, forward)
        body = [node for node in nodes if node in inside]
        entries = list(dict.fromkeys(source for node in body for source in predecessors[node] if source not in inside))
        is_simple = all(node.role in _WITHIN_FUNCTION and not node.edited for node in body)
        is_open = all(
            node.role is Role.PLAIN or (node.role in _WITHIN_FUNCTION and not node.edited) for node in entries
        )
        if first and nodes[0] in inside and is_simple and is_open and taken.isdisjoint((*body, *entries)):
            taken.update(body, entries)
            yield Loop(body, entries)
