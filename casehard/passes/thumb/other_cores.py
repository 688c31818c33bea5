"""Firmware for a part with several cores. The protections serve the one core that starts from the vector table."""

from __future__ import annotations

from casehard.isa.thumb.system import RESET
from casehard.model.errors import RefusalError
from casehard.model.part import Part
from casehard.model.settings import ONLY_CFI
from casehard.rewriter.program import Function, Patch, Program
from casehard.rewriter.thumb.transfer import address_of
from casehard.rewriter.thumb.vector_tables import accesses_of_vtor, tables_set
from casehard.rewriter.values import Kind, number_of


def _is_start_up(program: Program, function: Function) -> bool:
    """Whether only the reset vector, or a debugger that starts at the file's entry, leads to the function."""
    starts = {program.vectors[RESET], program.image.entry & ~1}
    callers = (other for other in program.all_functions() if any(n.callee == function.address for n in other.nodes))
    is_direct = function.address in starts or not function.address_taken
    return is_direct and all(caller.address in starts or not caller.referenced for caller in callers)


def drop_parking(program: Program, part: Part) -> None:
    """Start-up code may send every core but the first back to the boot ROM, in case a debugger has started it.

    The ROM itself starts only the first, so that path never runs after a reset.
    """
    for function in program.functions.values() if part.other_cores else ():
        for node, access in list(accesses_of_vtor(function)):
            tables = tables_set(program, function, node, access) if access.store else set()
            in_rom = all(table is not None and any(table in span for span in part.rom) for table in tables)
            if tables and in_rom and _is_start_up(program, function):
                function.end_at(node, Patch("b violation_store"))
                program.notes.append(
                    f"at {node.address:#010x}, start-up code sends another core back to the boot ROM; "
                    "only a debugger can make a core get there, and that is now a violation"
                )


def refuse_starting(program: Program, part: Part) -> None:
    """Both cores would share one shadow stack, and one set of the dispatcher's records."""
    for function in (function for function in program.all_functions() if function.referenced and part.core_start):
        for node, _, access in function.stores():
            address = number_of(address_of(access, node.before), Kind.CONSTANT)
            if address is not None and any(address in span for span in part.core_start):
                reason = f"the firmware writes {address:#010x}, through which it starts another core of {part.name}"
                remedy = "the shadow stack and the stack's guard serve one core, so keep only the pass cfi"
                raise RefusalError(node.address, reason, remedy, ONLY_CFI)
