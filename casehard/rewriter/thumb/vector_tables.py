"""Finds the vector tables that firmware points VTOR to."""

from __future__ import annotations

from collections.abc import Iterator

from casehard.isa.instruction import Access
from casehard.isa.thumb.system import RESET, VTOR
from casehard.model.memory import BANK
from casehard.model.ranges import align_down
from casehard.rewriter.program import EXITS, Function, Node, Program
from casehard.rewriter.thumb.dead_code import never_runs
from casehard.rewriter.thumb.transfer import constant_address
from casehard.rewriter.values import Kind, number_of

_LARGEST_FLASH = 64 << 20


def accesses_of_vtor(function: Function) -> Iterator[tuple[Node, Access]]:
    for node in function.nodes:
        access = node.access
        start = constant_address(access, node.before) if access else None
        if access and start is not None and start <= VTOR < start + access.size:
            yield node, access


def tables_set(program: Program, function: Function, node: Node, access: Access) -> set[int | None]:
    """Returns the tables that a store to VTOR may set. None stands for an unknown one.

    That is the value stored or, failing that, what each caller passes: a table, or a base and an offset.
    """
    if access.size != 4 or access.floating:
        return {None}
    if never_runs(function, node):
        return set()
    stored, live = node.before.registers[access.registers[0]], function.nodes[0].live_in
    if stored and (stored.kind is Kind.CONSTANT or (stored.kind is Kind.NEAR and not live & 1)):
        return {stored.number}
    if function.address == program.vectors[RESET] and program.evidence.vector_tables:
        return set(program.evidence.vector_tables)  # it runs once, and the boot test has seen that
    calls = (
        call for caller in program.all_functions() for call in caller.nodes if call.known_callee == function.address
    )
    given = ([number_of(value, Kind.CONSTANT) for value in call.before.registers[:2]] for call in calls)
    takes_base, takes_offset = live & 1, live & 2
    sums = {base + (offset or 0) if takes_offset and base is not None else base for base, offset in given}
    return sums if takes_base and sums else {None}


def _all_tables_set(program: Program, function: Function) -> set[int | None]:
    stores = ((node, access) for node, access in accesses_of_vtor(function) if access.store)
    return {table for store in stores for table in tables_set(program, function, *store)}


def _is_declared_ram(program: Program, table: int | None) -> bool:
    """Returns whether the table lies in declared RAM, which on a Cortex-M7 may be at address 0."""
    return table is not None and any(table in span for span in program.exempt.ram)


def stand_ins(program: Program, function: Function) -> set[int | None]:
    """Returns the values in whose place the function may write the image's own table to VTOR.

    One is that table where flash shows at address 0. And a stock `SystemInit` writes the base of flash, even in an
    application behind a bootloader, which then corrects that before it enables an interrupt.
    """
    start = program.vector_table.start
    base = align_down(start, BANK)
    values = {table for table in _all_tables_set(program, function) if not _is_declared_ram(program, table)}
    same, passing = values & {start - base}, values & {0, base}
    if passing - same and any(function.with_role(*EXITS)):
        later = {table for other in program.all_functions() for table in _all_tables_set(program, other)}
        if any(table in (start, start - base) or _is_in_ram(program, table) for table in later):
            same |= passing
    return same - {start}


def other_tables(program: Program, function: Function) -> set[int | None]:
    """Returns the tables that the function may set, beside the one that the image starts with."""
    others = _all_tables_set(program, function) - {program.vector_table.start}
    return others and others - stand_ins(program, function)


def _is_in_ram(program: Program, table: int | None) -> bool:
    """Returns whether the table lies in declared RAM, or far from the image's own flash."""
    is_far = table is not None and table != 0 and abs(table - program.vector_table.start) >= _LARGEST_FLASH
    return is_far or _is_declared_ram(program, table)


def has_table_in_ram(program: Program) -> bool:
    tables = (table for f in program.all_functions() if f.referenced for table in other_tables(program, f))
    return any(_is_in_ram(program, table) for table in tables)
