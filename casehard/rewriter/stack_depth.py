"""A lower bound on the stack that a program needs, from its frames and its direct calls."""

from __future__ import annotations

from collections.abc import Callable

from casehard.rewriter.program import Function, Program, Role
from casehard.rewriter.values import State


def deepest_stack(program: Program, depth_of: Callable[[State], int | None], exception_frame: int) -> int:
    """The deepest chain of calls, counting each recursive group once, with one exception on top."""
    import networkx

    def frame(function: Function) -> int:
        return max(depth_of(node.before) or 0 for node in function.nodes)

    functions = {function.symbol: function for function in program.all_functions()}
    graph: networkx.DiGraph[tuple[str, int]] = networkx.DiGraph(
        {
            symbol: {
                ("function", node.callee)
                for node in function.with_role(Role.CALL, Role.TAIL_CALL)
                if node.callee is not None
            }
            for symbol, function in functions.items()
        }
    )
    groups = networkx.condensation(graph)
    needed: dict[int, int] = {}
    for group in reversed(list(networkx.topological_sort(groups))):
        own = max(frame(functions[symbol]) for symbol in groups.nodes[group]["members"])
        needed[group] = own + max((needed[callee] for callee in groups.successors(group)), default=0)
    group_of = groups.graph["mapping"]
    handlers = max((needed[group_of[handler.symbol]] for handler in program.handlers.values()), default=0)
    return (
        max(needed[group_of[function.symbol]] for function in program.functions.values()) + exception_frame + handlers
    )
