"""Finds RAM that the firmware writes although no variable may lie there: it clears it, paints it, or fills a heap."""

from __future__ import annotations

import struct
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from casehard.isa.instruction import Flow, bits
from casehard.model.memory import BANK
from casehard.model.ranges import Range, without
from casehard.rewriter.program import Function, Node, Program, Role
from casehard.rewriter.values import Kind, Value, number_of, on_stack

_LONGEST_LOOP = 12  # instructions
_QUIET = (Role.PLAIN, Role.BRANCH, Role.JUMP)
_AS_WHEN_CLEARING = "as code that clears or paints RAM does"


class Use(NamedTuple):
    """RAM that the firmware writes, and how that is known."""

    span: Range
    cause: str  # a clause that names the span


def _cycle_through(start: Node) -> list[Node]:
    """Returns a short way from the node back to itself with no call on it, or an empty list."""
    paths, seen = [[start]], {start}
    for path in paths:
        for node in path[-1].successors:
            if node is start:
                return path
            if node not in seen and node.role in _QUIET and len(path) < _LONGEST_LOOP:
                seen.add(node)
                paths.append([*path, node])
    return []


def _cursor(loop: list[Node], base: int) -> int:
    """Returns the register that advances: the store's base, or the one that the loop copies into it."""
    setter = next(node for node in loop if node.writes >> base & 1)
    sources = [number for number in bits(setter.reads) if number < len(setter.before.registers) and number != base]
    advancing = (number for number in sources if any(node.writes >> number & 1 for node in loop))
    return base if setter.reads >> base & 1 else next(advancing, base)


def _storing_loops(function: Function) -> Iterator[tuple[list[Node], int]]:
    """Yields each short loop that stores through a register which it changes, with that register."""
    if any(target.address <= node.address for node in function.nodes for target in node.targets):
        for node, _, access in function.stores():
            loop = _cycle_through(node) if node.role in _QUIET else []
            if any(step.writes >> access.base & 1 for step in loop):
                yield loop, _cursor(loop, access.base)


def _compared_with(loop: list[Node], pointer: int) -> Iterator[Value | None]:
    """Yields the values that the loop compares the pointer with."""
    for node in loop:
        found = node.instruction
        is_test = found and (found.flow is Flow.BRANCH or found.name == "cmp") and min(found.n, found.m) >= 0
        if found and is_test and pointer in (found.n, found.m):
            yield node.before.registers[found.m if found.n == pointer else found.n]


def _values_on_entry(function: Function, loop: list[Node], register: int) -> list[Value | None]:
    """Returns what the register may hold when the loop starts."""
    predecessors = function.predecessors()
    values = [source.after.registers[register] for node in loop for source in predecessors[node] if source not in loop]
    return [*values, Value(Kind.ENTRY, register)] if function.nodes[0] in loop else values


def _span_between(ends: Sequence[Value | None], top: int) -> Range | None:
    """Returns the range between two known ends. One that lies on the stack counts as the stack's top."""
    numbers = [top if on_stack(value) else number_of(value, Kind.CONSTANT) for value in ends]
    known = sorted(number for number in numbers if number is not None)
    return Range(*known) if len(known) == 2 and 0 < known[1] - known[0] <= 16 * BANK else None


def _passed(value: Value | None, call: Node | None) -> Value | None:
    """Returns the value, or what the call passes for it if it is an argument."""
    return call.before.registers[value.number] if call and value and value.kind is Kind.ENTRY else value


def _memset_span(program: Program, call: Node, top: int) -> Range | None:
    """Returns the range that a call of `memset` writes, if its arguments show that."""
    first, _, third = (call.before.registers[number] for number in bits(program.convention.arguments)[:3])
    start, size = number_of(first, Kind.CONSTANT), number_of(third, Kind.CONSTANT)
    if start is None or size is None or not call.live_in >> bits(program.convention.arguments)[2] & 1:
        return _span_between([first, third], top) if start and third and third.kind is Kind.DYNAMIC else None
    return Range(start, start + size) if size <= 16 * BANK else None


def _is_memset(program: Program, function: Function) -> bool:
    """Returns whether the function takes three arguments, calls nothing, and loads nothing through a pointer."""
    arguments = bits(program.convention.arguments)
    accesses = ((node, node.instruction.access) for node in function.nodes if node.instruction and node.literal is None)
    loads = any(a and not a.store and not on_stack(node.before.registers[a.base]) for node, a in accesses)
    taken = [number for number in arguments if function.nodes[0].live_in >> number & 1]
    return not loads and taken[:3] == arguments[:3] and not any(function.with_role(Role.CALL, Role.INDIRECT_CALL))


def swept_ram(program: Program, top: int) -> list[Use]:
    """Returns what loops and calls of `memset` write from one known end to another. `top` is the first sp."""
    calls, found = defaultdict[int, list[Node]](list), list[Use]()
    functions = [function for function in program.all_functions() if function.referenced]
    for node in (node for function in functions for node in function.nodes if node.callee is not None):
        calls[node.callee or 0].append(node)
    for function in functions:
        loops = list(_storing_loops(function))
        for loop, pointer in loops:
            for limit in _compared_with(loop, pointer):
                for first in _values_on_entry(function, loop, pointer):
                    for call in (None, *calls[function.address]):
                        if span := _span_between([_passed(first, call), _passed(limit, call)], top):
                            cause = f"the loop at {loop[0].address:#010x} writes all of {span}, {_AS_WHEN_CLEARING}"
                            found.append(Use(span, cause))
        for call in calls[function.address] if loops and _is_memset(program, function) else ():
            if span := _memset_span(program, call, top):
                found.append(Use(span, f"the call at {call.address:#010x} writes all of {span}, {_AS_WHEN_CLEARING}"))
    return list(dict.fromkeys(found))


def cleared_up_to(program: Program, top: int) -> Range | None:
    """Returns a region that a table of addresses and sizes has start-up clear, and that ends at `top`.

    Arm's linker writes such a table, and puts the heap and the stack at the end of that region.
    """
    starts = (at for at in program.mentioned if 0 < top - at < BANK and at % 4 == 0 and top - at in program.mentioned)
    for start in sorted(starts):
        if any(at % 4 == 0 for at in program.image.occurrences(struct.pack("<II", start, top - start))):
            return Range(start, top)
    return None


def written_at_boot(program: Program) -> list[Use]:
    """Returns what the boot test saw the firmware write, beside its main stack."""
    evidence = program.evidence
    spans = without(evidence.ram_written, evidence.stacks[:1])
    return [Use(span, f"the boot test saw the firmware write {span}") for span in spans]
