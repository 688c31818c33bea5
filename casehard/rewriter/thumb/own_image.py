"""Finds firmware that reads its own code, as a self-test does. Hardening changes those bytes.

Only the first pass through each instruction is followed, with the numbers that are known then. That shows where a
loop starts to read and how far it means to go, which tells a checksum from a copy of the vector table.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from casehard.isa.instruction import NO_REGISTER, Access, Flow, Instruction, bits
from casehard.isa.thumb.arithmetic import fold
from casehard.isa.thumb.operands import WORD
from casehard.isa.thumb.registers import CALLEE_SAVED, FLAGS, SP
from casehard.isa.thumb.system import PERIPHERALS
from casehard.model.errors import RefusalError
from casehard.model.memory import BANK
from casehard.model.ranges import Range, common, merged, without
from casehard.rewriter.loops import cycle_through
from casehard.rewriter.program import ALL_CALLS, Function, Node, Program, Role
from casehard.rewriter.thumb.transfer import address_of, constant_address
from casehard.rewriter.thumb.vector_tables import other_tables
from casehard.rewriter.values import Kind, State, Value, number_of

_ANY_STACK = 0xF000_0000  # stands for sp, so that locals can be followed like other memory
_ARGUMENTS, _DEEPEST_CALL = range(4), 4
_LONGEST_TABLE_COPY = 1024  # firmware often copies a round number of vectors, and more than it has
_SUMMED_VECTORS = 32  # the bytes of an LPC's checksum, which is renewed
_LONGEST_WAIT = 16  # instructions between a load and its use
_SHORTEST_LENGTH = 8  # smaller arguments are seeds and flags
_REASON = "the firmware reads its own image, to copy it or to checksum it, and hardening changes those bytes"
_REMAPPING = (
    "the firmware may copy its vector table; if the part then maps that copy over the table, as an STM32F0 can, "
    "an attacker can change the vectors"
)
_REMEDY = "no option avoids this; ask the firmware's maker for an image without that check, or audit this one"


@dataclass
class _Numbers:
    """What is known on the first pass."""

    registers: dict[int, int]
    memory: dict[int, int]
    difference: int | None = None  # between the two numbers that set the flags

    def copy(self) -> _Numbers:
        return _Numbers(dict(self.registers), dict(self.memory), self.difference)

    def address(self, access: Access) -> int | None:
        base = self.registers.get(access.base)
        index = 0 if access.index == NO_REGISTER else self.registers.get(access.index)
        return None if base is None or index is None else base + access.offset + (index << access.shift) & WORD

    def step(self, node: Node, instruction: Instruction) -> None:
        results = self._results(node, instruction)
        if instruction.writes & FLAGS:
            self.difference = self._compared(instruction) if instruction.name == "cmp" else results.get(instruction.d)
        is_call = instruction.flow in (Flow.CALL, Flow.INDIRECT_CALL)
        for register in bits(0xFFFF & ~(CALLEE_SAVED | 1 << SP) if is_call else instruction.writes & 0xFFFF):
            self.registers.pop(register, None)
        self.registers |= {register: number for register, number in results.items() if number is not None}

    def _compared(self, comparison: Instruction) -> int | None:
        left = self.registers.get(comparison.n)
        right = self.registers.get(comparison.m) if comparison.imm is None else comparison.imm
        return None if left is None or right is None else left - right & WORD

    def _results(self, node: Node, instruction: Instruction) -> dict[int, int | None]:
        if (access := instruction.access) is None:
            return {instruction.d: fold(instruction, node.address, self.registers.get)}
        address, results = self.address(access), dict[int, int | None]()
        for position, register in enumerate(access.registers if access.width == 4 and not access.floating else ()):
            if node.literal is not None:
                results[register] = int.from_bytes(node.literal[4 * position :][:4], "little")
            elif address is not None and not access.store:
                results[register] = self.memory.get(address + 4 * position)
            elif address is not None and register in self.registers:
                self.memory[address + 4 * position] = self.registers[register]
            elif address is not None:
                self.memory.pop(address + 4 * position, None)
        if access.writeback and access.base in self.registers:
            results[access.base] = self.registers[access.base] + access.writeback & WORD
        return results


@dataclass
class _FirstPass:
    reads: list[tuple[Node, Access]] = field(default_factory=list)  # of the vector table
    calls: dict[Node, dict[int, int]] = field(default_factory=dict)  # that are given its address, with the arguments
    variables: set[int] = field(default_factory=set)  # into which its address is stored
    distances: dict[Node, int] = field(default_factory=dict)  # for each branch, how far apart its two numbers are


def _takes(function: Function, register: int) -> bool:
    """Returns whether it uses that argument or hands it on. Liveness is not known yet."""
    users = (node for node in function.nodes if node.role in ALL_CALLS or node.reads >> register & 1)
    return any(node.before.holds_entry_value(register) for node in users)


def _first_pass(program: Program, function: Function, start: _Numbers) -> _FirstPass:
    table, found = program.vector_table, _FirstPass()
    pending, seen = [(function.nodes[0], start)], {function.nodes[0]}
    while pending:
        node, numbers = pending.pop()
        instruction = node.instruction
        access = instruction.access if instruction and node.literal is None else None
        if access and (address := numbers.address(access)) is not None:
            if not access.store and address in table:
                found.reads.append((node, access))
            elif access.store and numbers.registers.get(access.registers[0]) == table.start:
                found.variables.add(address)
        if node.role in ALL_CALLS and (callee := program.functions.get(node.known_callee or -1)):
            known = {register: numbers.registers[register] for register in _ARGUMENTS if register in numbers.registers}
            if table.start in known.values():
                found.calls[node] = {register: known[register] for register in known if _takes(callee, register)}
        is_zero_test = instruction is not None and instruction.name in ("cbz", "cbnz")
        difference = numbers.registers.get(instruction.n) if instruction and is_zero_test else numbers.difference
        if node.role is Role.BRANCH and difference is not None:
            found.distances[node] = min(difference, -difference & WORD)
        if instruction:
            numbers.step(node, instruction)
        following = [successor for successor in dict.fromkeys(node.successors) if successor not in seen]
        seen.update(following)
        pending += [(successor, numbers.copy() if len(following) > 1 else numbers) for successor in following]
    return found


class _Reading(NamedTuple):
    """A load or a call that reads on from the start of the image."""

    node: Node
    length: int | None  # in bytes or in steps, if the code shows it
    copies: bool  # what it reads is stored unchanged


def _is_constant(value: Value | None) -> bool:
    return number_of(value, Kind.CONSTANT) is not None


def _is_copied(load: Node, access: Access) -> bool:
    """Returns whether the loaded value is first used in a store whose address is not fixed, as a CRC unit's is."""
    loaded, node = sum(1 << register for register in access.registers), load.next
    for _ in range(_LONGEST_WAIT):
        if node is None or node.reads & loaded:
            break
        node = node.next
    store = node.access if node else None
    if node is None or store is None or not store.store or not set(store.registers) & set(access.registers):
        return False
    return not _is_constant(address_of(store, node.before))


def _in_register(register: int, state: State) -> Value | None:
    return state.registers[register]


def _loop_of(function: Function, node: Node, table: Range, pointer: Callable[[State], Value | None]) -> set[Node]:
    """Returns the loop in which the pointer moves on, without an outer one that sets it back."""
    moving = {other for other in function.nodes if (number_of(pointer(other.before), Kind.CONSTANT) or 0) not in table}
    if node not in moving:
        return set()
    return cycle_through(function, node, moving) or cycle_through(function, node, set(function.nodes))


def _loop_length(cycle: set[Node], distances: Mapping[Node, int]) -> int | None:
    exits = (node for node in cycle if node in distances and not cycle.issuperset(node.successors))
    return max((distances[node] for node in exits), default=None)


def _given_length(arguments: Mapping[int, int], start: int) -> int | None:
    """Returns the length that an argument gives, as a count or as an end."""
    lengths = (number - start if start <= number < start + BANK else number for number in arguments.values())
    return max((length for length in lengths if _SHORTEST_LENGTH <= length < BANK), default=None)


def _readings(
    program: Program, function: Function, numbers: _Numbers, repeats: bool, depth: int = 0
) -> Iterator[_Reading]:
    """Yields the loads and calls that read on from the start of the image.

    With `repeats`, the function runs again and again, and goes on where it stopped.
    """
    found, start = _first_pass(program, function, numbers), program.vector_table.start
    for node, access in found.reads:
        if _is_constant(address_of(access, node.before)):
            continue
        if repeats:
            yield _Reading(node, None, _is_copied(node, access))
        elif cycle := _loop_of(function, node, program.vector_table, partial(address_of, access)):
            yield _Reading(node, _loop_length(cycle, found.distances), _is_copied(node, access))
    for node, arguments in found.calls.items() if depth < _DEEPEST_CALL else ():
        pointer = next((register for register, number in arguments.items() if number == start), None)
        if pointer is None:
            continue
        cycle = _loop_of(function, node, program.vector_table, partial(_in_register, pointer))
        callee, given = program.functions[node.known_callee or -1], _Numbers({**arguments, SP: _ANY_STACK}, {})
        if inside := list(_readings(program, callee, given, repeats or bool(cycle), depth + 1)):
            inner = max(inside, key=lambda reading: reading.copies)  # a memcpy also shifts words, where unaligned
            length = _loop_length(cycle, found.distances) if cycle else _given_length(arguments, start) or inner.length
            yield _Reading(node, None if repeats else length, inner.copies)


def _fixed_accesses(function: Function, store: bool) -> set[int | None]:
    return {constant_address(n.access, n.before) for n in function.nodes if n.access and n.access.store == store}


def _names(function: Function, address: int) -> bool:
    """Returns whether the function forms the address, or one just beside it, as a loop does that steps first."""
    results = (node.after.registers[register] for node in function.nodes for register in bits(node.writes & 0x7FFF))
    return any(abs((number_of(value, Kind.CONSTANT) or 0) - address) <= 4 for value in results)


def _pointers_to_start(program: Program, naming: list[Function]) -> set[int]:
    """Returns the variables that hold the image's first address, from the beginning or once some function has run."""
    image, start = program.image, program.vector_table.start
    copies = [*program.evidence.copies, *((part.loaded, part.run_address) for part in image.segments)]
    words = list(image.occurrences(start.to_bytes(4, "little")))
    variables = {word - source.start + target for source, target in copies for word in words if word in source}
    for function in naming:
        variables |= _first_pass(program, function, _Numbers({SP: _ANY_STACK}, {})).variables
    return {address for address in variables if address < PERIPHERALS.start}


def _sets_another_table(program: Program, function: Function) -> bool:
    """Returns whether it, a caller or a callee points VTOR elsewhere."""
    callees = (program.functions[node.callee] for node in function.nodes if node.callee is not None)
    callers = (other for other in program.all_functions() if any(n.callee == function.address for n in other.nodes))
    return any(other_tables(program, other) - {None} for other in (function, *callees, *callers))


def _table_copy(program: Program) -> Range:
    """Returns the most that a copy of the vector table may read."""
    table = program.vector_table
    whole = next(span for span in program.image.loaded if table.start in span)
    return Range(table.start, table.start + max(table.size, min(_LONGEST_TABLE_COPY, (whole.end - table.start) // 2)))


def _in_the_code(program: Program) -> Iterator[tuple[Function, RefusalError]]:
    """Yields the refusals for reads that the instructions show."""
    start = program.vector_table.start
    naming = [function for function in program.all_functions() if _names(function, start)]
    variables = _pointers_to_start(program, naming)
    for function in program.all_functions() if variables else naming:
        loaded = variables & _fixed_accesses(function, store=False)
        if not loaded and function not in naming:
            continue
        numbers = _Numbers({SP: _ANY_STACK}, dict.fromkeys(variables, start))
        advances = bool(loaded & _fixed_accesses(function, store=True))
        for node, length, copies in _readings(program, function, numbers, advances):
            sets_vtor = _sets_another_table(program, function)
            if not copies and length is not None and length <= _SUMMED_VECTORS:
                continue
            is_table_copy = copies and (sets_vtor if length is None else length <= _table_copy(program).size)
            if not is_table_copy:
                yield function, RefusalError(node.address, _REASON, _REMEDY)
            elif function.referenced and not sets_vtor:
                program.notes.append(f"at {node.address:#010x}, {_REMAPPING}")


def _in_the_boot_test(program: Program) -> Iterator[tuple[Function, RefusalError]]:
    """Yields the refusals for long stretches of code that the boot test saw read. Short ones can stay."""
    functions = [function for function in program.moved_functions() if function.certain]
    code = without(merged(span for function in functions for span in function.code), [_table_copy(program)])
    long_stretch = min(_LONGEST_TABLE_COPY, sum(span.size for span in code) // 2)
    for site, spans in sorted(program.evidence.reads.items()):
        if sum(span.size for span in common(spans, code)) > long_stretch:
            owners = (f for f in program.all_functions() if f.referenced and any(site in span for span in f.code))
            if owner := next(owners, None):
                yield owner, RefusalError(site, _REASON, _REMEDY)


def reads_of_own_image(program: Program) -> dict[Function, list[RefusalError]]:
    """Returns the refusals by function.

    An image at address 0 cannot be told from a null pointer, so only the boot test shows its reads.
    """
    found: dict[Function, list[RefusalError]] = {}
    shown_by_code = _in_the_code(program) if program.vector_table.start else ()
    for function, refusal in (*shown_by_code, *_in_the_boot_test(program)):
        found.setdefault(function, []).append(refusal)
    return found
