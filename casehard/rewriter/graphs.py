"""Searches in graphs. networkx would do, but its import takes a twentieth of a small run."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

Vertex = TypeVar("Vertex")


def reachable(starts: Iterable[Vertex], neighbours: Callable[[Vertex], Iterable[Vertex]]) -> set[Vertex]:
    """Returns the starts, and all that any number of steps to a neighbour leads to."""
    found = set(starts)
    pending = list(found)
    while pending:
        for neighbour in neighbours(pending.pop()):
            if neighbour not in found:
                found.add(neighbour)
                pending.append(neighbour)
    return found


def single_path_back(start: Vertex, predecessors: Mapping[Vertex, Sequence[Vertex]]) -> Iterator[Vertex]:
    """Yields what always comes just before `start`, nearest first, up to where paths meet. In a cycle it never ends."""
    while len(predecessors[start]) == 1:
        yield (start := predecessors[start][0])


def with_callers(functions: Iterable[Vertex], callees: Mapping[Vertex, Iterable[Vertex | None]]) -> set[Vertex]:
    """Returns these functions, and all that lead to one of them through any number of calls."""
    callers: dict[Vertex | None, list[Vertex]] = {}
    for caller, called in callees.items():
        for callee in called:
            callers.setdefault(callee, []).append(caller)
    return reachable(functions, lambda function: callers.get(function, ()))


def callees_first(
    functions: Collection[Vertex], callees: Callable[[Vertex], Iterable[Vertex]]
) -> Iterator[list[Vertex]]:
    """Yields each function after all that it calls. Those that call one another are one group (Tarjan's algorithm)."""
    lowest: dict[Vertex, int] = {}  # the earliest place among the open functions that each leads back to
    opened: list[Vertex] = []
    for root in functions:
        path: list[tuple[Vertex, int, Iterator[Vertex]]] = []
        fresh = None if root in lowest else root
        while fresh or path:
            if fresh:
                lowest[fresh] = len(opened)
                path.append((fresh, len(opened), iter(callees(fresh))))
                opened.append(fresh)
            function, place, remaining = path[-1]
            callee = next(remaining, None)
            fresh = None if callee in lowest else callee
            if callee is None:
                path.pop()
                if lowest[function] == place:
                    group, opened[place:] = opened[place:], []
                    lowest |= dict.fromkeys(group, len(functions))
                    yield group
            if not fresh and path:
                lowest[path[-1][0]] = min(lowest[path[-1][0]], lowest[callee or function])
