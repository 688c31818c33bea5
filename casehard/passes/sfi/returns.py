"""Where the return address is copied to the shadow, and where it is compared. Both happen with sp as at the entry."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from casehard.isa.a64.operation import LINK, SP, bit
from casehard.rewriter import graphs
from casehard.rewriter.a64.program import Node, Program, components, predecessors, reachable

Edge = tuple[Node, Node]
_FRAME_POINTER = 29


@dataclass
class ReturnPlan:
    """The edges on which the return address is saved, and those on which it is checked."""

    saves: set[Edge] = field(default_factory=set)
    checks: set[Edge] = field(default_factory=set)
    checked_exits: set[Node] = field(default_factory=set)  # which have the check within them


def _closure(roots: Iterable[Node], edges: Mapping[Node, list[Node]], stops: set[Node] | None = None) -> set[Node]:
    """The roots and all that the edges lead to from them, without entering any of the `stops`."""
    barred = stops or set()
    return graphs.reachable(set(roots) - barred, lambda node: (n for n in edges[node] if n not in barred))


def _sets_link(node: Node) -> bool:
    """Whether a node may change the address that the function returns to."""
    operation = node.operation
    return bool(operation.changes & bit(LINK) or (operation.is_return and (operation.unfit or operation.first != LINK)))


def _refuse_long_jumps(program: Program, last_steps: list[Node], before: Mapping[Node, list[Node]]) -> None:
    """Refuses a return to an address that was computed, or loaded from elsewhere than the frame."""
    setters = {node for node in before if _sets_link(node)}
    quiet = _closure(last_steps, before, setters)
    for node in setters.intersection([*last_steps, *(earlier for later in quiet for earlier in before[later])]):
        access = node.operation.access
        if node.operation.is_adr or (access and access.base not in (SP, _FRAME_POINTER)):
            reason = "it returns to an address that is not its caller's, as longjmp does"
            raise program.refusal(node.place, reason, "ask its maker for an object without longjmp and coroutines")


def _plan_group(program: Program, plan: ReturnPlan, nodes: list[Node]) -> None:
    """Plans one group of nodes: saves as late, and checks as early, as sp and x30 are untouched."""
    before, after = predecessors(nodes), {node: node.successors for node in nodes}
    unsettling = {n for n in nodes if _sets_link(n) or n.operation.changes & bit(SP) or (n.may_leave and n.table)}
    leaving = _closure((node for node in nodes if node.is_exit), before)
    early = _closure(unsettling & leaving, before)
    late = leaving - early
    unsettled = unsettling | _closure((following for node in unsettling for following in after[node]), after, late)
    for node in nodes:
        for following in after[node]:
            if node in unsettled and following in late:
                plan.checks.add((node, following))
            elif node not in unsettled and following in unsettled and following in early:
                plan.saves.add((node, following))
    plan.checked_exits.update(node for node in unsettled if node.is_exit)
    _refuse_long_jumps(program, [node for node in nodes if node.is_exit and not node.table], before)


def _refuse_shared_slots(program: Program, plan: ReturnPlan, nodes: list[Node]) -> None:
    """Refuses a caller with no frame, whose shadow slot its callee would overwrite."""
    savers = {node for node, _ in plan.saves}
    framed = {node for node in nodes if node.operation.changes & bit(SP)}
    after = {node: node.successors for node in nodes}
    for node in _closure((following for _, following in plan.saves), after, framed):
        call_entry = node.callee and node.callee.call_entry
        if call_entry and not savers.isdisjoint(reachable([call_entry])):
            rest = set(reachable([node]))
            if any(later.is_exit for later in rest) and framed.isdisjoint(rest):
                remedy = "ask its maker for an object in which each caller has a frame"
                raise program.refusal(node.place, "it calls with no stack frame of its own", remedy)


def plan_returns(program: Program, nodes: list[Node]) -> ReturnPlan:
    plan = ReturnPlan()
    for group in components(nodes):
        if any(map(_sets_link, group)):
            _plan_group(program, plan, group)
    _refuse_shared_slots(program, plan, nodes)
    return plan
