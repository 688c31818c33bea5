"""The order in which a function's blocks are guarded, its loops, and the guards that move out of them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from casehard.isa.a64.operation import NONE, SP, Value, bit
from casehard.passes.sfi.accesses import Needs
from casehard.passes.sfi.registers import SPARE_ORDER, Emitter, Known
from casehard.rewriter.a64.program import Node, predecessors
from casehard.runtime.sfi import conventions, facts

_MOST_PREPARED, _LOOK_AHEAD = 3, 32


@dataclass
class Loop:
    body: set[Node]
    changed: int = 0
    assigned: int = 0  # changed other than by a constant step
    offset: int = 0  # stepped by an addition
    bases: list[int] = field(default_factory=list)  # whose guard is worth moving out, the most used first
    prepared: int = 0  # how many more registers are worth holding ready
    limit: Known | None = None  # the most that its back edges have borne out

    def learn(self, paid: dict[Node, int], short: set[Node], headers: dict[Node, list[Node]]) -> bool:
        """From earlier rounds. Says whether that was news."""
        if any(node.is_call for node in self.body):
            return False
        old = set(self.bases), self.prepared
        weights: dict[int, int] = {}
        for node in self.body.intersection(paid):
            if not self.assigned & bit(paid[node]):
                weights[paid[node]] = weights.get(paid[node], 0) + 8 ** len(headers[node])
        self.bases = sorted(weights, key=lambda base: (-weights[base], base))
        self.prepared = min(len({paid[node] for node in self.body & short} - set(weights)), _MOST_PREPARED)
        return old != (set(self.bases), self.prepared)

    def enter(self, emitter: Emitter, needs: Needs, stepping: set[int]) -> None:
        known, limit = emitter.known, self.limit
        taken = needs.live | self.changed
        taken |= sum({bit(twin) for base, (twin, _) in known.twins.items() if needs.wanted & bit(base)})
        free = [register for register in (*SPARE_ORDER, conventions.TO_SHADOW) if not taken & bit(register)]
        free.sort(key=lambda register: known.facts[register] != facts.TAGGED)
        for base in self.bases:
            twin, offset = known.twins.get(base, (NONE, 1))
            has_twin = not offset and twin != conventions.TAGGED and not self.changed & bit(twin)
            if not needs.whole & bit(base):
                if not facts.NEAR <= known.facts[base] <= facts.ACCESSED and (
                    not limit or limit.facts[base] >= facts.NEAR
                ):
                    emitter.tag_in_place(base)
            elif (
                known.facts[base] >= facts.NEAR
                or (has_twin and not self.changed & bit(base))
                or self.offset & bit(base)
            ):
                continue
            elif (twin := limit.twins.get(base, (NONE, 0))[0] if limit else next(iter(free), NONE)) in free:
                free.remove(twin)
                emitter.make_twin(base, twin)
                stepping.update([twin] if self.changed & bit(base) else [])
        ready = [conventions.TAGGED] * (not taken & bit(conventions.TAGGED)) + free
        for register in ready[: self.prepared + bool(self.prepared)]:
            if not limit or limit.facts[register] == facts.TAGGED:
                emitter.prepare(register)


def inner_successors(node: Node) -> list[Node]:
    """A jump_entry starts afresh, from the conventions."""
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
    loop, pending = Loop({header}), list(latches)
    while pending:
        if (node := pending.pop()) not in loop.body and rank[node] > rank[header]:
            loop.body.add(node)
            pending += before[node]
    for node in loop.body:
        operation, access = node.operation, node.operation.access
        is_step = operation.value is Value.OFFSET and operation.first == operation.result and not node.relocations
        loop.changed |= operation.changes
        loop.offset |= operation.writes * is_step
        loop.assigned |= operation.writes * (not is_step)
        loop.assigned |= bit(access.base) if access and access.step_register != NONE else 0
    return loop


class Region:
    """Nodes that jumps connect, each before all that it leads to but for the headers of loops."""

    def __init__(self, nodes: list[Node]) -> None:
        roots = sorted(
            (n for n in nodes if n in (n.function.call_entry, n.function.jump_entry)), key=lambda node: node.place
        )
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
        """Of the first accesses behind a node that need a tag, bar those with its own base."""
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
    operation = node.operation
    wanted = behind & ~operation.writes
    if operation.value is Value.OFFSET and behind & operation.writes and not node.relocations:
        wanted |= bit(operation.first)
    return wanted | (bit(operation.access.base) if operation.access else 0)
