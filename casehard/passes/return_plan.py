"""Decides where a function's return address needs the shadow. While it stays in its register, it does not."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from casehard.rewriter.frames import Frames
from casehard.rewriter.program import CALLS, Function, Node


@dataclass(frozen=True)
class ReturnPlan:
    """The copy goes to the shadow after the spill, or else before `late`, or nowhere if no reload needs it."""

    intact: frozenset[Node] = frozenset()  # the reloads at which the register still holds it
    late: Node | None = None


def reached(starts: Iterable[Node], neighbours: Callable[[Node], Iterable[Node]]) -> set[Node]:
    found = set(starts)
    pending = list(found)
    while pending:
        fresh = [node for node in neighbours(pending.pop()) if node not in found]
        found.update(fresh)
        pending += fresh
    return found


def is_simple(function: Function, frames: Frames) -> bool:
    """Its frame has a fixed size, and no `longjmp` comes back to it."""
    return all(
        frames.depth(node.before) is not None and not (node.stack_change or node.return_label)
        for node in function.nodes
    )


def _latest_save(
    save: Node, needy: set[Node], spoilt: set[Node], sources: Mapping[Node, Sequence[Node]], frames: Frames
) -> Node | None:
    """Behind the last branch at which a path leaves that will not need the copy."""
    node, late = save, None
    while len(onward := [successor for successor in node.successors if successor in needy]) == 1:
        if len(sources[onward[0]]) > 1 or node in spoilt or node.predicated:
            break
        late = onward[0] if len(node.successors) > 1 else late
        node = onward[0]
    return late if late and (frames.depth(late.before) or 0) >= (frames.depth(save.after) or 0) else None


def plan_returns(function: Function, save: Node, reloads: Sequence[Node], frames: Frames) -> ReturnPlan:
    """`save` is the only spill. The link register becomes live wherever the plan relies on it."""
    link, ends, sources = 1 << frames.link, set(reloads), function.predecessors()

    def forward(node: Node) -> Iterable[Node]:
        return () if node in ends else node.successors

    def backward(node: Node) -> Iterable[Node]:
        return () if node is save else sources[node]

    behind = reached(
        (node for end in ends for node in end.successors), lambda node: () if node is save else node.successors
    )
    if behind & ends:
        return ReturnPlan()
    spilled = reached(save.successors, forward) & reached(ends, backward)
    spoilt = {node for node in spilled - ends if node.writes & link or node.role in CALLS}
    needy = reached(reached(spoilt, forward) & ends, backward)
    late = _latest_save(save, needy, spoilt, sources, frames) if needy else None
    if needy and late is None:
        return ReturnPlan()
    intact = ends - (reached([late], forward) if late else set())
    if late and (ends - intact) & reached(save.successors, lambda node: () if node is late else forward(node)):
        return ReturnPlan()
    for node in reached([*intact, *filter(None, [late])], backward):
        node.live_in |= link
        node.live_out |= link * (node is not late and node not in intact)
    return ReturnPlan(frozenset(intact), late)
