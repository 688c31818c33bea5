"""Which registers the original may still use, across calls. It is derived from the terms, and not from any table."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from casehard.proving.graph import Edge, Function, Pair
from casehard.proving.leader import Way
from casehard.proving.machine import Machine
from casehard.proving.terms import REGISTERS, Term

# A mask has two halves: what is used, and above it what reaches the function's exit as it is.
_HALF = 64
_LOW = (1 << _HALF) - 1
_Flow = tuple[int, list[tuple[int, int]]]  # the registers that stay, and what each other one is made from


def _after_call(edge: Edge, machine: Machine) -> int:
    """The registers that are live where a call returns."""
    live = _LOW << _HALF if edge.way is Way.INDIRECT else edge.target.live if edge.target else 0
    usable = machine.results | machine.callee_saved if edge.by_pointer else _LOW
    return live & (usable | usable << _HALF)


def _after(edge: Edge, machine: Machine) -> int:
    """The registers that are live at the end of an edge."""
    if edge.way in (Way.CALL, Way.INDIRECT):
        summary = edge.callee.entry.live if edge.callee else machine.arguments | machine.callee_saved << _HALF
        # A caller that cannot know its callee passes only arguments, even if that one saves a register for good.
        passed = machine.arguments if edge.has_unknown_target else machine.arguments | machine.callee_saved
        summary &= passed | _LOW << _HALF if edge.by_pointer else ~0
        through = summary >> _HALF
        return summary & _LOW | _after_call(edge, machine) & (through | through << _HALF) | machine.always_live
    return (_LOW << _HALF if edge.way is Way.RETURN else edge.target.live if edge.target else 0) | machine.always_live


def _flow(edge: Edge) -> _Flow:
    """Which registers an edge leaves as they are, and what it makes each other one from."""
    kept, sources = 0, []
    for number, value in enumerate(edge.old):
        both = 1 << number | 1 << number + _HALF
        if value is REGISTERS[number]:
            kept |= both
        elif isinstance(value, Term) and value.reads & ~edge.uses:
            sources.append((both, value.reads))
    return kept, sources


def _before(edge: Edge, flow: _Flow, machine: Machine) -> int:
    """The registers that are live at the start of an edge."""
    after = _after(edge, machine)
    live = edge.uses | after & flow[0]
    for result, sources in flow[1]:
        if after & result:
            live |= sources
    return live


def _in(function: Function, mask: int) -> int:
    """Resolves a mask within a function: a register that only reaches its exit counts if it is live there."""
    return mask & _LOW | mask >> _HALF & function.live_at_exit


def compute_liveness(pairs: Sequence[Pair], machine: Machine) -> None:
    """Sets `live` on every pair.

    Each function's `live_at_exit` starts with what callers that are not in the graph may use.
    """
    dependents, calls = defaultdict[Pair, list[Pair]](list), defaultdict[Function, list[Edge]](list)
    for pair in pairs:
        for edge in pair.edges:
            if edge.target:
                dependents[edge.target].append(pair)
            if edge.callee:
                dependents[edge.callee.entry].append(pair)
                calls[pair.function].append(edge)
    flows = {edge: _flow(edge) for pair in pairs for edge in pair.edges}
    backwards, stale = sorted(pairs, key=lambda pair: -pair.old), set(pairs)
    while stale:
        for pair in filter(stale.__contains__, backwards):
            stale.remove(pair)
            live = pair.live
            for edge in pair.edges:
                live |= _before(edge, flows[edge], machine)
            if live != pair.live:
                pair.live = live
                stale.update(dependents[pair])
    callers = list(calls)
    while callers:
        caller = callers.pop()
        for edge in calls.get(caller, ()):
            if edge.callee and (live := _in(caller, _after_call(edge, machine))) & ~edge.callee.live_at_exit:
                edge.callee.live_at_exit |= live
                callers.append(edge.callee)


def live_after(pair: Pair, edge: Edge, machine: Machine) -> int:
    return _in(pair.function, _after(edge, machine))
