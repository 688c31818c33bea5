"""Stores that the firmware means to make to protected memory: most are refused, and VTOR may keep its value."""

from __future__ import annotations

from casehard.isa.instruction import Access
from casehard.isa.thumb import system
from casehard.isa.thumb.core import Core
from casehard.isa.thumb.registers import NAMES, SP
from casehard.model.errors import RefusalError
from casehard.model.memory import MemoryMap
from casehard.model.ranges import Range
from casehard.rewriter.program import Function, Node, Patch, Program, Scratch
from casehard.rewriter.values import Kind, number_of

_NULL_REACH = 0x1_0000  # compilers leave stores through null pointers on paths that never run
_FLASH_KEY = 0x4567_0123  # unlocks the flash controller of the STM32 and its relatives
_NAMED_ONLY = (system.CCR, system.SHCSR, system.FPCCR)
_CLOSED = (system.VTOR, *range(system.MPU_CTRL, system.MPU_RASR + 4, 4))
_NO_PASS = "leave out the pass store-hardening"


def _constants(node: Node, count: int) -> list[int | None]:
    return [number_of(value, Kind.CONSTANT) for value in node.before.registers[:count]]


def _is_given_table(program: Program, function: Function) -> bool:
    """Whether every caller passes the table's address, or a base and an offset that add up to it."""
    calls = [
        node for caller in program.all_functions() for node in caller.nodes if node.known_callee == function.address
    ]
    given = [_constants(call, 2) for call in calls]
    return bool(calls) and all(
        base is not None and base + (offset or 0) == program.vector_table.start for base, offset in given
    )


def set_vector_table(program: Program, function: Function, node: Node, access: Access, core: Core) -> None:
    table, source = program.vector_table.start, access.registers[0]
    known = number_of(node.before.registers[source], Kind.CONSTANT) if access.size == 4 and not access.floating else -1
    if known != table and not (known is None and _is_given_table(program, function)):
        reason = "the firmware may move the vector table, to RAM or to another image"
        raise RefusalError(node.address, reason, f"keep the table at {table:#010x}")

    def listing(scratch: Scratch) -> str:
        where, value = scratch.names
        lines = [core.load_constant(value, table), f"cmp {NAMES[source]}, {value}", "bne violation_store"]
        lines += [core.load_constant(where, system.VTOR), f"str {value}, [{where}]"]
        return "\n".join(lines + core.add_constant(NAMES[access.base], NAMES[access.base], access.writeback))

    node.replace(Patch(listing, scratch=2, sets_flags=True))


def _stores_through_pointer(function: Function) -> bool:
    accesses = (node.instruction.access for node in function.nodes if node.instruction)
    return any(access and access.store and access.base != SP for access in accesses)


def _passed_register(program: Program, node: Node) -> int | None:
    callee = None if node.callee is None else program.functions[node.callee]
    for position, number in enumerate(_constants(node, 2) if callee else ()):
        if callee and number in (*_NAMED_ONLY, *_CLOSED) and callee.nodes[0].live_in >> position & 1:
            return number if _stores_through_pointer(callee) else None
    return None


def check_indirect(program: Program, function: Function, writable: list[Range]) -> None:
    """Signs of a protected store whose address the storing function does not know."""
    has_key = _FLASH_KEY in program.used_by_code
    for node in function.nodes:
        if has_key and any(number_of(value, Kind.CONSTANT) == _FLASH_KEY for value in node.after.registers):
            raise RefusalError(node.address, "the firmware unlocks its flash, to program it", _NO_PASS)
        register = _passed_register(program, node)
        if register is not None and not any(register in span for span in writable):
            reason = f"the address of the system register {register:#010x} is passed to a function"
            if register in _NAMED_ONLY:
                raise RefusalError(node.address, reason, f"write the register directly, or {_NO_PASS}")
            program.notes.append(f"at {node.address:#010x}, {reason}; a store to it is a violation")


def refuse_fixed(node: Node, span: Range, program: Program, memory: MemoryMap) -> None:
    """A store to a fixed address that will not be writable would always end in a violation."""
    where = f"{span.start:#010x}"
    if span.overlaps(system.MPU_SETTINGS):
        reason, remedy = "the firmware sets up the MPU itself", "harden it with --isolation checks"
    elif span.start in system.PRIVATE_BUS:
        reason, remedy = (
            f"the firmware writes the protected system register {where}",
            "leave out that write, or the pass store-hardening",
        )
    elif span.start < _NULL_REACH or span.start >= 0xFFFF_0000:
        return
    elif any(span.overlaps(flash) for flash in (*program.image.loaded, *memory.flash)):
        reason, remedy = f"the firmware programs its own flash at {where}", "leave out the pass store-hardening"
    elif any(span.overlaps(ram) for ram in memory.ram):
        reason, remedy = (
            f"the firmware writes {where}, where the shadow stack or the guard lies",
            "name free RAM with --spare-ram, or change --stack",
        )
    else:
        reason, remedy = f"the firmware writes {where}, which is not known to be RAM", "list that memory with --ram"
    raise RefusalError(node.address, reason, remedy)
