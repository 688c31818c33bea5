"""Finds a kernel's context switch and, as far as constants show them, the tasks that it is given."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from casehard.isa.instruction import bits
from casehard.model.ranges import Range
from casehard.rewriter.program import EXITS, Function, Node, Program, Role
from casehard.rewriter.values import Kind, Value, number_of

_FIRST_XPSR = 0x0100_0000  # a Cortex-M kernel writes it into each new frame


@dataclass(frozen=True)
class FoundTask:
    entry: int
    stack: Range | None  # only where the image has a symbol for it
    created_at: int


def first_switch(program: Program) -> Node | None:
    used = (function for function in program.all_functions() if function.referenced)
    return next((node for function in used for node in function.with_role(Role.RESUME)), None)


def _calls(program: Program) -> Iterator[tuple[Function, Node, Function]]:
    for caller in program.all_functions():
        for node in caller.nodes if caller.referenced else ():
            if node.callee is not None:
                yield caller, node, program.functions[node.callee]


def _pointed_to(program: Program, value: Value | None) -> Function | None:
    number = number_of(value, Kind.CONSTANT)
    is_pointer = number is not None and number & 1 == program.code_bit
    function = program.functions.get((number or 0) & ~1) if is_pointer else None
    return function if function and function.address_taken and function.address else None


def _never_returns(program: Program, function: Function) -> bool:
    pending, seen = [function], {function}
    while pending:
        for node in pending.pop().with_role(*EXITS):
            if node.callee is None:
                return False
            pending += {program.functions[node.callee]} - seen
            seen.add(program.functions[node.callee])
    return True


def _builds_frame(function: Function) -> bool:
    stores = ((n, n.instruction.access) for n in function.nodes if n.instruction and n.instruction.access)
    stored = (
        n.before.registers[r] for n, access in stores if access.store and not access.floating for r in access.registers
    )
    return any(number_of(value, Kind.CONSTANT) == _FIRST_XPSR for value in stored)


def _creators(program: Program) -> set[tuple[int, int]]:
    """Each function that takes a task's entry, with that register. Every kernel has a task that never returns."""
    calls, found = list(_calls(program)), set[tuple[int, int]]()
    builders = {callee for _, _, callee in calls if program.code_bit and _builds_frame(callee)}
    for _, node, callee in calls:
        for register in bits(program.arguments & callee.nodes[0].live_in):
            entry = _pointed_to(program, node.before.registers[register])
            if entry and (callee in builders or _never_returns(program, entry)):
                found.add((callee.address, register))
    while True:
        passed_on = (
            ((caller.address, own), (callee.address, register))
            for caller, node, callee in calls
            for register in bits(program.arguments & callee.nodes[0].live_in)
            if (own := number_of(node.before.registers[register], Kind.ENTRY)) is not None
        )
        if not (wrappers := {outer for outer, inner in passed_on if inner in found} - found):
            return found
        found |= wrappers


def _stack_given(program: Program, call: Node) -> Range | None:
    """An array that is passed together with its length, in bytes or in words."""
    passed = [*(call.before.registers[n] for n in bits(program.arguments)), *call.before.slots.values()]
    numbers = {value.number for value in passed if value and value.kind in (Kind.CONSTANT, Kind.NEAR)}
    arrays = {
        Range(symbol.value, symbol.value + symbol.size)
        for symbol in program.image.symbols
        if symbol.value in numbers and symbol.size >= 128 and not program.image.read(symbol.value, 1)
        if any(symbol.size == length * width for length in numbers for width in (1, 4, 8))
    }
    return arrays.pop() if len(arrays) == 1 else None


def find_tasks(program: Program) -> list[FoundTask]:
    creators, found = _creators(program) if first_switch(program) else set(), {}
    for _, node, callee in _calls(program) if creators else ():
        for register in bits(program.arguments):
            entry = _pointed_to(program, node.before.registers[register])
            if entry and (callee.address, register) in creators:
                stack = _stack_given(program, node)
                found[entry.address, stack] = FoundTask(entry.address, stack, node.address)
    return sorted(found.values(), key=lambda task: (task.entry, task.created_at))
