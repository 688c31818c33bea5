"""Estimates the stack that a program needs, from its frames and its calls."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

from casehard.rewriter.graphs import single_path_back
from casehard.rewriter.program import POINTER_CALLS, Function, Node, Program, Role
from casehard.rewriter.values import State

_LOAD_TO_CALL = 12  # instructions


class StackNeed(NamedTuple):
    """Two estimates in bytes. Both count a recursive group once, and have one exception on top."""

    direct: int  # the deepest chain of calls whose targets are known
    likely: int  # the same, with one call through any other pointer on the way
    recursive: int | None = None  # a function that can call itself, so that neither is a bound


def _first_pointer(program: Program, call: Node, predecessors: dict[Node, list[Node]]) -> int | None:
    """Returns the pointer's initial value, if the call's target is loaded from a fixed address."""
    for node in islice(single_path_back(call, predecessors), _LOAD_TO_CALL) if call.register >= 0 else ():
        if node.writes >> call.register & 1:
            access = node.access if node.literal is None else None
            base = node.before.constant(access.base) if access else None
            if access is None or base is None or access.index >= 0:
                return None
            return program.image.number(program.image.initial_address(base + access.offset))
    return None


def _pointer_callees(program: Program, function: Function) -> Iterator[Function]:
    """Yields the functions that its calls through pointers are known to reach."""
    calls = list(function.with_role(*POINTER_CALLS))
    predecessors = function.predecessors() if calls else {}
    for call in calls:
        pointers = (call.known_callee, _first_pointer(program, call, predecessors))
        targets = {pointer & ~1 for pointer in pointers if pointer} | program.evidence.targets.get(call.address, set())
        yield from (program.functions[target] for target in sorted(targets) if target in program.functions)


def estimate_stack(program: Program, depth_of: Callable[[State], int | None], exception_frame: int) -> StackNeed:
    frames = {f: max(depth_of(node.before) or 0 for node in f.nodes) for f in program.all_functions()}
    edges = {f: [*program.callees_of(f), *_pointer_callees(program, f)] for f in frames}
    groups = [
        (group, {callee for function in group for callee in edges[function]}.difference(group))
        for group in program.callees_first(edges.__getitem__)
    ]
    calling_pointers = {function for function in frames if any(function.with_role(Role.INDIRECT_CALL))}

    def chains(through_pointer: int) -> dict[Function, int]:
        needed: dict[Function, int] = {}
        for group, callees in groups:
            below = max((needed[callee] for callee in callees), default=0)
            if not calling_pointers.isdisjoint(group):
                below = max(below, through_pointer)
            needed |= dict.fromkeys(group, max(frames[function] for function in group) + below)
        return needed

    def total(needed: dict[Function, int]) -> int:
        thread = max(needed[function] for function in program.functions.values() if function.referenced)
        return thread + exception_frame + max((needed[handler] for handler in program.handlers.values()), default=0)

    direct = chains(0)
    pointed_to = (size for function, size in direct.items() if function.address_taken and function.referenced)
    in_cycles = [f for group, _ in groups for f in group if f.referenced and (len(group) > 1 or f in edges[f])]
    recursive = max(in_cycles, key=frames.__getitem__).address if in_cycles else None
    return StackNeed(total(direct), total(chains(max(pointed_to, default=0))), recursive)
