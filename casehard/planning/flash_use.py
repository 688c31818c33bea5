"""Finds the addresses that the firmware uses in flash outside its own image: a neighbour, or pages of settings."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain

from casehard.isa.instruction import NO_REGISTER, Instruction, bits
from casehard.isa.thumb.system import VTOR
from casehard.model.memory import BANK
from casehard.model.ranges import Range
from casehard.rewriter.program import POINTER_CALLS, Node, Program, Role
from casehard.rewriter.values import Kind, number_of

PAGE = 1024  # memories and flash pages start and end at multiples of this
_KEEPS_POINTER = frozenset({"mov", "add", "addw", "addi", "sub", "subw", "orr", "ori"})
_MOST_STEPS, _PADDING = 400, 32


def _offset_of_use(node: Node, register: int) -> int | None:
    """Returns the offset that the node adds, if it takes the register for an address of data, code or vectors."""
    access = node.instruction.access if node.instruction and node.literal is None else None
    if access is None:
        return 0 if node.role in POINTER_CALLS and node.register == register else None
    base = number_of(node.before.registers[access.base], Kind.CONSTANT)
    if access.store and base is not None and base + access.offset == VTOR:
        return 0 if register in access.registers else None
    return access.offset if access.base == register and access.index == NO_REGISTER else None


def source_registers(program: Program, instruction: Instruction) -> set[int]:
    """Returns the registers that the instruction computes with. RISC-V's x0 reads as zero, and does not count."""
    first = 0 if program.code_bit else 1
    return {number for number in (instruction.n, instruction.m) if number >= first and instruction.reads >> number & 1}


def _holders_after(program: Program, node: Node, held: int) -> list[int]:
    """Returns the registers that hold the pointer after the node.

    One that gets a new constant is followed on its own.
    """
    found, holders = node.instruction, [] if node.writes >> held & 1 else [held]
    moves_pointer = found and found.name in _KEEPS_POINTER and source_registers(program, found) == {held}
    if found and moves_pointer and found.d >= 0 and not node.after.constant(found.d):
        holders.append(found.d)
    return holders


def _offsets_used(program: Program, source: Node, register: int) -> Iterator[int]:
    """Follows the number that `source` loads through moves, additions of constants, and calls."""
    pending = [(node, register) for node in source.successors]
    seen = set(pending)
    while pending and len(seen) < _MOST_STEPS:
        node, held = pending.pop()
        if (offset := _offset_of_use(node, held)) is not None:
            yield offset
        following = [(step, holder) for holder in _holders_after(program, node, held) for step in node.successors]
        if node.callee is not None and program.convention.arguments >> held & 1:
            following = [(program.functions[node.callee].nodes[0], held)]
        pending += [step for step in following if step not in seen]
        seen.update(following)


def _loaded_constants(program: Program, area: Range) -> Iterator[tuple[Node, int, int]]:
    """Yields each instruction that puts a number from the area into a register, with the register and the number."""
    for node in chain.from_iterable(function.nodes for function in program.all_functions() if function.referenced):
        for register in bits(node.writes) if node.role is Role.PLAIN else ():
            registers = node.after.registers
            number = number_of(registers[register], Kind.CONSTANT) if register < len(registers) else None
            if number is not None and number in area:
                yield node, register, number


def used_addresses(program: Program, area: Range) -> dict[int, str]:
    """Returns the addresses in the area that the firmware uses, each with what shows that.

    In flash at address 0 an address looks like any integer, so there it counts only if code accesses it or jumps to it.
    """
    found: dict[int, str] = {}
    if area.start >= BANK:
        pages = (address for address in program.used_by_code if address in area and address % PAGE == 0)
        found = dict.fromkeys(pages, "the firmware's code names that page")
    for node, register, number in _loaded_constants(program, area):
        # Start-up code has the image's end in hand where it has no variables to copy.
        if number >= area.start + _PADDING or number % PAGE == 0:
            used = (number + offset for offset in _offsets_used(program, node, register))
            found |= {at: f"the code at {node.address:#010x} uses {at:#010x}" for at in used if at in area}
    evidence = program.evidence
    seen: Sequence[int] = [
        *(span.start for span in evidence.flash_written if area.start >= BANK),
        *(span.start for spans in evidence.reads.values() for span in spans),
        *(target for targets in evidence.targets.values() for target in targets),
        *evidence.vector_tables,
    ]
    return {at: f"the boot test saw the firmware use {at:#010x}" for at in seen if at in area} | found
