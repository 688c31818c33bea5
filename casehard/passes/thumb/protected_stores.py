"""Stores that the firmware means to make to protected memory: most are refused, and VTOR may keep its value."""

from __future__ import annotations

from collections.abc import Sequence

from casehard.isa.instruction import Access
from casehard.isa.thumb import system
from casehard.isa.thumb.core import Core
from casehard.isa.thumb.registers import NAMES, SP
from casehard.model.errors import RefusalError
from casehard.model.memory import MemoryMap
from casehard.model.ranges import Range
from casehard.model.settings import OPEN_STORES
from casehard.planning.thumb.stores import refuse_unlocking_flash
from casehard.rewriter.program import Function, Node, Patch, Program, Scratch
from casehard.rewriter.thumb.vector_tables import accesses_of_vtor, stand_ins, tables_set

_NAMED_ONLY = (system.CCR, system.SHCSR, system.FPCCR)
_CLOSED = (system.VTOR, *range(system.MPU_CTRL, system.MPU_RASR + 4, 4))


def set_vector_table(program: Program, function: Function, node: Node, access: Access, core: Core) -> None:
    """Replaces a store to VTOR with one that can only write the image's own table.

    str r0, [r1]      →    ldr r3, =TABLE
                           cmp r0, r3
                           bne violation_store
                           ldr r2, =VTOR
                           str r3, [r2]
    """
    table, source = program.vector_table.start, access.registers[0]
    others = tables_set(program, function, node, access) - {table}
    if others - stand_ins(program, function):
        reason = "the firmware may move the vector table, to RAM or to another image"
        raise RefusalError(node.address, reason, "for a table in RAM, name that RAM and keep the pass shadow-stack")

    def listing(scratch: Scratch) -> str:
        where, value = scratch.names
        lines = [core.load_constant(value, table)]
        if not others:
            lines += [f"cmp {NAMES[source]}, {value}", "bne violation_store"]
        lines += [core.load_constant(where, system.VTOR), f"str {value}, [{where}]"]
        return "\n".join(lines + core.add_constant(NAMES[access.base], NAMES[access.base], access.writeback))

    node.replace(Patch(listing, scratch=2, sets_flags=True))


def keep_vector_table(program: Program, function: Function, core: Core) -> None:
    """Does so for each store to VTOR, since handlers in another table would bypass the dispatcher."""
    for node, access in accesses_of_vtor(function):
        if access.store:
            set_vector_table(program, function, node, access, core)


def _passed_register(program: Program, node: Node) -> int | None:
    """Returns a protected system register whose address the call passes to a function that stores through pointers."""
    callee = None if node.callee is None else program.functions[node.callee]
    for argument in (0, 1) if callee else ():
        address = node.before.constant(argument)
        if callee and address in (*_NAMED_ONLY, *_CLOSED) and callee.nodes[0].live_in >> argument & 1:
            return address if any(access.base != SP for _, _, access in callee.stores()) else None
    return None


def check_indirect(program: Program, function: Function, memory: MemoryMap, writable: Sequence[Range]) -> None:
    """Refuses or notes the signs of a protected store whose address the storing function does not know."""
    refuse_unlocking_flash(program, function, memory, writable)
    for node in function.nodes:
        register = _passed_register(program, node)
        if register is not None and not any(register in span for span in writable):
            reason = f"the address of the system register {register:#010x} is passed to a function"
            if register in _NAMED_ONLY:
                raise RefusalError(node.address, reason, "leave out the pass store-hardening", OPEN_STORES)
            program.notes.append(f"at {node.address:#010x}, {reason}; a store to it is a violation")
