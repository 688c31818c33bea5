"""Estimates the stack that a program needs, from its frames and its calls."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from casehard.rewriter.program import Function, Program, Role
from casehard.rewriter.values import State


class StackNeed(NamedTuple):
    """Both count a recursive group once, and have one exception on top."""

    direct: int  # the deepest chain of direct calls
    likely: int  # the same, with one call through a pointer on the way


def estimate_stack(program: Program, depth_of: Callable[[State], int | None], exception_frame: int) -> StackNeed:
    import networkx

    functions = {function.symbol: function for function in program.all_functions()}
    frames = {
        symbol: max(depth_of(node.before) or 0 for node in function.nodes) for symbol, function in functions.items()
    }
    graph: networkx.DiGraph[tuple[str, int]] = networkx.DiGraph(
        {
            symbol: {("function", node.callee) for node in function.nodes if node.callee is not None}
            for symbol, function in functions.items()
        }
    )
    groups = networkx.condensation(graph)
    callees_first = list(networkx.topological_sort(groups))[::-1]

    def chains(through_pointer: int) -> dict[Function, int]:
        needed: dict[int, int] = {}
        for group in callees_first:
            members = groups.nodes[group]["members"]
            indirect = any(next(functions[symbol].with_role(Role.INDIRECT_CALL), None) for symbol in members)
            below = max([through_pointer * indirect, *(needed[callee] for callee in groups.successors(group))])
            needed[group] = max(frames[symbol] for symbol in members) + below
        return {function: needed[groups.graph["mapping"][symbol]] for symbol, function in functions.items()}

    def total(needed: dict[Function, int]) -> int:
        thread = max(needed[function] for function in program.functions.values() if function.referenced)
        return thread + exception_frame + max((needed[handler] for handler in program.handlers.values()), default=0)

    direct = chains(0)
    pointed_to = (size for function, size in direct.items() if function.address_taken and function.referenced)
    return StackNeed(total(direct), total(chains(max(pointed_to, default=0))))
