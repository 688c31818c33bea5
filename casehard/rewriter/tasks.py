"""Finds a kernel's context switch and, as far as constants show them, the tasks that it is given."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from casehard.isa.instruction import bits
from casehard.model.ranges import Range
from casehard.rewriter.graphs import reachable, with_callers
from casehard.rewriter.program import EXITS, Function, Node, Program, Role
from casehard.rewriter.values import Kind, Value, number_of

_FIRST_XPSR = 0x0100_0000  # a Cortex-M kernel writes it into each new frame
_LOOK_BACK, _DEEPEST_WRAPPER = 64, 3


@dataclass(frozen=True)
class FoundTask:
    entry: int
    stack: Range | None  # only where the image has a symbol for it
    created_at: int


def first_switch(program: Program) -> Node | None:
    """Returns a node at which a kernel goes on in another context, if the firmware has one."""
    used = program.referenced_functions()
    return next((node for function in used for node in function.with_role(Role.RESUME)), None)


def _calls(program: Program) -> Iterator[tuple[Function, Node, Function]]:
    for caller in program.referenced_functions():
        for node in caller.nodes:
            if node.callee is not None:
                yield caller, node, program.functions[node.callee]


def _slot(node: Node, store: bool) -> int | None:
    """Returns where in the frame the instruction loads or stores one register."""
    access = node.access
    if access is None or access.store != store or access.floating or len(access.registers) != 1:
        return None
    base = number_of(node.before.registers[access.base], Kind.STACK)
    return None if base is None else base + access.offset


def _spilled(function: Function, load: Node) -> Iterator[int | None]:
    """Yields the constants that a load from the frame may fetch."""
    slot = _slot(load, store=False)
    for node in function.nodes if slot is not None else ():
        if _slot(node, store=True) == slot and node.access:
            yield node.before.constant(node.access.registers[0])


def _passed(program: Program, caller: Function, call: Node, register: int) -> set[Function]:
    """Returns the functions whose address may be in the register at the call, on any of the paths that meet there."""
    pending, seen, numbers = [call], {call}, {call.before.constant(register)}
    is_unknown = None in numbers and number_of(call.before.registers[register], Kind.ENTRY) is None
    predecessors = caller.predecessors() if is_unknown else {}
    while pending and len(seen) < _LOOK_BACK:
        for node in (node for node in predecessors.get(pending.pop(), ()) if node not in seen):
            seen.add(node)
            numbers.add(number := node.after.constant(register))
            numbers.update(_spilled(caller, node) if node.writes >> register & 1 else ())
            if number is None and not node.writes >> register & 1 and node.callee is None:
                pending.append(node)
    functions = (program.functions.get(n - program.code_bit) for n in numbers if n)
    return {function for function in functions if function and function.address_taken}


def _stores(function: Function, wanted: Value) -> bool:
    for node in function.nodes:
        access = node.access
        stored = access.registers if access and access.store and not access.floating else ()
        if any((value := node.before.registers[register]) and value[:2] == wanted[:2] for register in stored):
            return True
    return False


def _keeps(program: Program, function: Function, register: int, depth: int = 0) -> bool:
    """Returns whether the function puts that argument in memory, or has a callee do so."""
    if _stores(function, Value(Kind.ENTRY, register)) or _builds_frame(program, function):
        return True
    calls = (node for node in function.nodes if node.callee is not None and depth < _DEEPEST_WRAPPER)
    return any(
        _keeps(program, program.functions[node.callee or 0], other, depth + 1)
        for node in calls
        for other in bits(program.convention.arguments & program.functions[node.callee or 0].nodes[0].live_in)
        if number_of(node.before.registers[other], Kind.ENTRY) == register
    )


def _never_returns(program: Program, function: Function) -> bool:
    def tail_callees(caller: Function) -> list[Function]:
        return [program.functions[node.callee] for node in caller.with_role(*EXITS) if node.callee is not None]

    return all(node.callee is not None for f in reachable([function], tail_callees) for node in f.with_role(*EXITS))


def _builds_frame(program: Program, function: Function) -> bool:
    return bool(program.code_bit) and _stores(function, Value(Kind.CONSTANT, _FIRST_XPSR))


def _variables(program: Program, roots: Iterable[Function]) -> set[int]:
    """Returns the fixed addresses in RAM that these functions and their callees read or write."""
    found = set[int]()
    for node in (node for function in reachable(roots, program.callees_of) for node in function.nodes):
        if node.access and (base := node.before.registers[node.access.base]):
            if base.kind is Kind.CONSTANT:
                found.add(base.number + node.access.offset)
            elif base.kind is Kind.NEAR:
                found.add(base.number)
    return {
        address
        for address in found
        if any(address in segment.running for segment in program.image.segments) and not program.image.read(address, 1)
    }


def _creators(program: Program) -> set[tuple[int, int]]:
    """Returns each function that takes a task's entry, with that register.

    Every kernel has a task that never returns, and whatever creates it shares a variable with the switch.
    """
    calls, found = list(_calls(program)), set[tuple[int, int]]()
    builders = {callee for callee in {callee for _, _, callee in calls} if _builds_frame(program, callee)}
    for caller, node, callee in calls:
        for register in bits(program.convention.arguments & callee.nodes[0].live_in):
            if node.before.constant(register) is None:
                continue
            entries = _passed(program, caller, node, register)
            is_task = any(callee in builders or _never_returns(program, entry) for entry in entries)
            if is_task and _keeps(program, callee, register):
                found.add((callee.address, register))
    switching = (f for f in program.all_functions() if f.is_handler or next(f.with_role(Role.RESUME), None))
    kernel = _variables(program, switching)
    found = {
        (address, register)
        for address, register in found
        if (callee := program.functions[address]) in builders or kernel & _variables(program, [callee])
    }
    passed_on = defaultdict(list)  # wrappers hand an argument of their own to a creator
    for caller, node, callee in calls:
        for register in bits(program.convention.arguments & callee.nodes[0].live_in):
            if (own := number_of(node.before.registers[register], Kind.ENTRY)) is not None:
                passed_on[caller.address, own].append((callee.address, register))
    return with_callers(found, passed_on)


def _stack_given(program: Program, call: Node) -> Range | None:
    """Returns the array that the call passes together with its length, in bytes or in words."""
    passed = [*(call.before.registers[n] for n in bits(program.convention.arguments)), *call.before.slots.values()]
    numbers = {value.number for value in passed if value and value.kind in (Kind.CONSTANT, Kind.NEAR)}
    arrays = {
        Range(symbol.value, symbol.value + symbol.size)
        for symbol in program.image.symbols
        if symbol.value in numbers and symbol.size >= 128 and not program.image.read(symbol.value, 1)
        if any(symbol.size == length * width for length in numbers for width in (1, 4, 8))
    }
    return arrays.pop() if len(arrays) == 1 else None


def _endless_functions_named(program: Program, caller: Function) -> set[Function]:
    """Returns the functions that never return and whose address the caller forms.

    Unoptimised code passes an entry through a local variable.
    """
    named = (program.functions.get(number - program.code_bit) for number in caller.constants() if number)
    return {function for function in named if function and function.address_taken and _never_returns(program, function)}


def find_tasks(program: Program) -> list[FoundTask]:
    creators = _creators(program) if first_switch(program) else set()
    found: dict[tuple[int, Range | None], FoundTask] = {}
    for caller, node, callee in _calls(program) if creators else ():
        for register in (n for n in bits(program.convention.arguments) if (callee.address, n) in creators):
            entries = _passed(program, caller, node, register)
            stack = _stack_given(program, node) if len(entries) == 1 else None
            if not entries and number_of(node.before.registers[register], Kind.ENTRY) is None:
                entries = _endless_functions_named(program, caller)
            found |= {(entry.address, stack): FoundTask(entry.address, stack, node.address) for entry in entries}
    return sorted(found.values(), key=lambda task: (task.entry, task.created_at))
