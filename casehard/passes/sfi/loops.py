"""The order in which a function's blocks are guarded, its loops, and the guards that move out of them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from casehard.isa.a64.operation import NONE, SP, Value, bit
from casehard.passes.sfi.accesses import Needs
from casehard.passes.sfi.registers import SPARE_ORDER, Emitter, Known
from casehard.rewriter.a64.program import Node, predecessors
from casehard.rewriter.graphs import reachable
from casehard.runtime.sfi import conventions, facts

_MOST_PREPARED, _LOOK_AHEAD = 3, 32


@dataclass
class Loop:
    """A loop, and the guards that move out of it. Its numbers are masks of registers, except `prepared`."""

    body: set[Node]
    changed: int = 0
    assigned: int = 0  # changed other than by a constant step
    offset: int = 0  # stepped by an addition
    bases: list[int] = field(default_factory=list)  # whose guard is worth moving out, the most used first
    prepared: int = 0  # how many more registers are worth holding ready
    limit: Known | None = None  # the most that its back edges have borne out

    def learn(self, guarded_bases: dict[Node, int], lacking: set[Node], headers: dict[Node, list[Node]]) -> bool:
        """Picks the bases whose guards move out, from those that needed one in earlier rounds.

        Returns whether that is news.
        """
        if any(node.is_call for node in self.body):
            return False
        old = set(self.bases), self.prepared
        weights: dict[int, int] = {}
        for node in self.body.intersection(guarded_bases):
            if not self.assigned & bit(guarded_bases[node]):
                weights[guarded_bases[node]] = weights.get(guarded_bases[node], 0) + 8 ** len(headers[node])
        self.bases = sorted(weights, key=lambda base: (-weights[base], base))
        self.prepared = min(len({guarded_bases[node] for node in self.body & lacking} - set(weights)), _MOST_PREPARED)
        return old != (set(self.bases), self.prepared)

    def enter(self, emitter: Emitter, needs: Needs, stepping: set[int]) -> None:
        """Emits the guards that have moved out of the loop, ahead of its header."""
        known, limit = emitter.known, self.limit
        taken = needs.live | self.changed
        taken |= sum({bit(holder) for base, (holder, _) in known.tagged.items() if needs.wanted & bit(base)})
        free = [register for register in (*SPARE_ORDER, conventions.TO_SHADOW) if not taken & bit(register)]
        free.sort(key=lambda register: known.facts[register] != facts.TAGGED)
        for base in self.bases:
            holder, offset = known.tagged.get(base, (NONE, 1))
            has_copy = not offset and holder != conventions.TAGGED and not self.changed & bit(holder)
            is_tagged = known.facts[base] >= facts.NEAR
            if not needs.whole & bit(base):
                stays_tagged = not limit or limit.facts[base] >= facts.NEAR
                if stays_tagged and not (is_tagged and known.facts[base] <= facts.ACCESSED):
                    emitter.tag_in_place(base)
            elif is_tagged or (has_copy and not self.changed & bit(base)) or self.offset & bit(base):
                continue
            elif (holder := limit.tagged.get(base, (NONE, 0))[0] if limit else next(iter(free), NONE)) in free:
                free.remove(holder)
                emitter.make_tagged_copy(base, holder)
                stepping.update([holder] if self.changed & bit(base) else [])
        ready = free if taken & bit(conventions.TAGGED) else [conventions.TAGGED, *free]
        for register in ready[: self.prepared + 1] if self.prepared else ():
            if not limit or limit.facts[register] == facts.TAGGED:
                emitter.prepare(register)


def inner_successors(node: Node) -> list[Node]:
    """A node's successors, without jump entries: those start afresh, from the conventions."""
    return [following for following in node.successors if following is not following.function.jump_entry]


def _post_order(roots: list[Node]) -> Iterator[Node]:
    seen = set(roots)
    stack = [(root, iter(inner_successors(root))) for root in roots]
    while stack:
        following = next((node for node in stack[-1][1] if node not in seen), None)
        if following is None:
            yield stack.pop()[0]
        else:
            seen.add(following)
            stack.append((following, iter(inner_successors(following))))


def _loop(header: Node, latches: list[Node], before: dict[Node, list[Node]], rank: dict[Node, int]) -> Loop:
    """The loop with this header. `latches` are the nodes that branch back to it."""
    inside = (latch for latch in latches if latch is not header)
    loop = Loop({header} | reachable(inside, lambda node: (n for n in before[node] if rank[n] > rank[header])))
    for node in loop.body:
        operation, access = node.operation, node.operation.access
        is_step = operation.value is Value.OFFSET and operation.first == operation.result and not node.relocations
        loop.changed |= operation.changes
        loop.offset |= operation.writes if is_step else 0
        loop.assigned |= 0 if is_step else operation.writes
        loop.assigned |= bit(access.base) if access and access.step_register != NONE else 0
    return loop


class Region:
    """Nodes that jumps connect, each before all that it leads to but for the headers of loops."""

    def __init__(self, nodes: list[Node]) -> None:
        entries = (node for node in nodes if node in (node.function.call_entry, node.function.jump_entry))
        roots = sorted(entries, key=lambda node: node.place)
        self.order = list(_post_order(roots))[::-1]
        self.rank = {node: number for number, node in enumerate(self.order)}
        self.before = predecessors(self.order)
        self.loops: dict[Node, Loop] = {}
        self.headers: dict[Node, list[Node]] = {node: [] for node in self.order}  # of the loops around each
        for node in self.order:
            latches = [latch for latch in self.before[node] if self.rank[latch] >= self.rank[node]]
            if latches and node is not node.function.jump_entry:
                self.loops[node] = _loop(node, latches, self.before, self.rank)
                for member in self.loops[node].body:
                    self.headers[member].append(node)
        self.wanted, self.wanted_soon = self._wanted_bases(True), self._wanted_bases(False)

    def next_bases(self, node: Node) -> int:
        """The bases of the first accesses behind a node that need a tag, other than its own. -1 if they lie too far."""
        found, own, pending = 0, node.operation.access.base if node.operation.access else NONE, list(node.successors)
        for _ in range(_LOOK_AHEAD):
            if not pending:
                return found
            later = pending.pop()
            if (access := later.operation.access) and access.base not in (SP, own):
                found |= bit(access.base)
            elif not later.is_call:
                pending += later.successors
        return -1

    def _wanted_bases(self, in_later_rounds: bool) -> dict[Node, int]:
        """Behind each node, the registers that an access uses before they get another value, and before any call."""
        behind, pending = dict.fromkeys(self.order, 0), dict.fromkeys(self.order)
        while pending:
            node = pending.popitem()[0]
            wanted = 0 if node.is_call else wanted_before(node, behind[node])
            for earlier in self.before[node]:
                if wanted & ~behind[earlier] and (in_later_rounds or self.rank[earlier] < self.rank[node]):
                    behind[earlier] |= wanted
                    pending[earlier] = None
        return behind


def wanted_before(node: Node, behind: int) -> int:
    """The registers that are wanted as bases before a node, given those that are wanted behind it."""
    operation = node.operation
    wanted = behind & ~operation.writes
    if operation.value is Value.OFFSET and behind & operation.writes and not node.relocations:
        wanted |= bit(operation.first)
    return wanted | (bit(operation.access.base) if operation.access else 0)
