"""Finds how far the C library's heap may grow.

It does so by recognising `sbrk`: a short function that moves a pointer at a fixed address up to a limit, or returns -1.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from casehard.isa.instruction import Flow, bits
from casehard.model.memory import BANK, MemoryMap
from casehard.model.options import Options
from casehard.model.ranges import Range
from casehard.planning.flash_use import source_registers
from casehard.rewriter.program import Function, Node, Program, Role
from casehard.rewriter.values import Kind, Value, number_of, on_stack

_LONGEST = 80  # instructions
_WORD = 0xFFFF_FFFF
_MOST_WRAPPERS = 5  # from `operator new` down to `_sbrk_r`
_CALL_TO_TEST, _LONGEST_LOOP = 4, 32


class HeapEnd(NamedTuple):
    address: int  # the first sp, where the limit is the running one
    function: int


def _fixed_words(function: Function, store: bool) -> Iterator[int]:
    """Yields the constant addresses of the words that the function stores, or else loads."""
    for node in function.nodes:
        access = node.instruction.access if node.instruction and node.literal is None else None
        base = number_of(node.before.registers[access.base], Kind.CONSTANT) if access else None
        if access and access.store == store and base is not None:
            yield from range(base + access.offset, base + access.offset + access.size, 4)


def _operands(node: Node) -> list[Value | None]:
    """Returns the values that the node compares, if it is a comparison."""
    found, registers = node.instruction, node.before.registers
    is_test = found and (found.flow is Flow.BRANCH or found.name in ("cmp", "sltu", "sub")) and found.m >= 0
    return [registers[number] for number in bits(found.reads) if number < len(registers)] if found and is_test else []


def _limits(program: Program, function: Function) -> Iterator[int]:
    """Yields each address that may be the function's limit: what it compares with, and variables that it only reads."""
    constants = set[int]()
    for node in function.nodes:
        operands = _operands(node)
        if sum(map(on_stack, operands)) == 1 and not node.stack_change:
            yield program.initial_sp
        elif not all(number_of(value, Kind.CONSTANT) is not None for value in operands):
            constants.update(filter(None, (number_of(value, Kind.CONSTANT) for value in operands)))
    yield from constants
    image = program.image
    for variable in set(_fixed_words(function, store=False)) - set(_fixed_words(function, store=True)):
        yield image.number(image.initial_address(variable), 4) or 0


def _heap_ends(program: Program) -> list[HeapEnd]:
    """Returns, for each function that looks like `sbrk`, the highest limit that can lie in the stack's RAM."""
    found = []
    for function in program.functions.values():
        if len(function.nodes) <= _LONGEST and function.referenced:
            moves_pointer = set(_fixed_words(function, store=True)) & set(_fixed_words(function, store=False))
            if moves_pointer and any(number & _WORD == _WORD for number in function.constants()):
                limits = [limit for limit in _limits(program, function) if 0 < limit <= program.initial_sp + BANK]
                found += [HeapEnd(max(limits), function.address)] if limits else []
    return found


def mere_heap_ends(program: Program) -> set[int]:
    """Returns the heap's limits that no other code names.

    Start-up code would name one that is also the end of the variables.
    """
    ends = _heap_ends(program)
    owners = {end.function for end in ends}
    others = (function for function in program.all_functions() if ends and function.address not in owners)
    return {end.address for end in ends}.difference(*map(Function.constants, others))


def _allocators(program: Program, sbrk: int) -> set[int]:
    """Returns `sbrk`, and the functions that lead to it within a few calls."""
    found = {sbrk}
    callees = {at: {callee.address for callee in program.callees_of(f)} for at, f in program.functions.items()}
    for _ in range(_MOST_WRAPPERS):
        found |= {address for address, called in callees.items() if called & found}
    return found


def _test_of_result(program: Program, call: Node) -> Node | None:
    """Returns the branch right behind the call that asks whether the result is null."""
    holders, node, flags_show_it = {bits(program.convention.arguments)[0]}, call.next, False
    for _ in range(_CALL_TO_TEST):
        if node is None or (found := node.instruction) is None or node.role not in (Role.PLAIN, Role.BRANCH):
            break
        sources = source_registers(program, found)
        takes_result = bool(sources) and sources <= holders and found.access is None
        if node.role is Role.BRANCH:
            return node if takes_result or (flags_show_it and not sources) else None
        keeps_result = takes_result and not found.imm
        flags_show_it = keeps_result if found.sets_flags or found.name == "cmp" else flags_show_it
        holders = (holders | {found.d}) if keeps_result else holders - set(bits(node.writes))
        node = node.next
    return None


def _leads_straight_to(program: Program, node: Node, call: Node) -> bool:
    """Returns whether the node leads to the call with no decision on the way.

    Only a leaf such as `memset` may be called on that way, so nothing is freed.
    """
    for _ in range(_LONGEST_LOOP):
        if node is call:
            return True
        calls_more = node.callee is not None and program.callees_of(program.functions[node.callee])
        if node.role not in (Role.PLAIN, Role.JUMP, Role.CALL) or calls_more or not node.successors:
            break
        node = node.successors[0]
    return False


def _exhausting_call(program: Program, sbrk: int) -> int | None:
    """Returns the address of a call that allocates in a loop which only its result can end."""
    allocators = _allocators(program, sbrk)
    for function in program.referenced_functions():
        for call in function.with_role(Role.CALL):
            test = _test_of_result(program, call) if call.callee in allocators else None
            if test and any(_leads_straight_to(program, node, call) for node in test.successors):
                return call.address
    return None


class Heap(NamedTuple):
    span: Range
    sbrk: int  # the function that moves its end
    exhausted_at: int | None  # a call that allocates until there is no more


def find_heap(program: Program, bank: Range, variables: Sequence[Range], top: int) -> Heap | None:
    """Returns the heap's room, if the firmware has an `sbrk`.

    It grows from the variables towards the first sp, `top`, or else from whatever lies highest in the bank.
    """
    for end in sorted(_heap_ends(program), reverse=True):
        limit = min(end.address, bank.end)
        below = [span.end for span in (*variables, Range(top, top)) if span.start < limit]
        start = max([bank.start, *below])
        if start < limit:
            return Heap(Range(start, limit), end.function, _exhausting_call(program, end.function))
    return None


def heap_warnings(heap: Heap | None, options: Options, memory: MemoryMap, closes_guard: bool) -> Iterator[str]:
    """Yields a warning if the protections take RAM that the heap may grow into.

    Most firmware never fills its heap, so this is no reason to refuse.
    """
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
