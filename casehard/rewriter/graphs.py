"""Orders functions so that callees come first. networkx would do, but its import takes a twentieth of a small run."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from casehard.rewriter.program import Function, Program


def callees_of(program: Program, function: Function) -> list[Function]:
    addresses = {node.callee for node in function.nodes if node.callee is not None}
    return [program.functions[address] for address in sorted(addresses)]


def callees_first(
    program: Program, edges: Callable[[Program, Function], list[Function]] = callees_of
) -> Iterator[list[Function]]:
    """Functions that call one another come as one group, by Tarjan's algorithm."""
    lowest: dict[Function, int] = {}  # the earliest place among the open functions that each leads back to
    opened, finished = list[Function](), len(program.functions) + len(program.handlers)
    for root in program.all_functions():
        path: list[tuple[Function, int, Iterator[Function]]] = []
        fresh = None if root in lowest else root
        while fresh or path:
            if fresh:
                lowest[fresh] = len(opened)
                path.append((fresh, len(opened), iter(edges(program, fresh))))
                opened.append(fresh)
            function, place, callees = path[-1]
            callee = next(callees, None)
            fresh = None if callee in lowest else callee
            if callee is None:
                path.pop()
                if lowest[function] == place:
                    group, opened[place:] = opened[place:], []
                    lowest |= dict.fromkeys(group, finished)
                    yield sorted(group, key=lambda member: member.address)
            if not fresh and path:
                lowest[path[-1][0]] = min(lowest[path[-1][0]], lowest[callee or function])
