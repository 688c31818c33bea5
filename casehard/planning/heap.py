"""Finds how far the C library's heap may grow."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from casehard.model.memory import MemoryMap
from casehard.model.options import Options
from casehard.model.ranges import Range
from casehard.planning.sbrk import exhausting_call, heap_ends
from casehard.rewriter.program import Program


class Heap(NamedTuple):
    span: Range
    sbrk: int  # the function that moves its end
    exhausted_at: int | None  # a call that allocates until there is no more


def find_heap(program: Program, bank: Range, variables: Sequence[Range], top: int) -> Heap | None:
    """It grows from the variables towards the first sp, `top`, or else from whatever lies highest in the bank."""
    for end in sorted(heap_ends(program), reverse=True):
        limit = min(end.address, bank.end)
        below = [span.end for span in (*variables, Range(top, top)) if span.start < limit]
        start = max([bank.start, *below])
        if start < limit:
            return Heap(Range(start, limit), end.function, exhausting_call(program, end.function))
    return None


def heap_warnings(heap: Heap | None, options: Options, memory: MemoryMap, closes_guard: bool) -> Iterator[str]:
    """Most firmware never fills its heap, so this is no reason to refuse."""
    if memory.tasks or heap is None:
        return
    guard = memory.guard if closes_guard else None
    in_the_way = [span for span in (memory.records, memory.shadow, guard) if span and span.overlaps(heap.span)]
    if not in_the_way:
        return
    remedies = []
    if in_the_way != [guard]:
        remedies.append("name other RAM with --spare-ram")
    if guard in in_the_way and (options.isolation or not remedies):
        remedies.append("choose --isolation checks")
    yield (
        f"the function at {heap.sbrk:#010x} lets the heap grow to {heap.span.end:#010x}, but firmware that fills "
        f"it to about {min(in_the_way).start:#010x} now fails; {' and '.join(remedies)}"
    )
