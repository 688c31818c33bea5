"""Checks a Cortex-M's vector table, and finds out whether the firmware moves it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from casehard.isa.thumb import system
from casehard.isa.thumb.assembler import TRAP
from casehard.isa.thumb.interrupts import enables_for, interrupts_in, slots_behind, stray_interrupts
from casehard.isa.thumb.registers import MSP, PSP
from casehard.isa.thumb.system import HARD_FAULT, SYSTEM_VECTORS
from casehard.model.errors import ONLY_CHECK_CALLS, RefusalError
from casehard.model.memory import MemoryMap
from casehard.model.ranges import Range, covered
from casehard.model.settings import ONLY_CFI
from casehard.planning.thumb.stores import fixed_stores, likely_address
from casehard.rewriter.program import Function, Program, Role
from casehard.rewriter.thumb.transfer import balanced
from casehard.rewriter.thumb.vector_tables import other_tables


def require_system_vectors(program: Program) -> None:
    """Refuses a vector table that is too short, or has no HardFault handler."""
    table = program.vector_table
    if table.size < 4 * SYSTEM_VECTORS or HARD_FAULT not in program.vectors:
        reason = "the vector table lacks a HardFault handler, or some of the sixteen entries that every core has"
        raise RefusalError(table.start, reason, "check that the file is the whole image, and --base")


def moves_vectors(program: Program, ram: Sequence[Range]) -> bool:
    """Returns whether code that runs sets a table in RAM, or a second one in the image."""
    tables = (table for f in program.moved_functions() if f.referenced for table in other_tables(program, f))
    return any(is_own_table(program, ram, table) for table in tables)


def is_own_table(program: Program, ram: Sequence[Range], table: int | None) -> bool:
    """Returns whether a vector table lies in RAM or in this image, and so belongs to no other image."""
    return table is not None and any(table in span for span in (*ram, *program.image.loaded))


def _needs_the_frame(function: Function) -> bool:
    """Returns whether the function switches tasks, or reads a stack pointer while lr is still EXC_RETURN.

    A call would upset both.
    """
    reads = (
        node for node in function.nodes if node.instruction and node.instruction.name == "mrs" and balanced(node.before)
    )
    reads_sp = any(node.instruction and node.instruction.operands.get("k") in (MSP, PSP) for node in reads)
    return reads_sp or any(function.with_role(Role.RESUME))


def _enabled_exceptions(program: Program) -> Iterator[int]:
    """Yields, for each store that enables interrupts, the least number that its highest exception can have."""
    for function in program.referenced_functions():
        for node, _, access in function.stores():
            register = likely_address(node, access)
            if register is not None and register in system.INTERRUPT_ENABLES:
                mask = node.before.constant(access.registers[0]) or 1
                yield system.SYSTEM_VECTORS + 8 * (register - system.INTERRUPT_ENABLES.start) + mask.bit_length() - 1


def open_enables(program: Program, memory: MemoryMap, free_flash: Sequence[Range]) -> Range:
    """Returns the words of NVIC_ISER that the firmware may write. The linker fills `free_flash` behind the table.

    They are those that the vector table reaches, and those that the firmware is seen to write. Every core has the first
    word, so that is open too unless it would make a vector of something behind the table that cannot be cleared.
    """
    table, first = program.vector_table, enables_for(1)
    named = (span.end for function in program.all_functions() for _, _, span in fixed_stores(function))
    counts = [8 * (end - first.start) for end in named if end - 1 in system.INTERRUPT_ENABLES]
    needed = enables_for(max([interrupts_in(table), *counts]))
    if needed.size:
        return needed

    def once_cleared(address: int) -> int | None:
        halves = (
            TRAP if covered(Range(at, at + 2), free_flash) else program.image.read(at, 2)
            for at in (address, address + 2)
        )
        return int.from_bytes(word, "little") if len(word := b"".join(halves)) == 4 else None

    # An indexed store shows nothing: drivers reach all of the NVIC's registers from the address of this one.
    return needed if stray_interrupts(once_cleared, table, slots_behind(table, first), memory) else first


def filled_vectors(program: Program) -> dict[int, int]:
    """Returns the HardFault handler for each empty vector, as firmware that moves its table may install any handler.

    Refuses handlers that cannot be reached through a look-up in that table.
    """
    table = program.vector_table
    if any(number >= table.size // 4 for number in _enabled_exceptions(program)):
        reason = "the firmware enables interrupts, and only its table in RAM has vectors for them"
        raise RefusalError(table.end, reason, ONLY_CHECK_CALLS, ONLY_CFI)
    for function in program.functions.values():
        if (
            function.address_taken
            and function.referenced
            and function.address not in program.handlers
            and _needs_the_frame(function)
        ):
            reason = "this handler may be installed in the table in RAM, and it works on its exception's frame"
            raise RefusalError(function.address, reason, ONLY_CHECK_CALLS, ONLY_CFI)
    unused = (*system.RESERVED_VECTORS, system.SECURE_FAULT)
    numbers = (number for number in range(system.RESET + 1, table.size // 4) if number not in unused)
    empty = (number for number in numbers if not program.image.number(table.start + 4 * number))
    return dict.fromkeys(empty, program.vectors[HARD_FAULT])
