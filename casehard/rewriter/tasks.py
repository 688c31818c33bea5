"""Finds a kernel's context switch and, as far as constants show them, the tasks that it is given."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from casehard.isa.instruction import bits
from casehard.model.ranges import Range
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
    used = program.referenced_functions()
    return next((node for function in used for node in function.with_role(Role.RESUME)), None)


def _calls(program: Program) -> Iterator[tuple[Function, Node, Function]]:
    for caller in program.all_functions():
        for node in caller.nodes if caller.referenced else ():
            if node.callee is not None:
                yield caller, node, program.functions[node.callee]


def _slot(node: Node, store: bool) -> int | None:
    """Where in the frame the instruction loads or stores one register."""
    access = node.access
    if access is None or access.store != store or access.floating or len(access.registers) != 1:
        return None
    base = number_of(node.before.registers[access.base], Kind.STACK)
    return None if base is None else base + access.offset


def _spilled(function: Function, load: Node) -> Iterator[int | None]:
    """The constants that a load from the frame may fetch."""
    slot = _slot(load, store=False)
    for node in function.nodes if slot is not None else ():
        if _slot(node, store=True) == slot and node.instruction and node.instruction.access:
            yield number_of(node.before.registers[node.instruction.access.registers[0]], Kind.CONSTANT)


def _passed(program: Program, caller: Function, call: Node, register: int) -> set[Function]:
    """The functions whose address may be in the register, where paths with different constants meet."""
    pending, seen, numbers = [call], {call}, {number_of(call.before.registers[register], Kind.CONSTANT)}
    predecessors = (
        caller.predecessors()
        if number_of(call.before.registers[register], Kind.ENTRY) is None and None in numbers
        else {}
    )
    while pending and len(seen) < _LOOK_BACK:
        for node in (node for node in predecessors.get(pending.pop(), ()) if node not in seen):
            seen.add(node)
            numbers.add(number := number_of(node.after.registers[register], Kind.CONSTANT))
            numbers.update(_spilled(caller, node) if node.writes >> register & 1 else ())
            pending += [node] * (number is None and not node.writes >> register & 1 and node.callee is None)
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
    """Whether it puts that argument in memory, or has a callee do so."""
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
    pending, seen = [function], {function}
    while pending:
        for node in pending.pop().with_role(*EXITS):
            if node.callee is None:
                return False
            pending += {program.functions[node.callee]} - seen
            seen.add(program.functions[node.callee])
    return True


def _builds_frame(program: Program, function: Function) -> bool:
    return bool(program.code_bit) and _stores(function, Value(Kind.CONSTANT, _FIRST_XPSR))


def _variables(program: Program, roots: Iterable[Function]) -> set[int]:
    """The fixed addresses in RAM that these functions and their callees read or write."""
    pending, seen, found = list(roots), set[int](), set[int]()
    while pending:
        for node in pending.pop().nodes:
            access = node.access
            base = node.before.registers[access.base] if access else None
            if access and base and base.kind in (Kind.CONSTANT, Kind.NEAR):
                found.add(base.number + access.offset * (base.kind is Kind.CONSTANT))
            if node.callee is not None and node.callee not in seen:
                seen.add(node.callee)
                pending.append(program.functions[node.callee])
    return {
        address
        for address in found
        if any(address in segment.running for segment in program.image.segments) and not program.image.read(address, 1)
    }


def _creators(program: Program) -> set[tuple[int, int]]:
    """Each function that takes a task's entry, with that register.

    Every kernel has a task that never returns, and whatever creates it shares a variable with the switch.
    """
    calls, found = list(_calls(program)), set[tuple[int, int]]()
    builders = {callee for callee in {callee for _, _, callee in calls} if _builds_frame(program, callee)}
    for caller, node, callee in calls:
        for register in bits(program.convention.arguments & callee.nodes[0].live_in):
            if number_of(node.before.registers[register], Kind.CONSTANT) is None:
                continue
            entries = _passed(program, caller, node, register)
            if any(callee in builders or _never_returns(program, entry) for entry in entries) and _keeps(
                program, callee, register
            ):
                found.add((callee.address, register))
    switching = (f for f in program.all_functions() if f.is_handler or next(f.with_role(Role.RESUME), None))
    kernel = _variables(program, switching)
    found = {
        (address, register)
        for address, register in found
        if (callee := program.functions[address]) in builders or kernel & _variables(program, [callee])
    }
    while True:
        passed_on = (
            ((caller.address, own), (callee.address, register))
            for caller, node, callee in calls
            for register in bits(program.convention.arguments & callee.nodes[0].live_in)
            if (own := number_of(node.before.registers[register], Kind.ENTRY)) is not None
        )
        if not (wrappers := {outer for outer, inner in passed_on if inner in found} - found):
            return found
        found |= wrappers


def _stack_given(program: Program, call: Node) -> Range | None:
    """An array that is passed together with its length, in bytes or in words."""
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
    """Unoptimised code passes an entry through a local variable."""
    numbers = {number_of(value, Kind.CONSTANT) for node in caller.nodes for value in node.after.registers}
    named = (program.functions.get(number - program.code_bit) for number in numbers if number)
    return {function for function in named if function and function.address_taken and _never_returns(program, function)}


def find_tasks(program: Program) -> list[FoundTask]:
    creators = _creators(program) if first_switch(program) else set()
    found: dict[tuple[int, Range | None], FoundTask] = {}
    for caller, node, callee in _calls(program) if creators else ():
        for register in (
            register for register in bits(program.convention.arguments) if (callee.address, register) in creators
        ):
            entries = _passed(program, caller, node, register)
            stack = _stack_given(program, node) if len(entries) == 1 else None
            if not entries and number_of(node.before.registers[register], Kind.ENTRY) is None:
                entries = _endless_functions_named(program, caller)
            found |= {(entry.address, stack): FoundTask(entry.address, stack, node.address) for entry in entries}
    return sorted(found.values(), key=lambda task: (task.entry, task.created_at))
