"""Drops code that cannot run on this Cortex-M, before anything is planned for it."""

from __future__ import annotations

from casehard.image.arm_attributes import is_baseline
from casehard.isa.thumb.core import exists_in_armv6m
from casehard.isa.thumb.system import RESET
from casehard.model.errors import RefusalError
from casehard.model.options import Options
from casehard.model.part import Part
from casehard.model.settings import Setting
from casehard.rewriter.program import Function, Patch, Program
from casehard.rewriter.thumb.vector_tables import accesses_of_vtor, tables_set


def _is_start_up(program: Program, function: Function) -> bool:
    """Returns whether only the reset vector, or a debugger that starts at the file's entry, leads to the function."""
    starts = {program.vectors[RESET], program.image.entry & ~1}
    callers = (other for other in program.all_functions() if any(n.callee == function.address for n in other.nodes))
    is_direct = function.address in starts or not function.address_taken
    return is_direct and all(caller.address in starts or not caller.referenced for caller in callers)


def _drop_parking(program: Program, part: Part) -> None:
    """Drops the path on which start-up code sends every core but the first back to the boot ROM.

    Only a debugger can start a core there. The ROM itself starts only the first.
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


def _require_armv6m(program: Program) -> None:
    """Disables each function with an instruction that ARMv6-M lacks, or refuses it if it is in use."""
    attributes = program.image.section(".ARM.attributes")
    baseline = attributes is not None and is_baseline(attributes.data)
    for function in program.moved_functions():
        for node in function.nodes:
            if node.instruction is None or exists_in_armv6m(node.instruction, baseline):
                continue
            reason = f"ARMv6-M has no instruction {node.instruction.code.hex(' ')} ({node.instruction.name})"
            refusal = RefusalError(
                node.address, reason, "name the part's architecture with --arch", Setting("target.arch", "armv7m", True)
            )
            if not function.certain:  # data that looked like code
                function.disable(Patch("b violation_call"))
            elif not program.disable_if_unused(function, refusal):
                raise refusal
            break


def drop_dead_code(program: Program, options: Options, arch: str) -> None:
    if arch == "armv6m":
        _require_armv6m(program)
    if options.facts and options.passes:
        _drop_parking(program, options.facts)
