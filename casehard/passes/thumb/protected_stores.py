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
from casehard.rewriter.values import Kind, number_of

_NAMED_ONLY = (system.CCR, system.SHCSR, system.FPCCR)
_CLOSED = (system.VTOR, *range(system.MPU_CTRL, system.MPU_RASR + 4, 4))


def _constants(node: Node, count: int) -> list[int | None]:
    return [number_of(value, Kind.CONSTANT) for value in node.before.registers[:count]]


def set_vector_table(program: Program, function: Function, node: Node, access: Access, core: Core) -> None:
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
    """Handlers in another table would pass the dispatcher by."""
    for node, access in accesses_of_vtor(function):
        if access.store:
            set_vector_table(program, function, node, access, core)


def _stores_through_pointer(function: Function) -> bool:
    accesses = (node.instruction.access for node in function.nodes if node.instruction)
    return any(access and access.store and access.base != SP for access in accesses)


def _passed_register(program: Program, node: Node) -> int | None:
    callee = None if node.callee is None else program.functions[node.callee]
    for position, number in enumerate(_constants(node, 2) if callee else ()):
        if callee and number in (*_NAMED_ONLY, *_CLOSED) and callee.nodes[0].live_in >> position & 1:
            return number if _stores_through_pointer(callee) else None
    return None


def check_indirect(program: Program, function: Function, memory: MemoryMap, writable: Sequence[Range]) -> None:
    """Signs of a protected store whose address the storing function does not know."""
    refuse_unlocking_flash(program, function, memory, writable)
    for node in function.nodes:
        register = _passed_register(program, node)
        if register is not None and not any(register in span for span in writable):
            reason = f"the address of the system register {register:#010x} is passed to a function"
            if register in _NAMED_ONLY:
                raise RefusalError(node.address, reason, "leave out the pass store-hardening", OPEN_STORES)
            program.notes.append(f"at {node.address:#010x}, {reason}; a store to it is a violation")
