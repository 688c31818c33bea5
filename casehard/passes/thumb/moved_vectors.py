"""A vector table in RAM. The core keeps the verified one, and the firmware's VTOR is only a word in memory.

Each handler first looks its exception up in the firmware's table. If the entry has been changed, it calls that
through the label check instead of running itself.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from casehard.isa.instruction import Access
from casehard.isa.thumb.core import Core
from casehard.isa.thumb.registers import LOW, NAMES
from casehard.model.errors import RefusalError, only_cfi_possible
from casehard.model.ranges import Range
from casehard.planning.thumb.vectors import is_own_table
from casehard.rewriter.program import Function, Patch, Program, Scratch
from casehard.rewriter.thumb.vector_tables import accesses_of_vtor, other_tables


def _access(access: Access, word: int, core: Core, scratch: Scratch) -> str:
    (where, *spare), register = scratch.names, NAMES[access.registers[0]]
    value = spare[0] if spare else register
    lines = [core.load_constant(where, word), f"{'str' if access.store else 'ldr'} {value}, [{where}]"]
    if not spare:
        return "\n".join(lines)
    return "\n".join([f"mov {value}, {register}", *lines] if access.store else [*lines, f"mov {register}, {value}"])


def redirect_vtor(program: Program, function: Function, ram: Sequence[Range], word: int, core: Core) -> None:
    """Makes each access to VTOR one to the `word` in memory that stands for it.

    str r0, [r1]      →    ldr r2, =WORD
                           str r0, [r2]
    """
    tables = other_tables(program, function)
    for node, access in accesses_of_vtor(function):
        if access.size != 4 or access.floating or access.writeback or access.exclusive:
            raise only_cfi_possible(node.address, "VTOR is not accessed as one word")
        if access.store and not all(is_own_table(program, ram, table) for table in tables):
            remedy = "harden each image by itself, and leave out the function that starts the other"
            raise RefusalError(node.address, "the firmware may move the vector table to another image", remedy)
        scratch = 2 if core.is_armv6m and access.registers[0] not in LOW else 1
        node.replace(Patch(partial(_access, access, word, core), scratch))


def look_up(handler: Function, table: int, word: int, leave: str) -> None:
    """Starts the handler by comparing its vector in the firmware's table with that in the verified `table`.

    If they differ, it calls the firmware's through the label check, and leaves.
    """
    lines = ["push {r0, r1}", "mrs r1, ipsr", "lsls r1, r1, #2", f"ldr r0, ={word}", "ldr r0, [r0]", "ldr r0, [r0, r1]"]
    lines += ["mov ip, r0", f"ldr r0, ={table}", "ldr r0, [r0, r1]", "cmp r0, ip", "pop {r0, r1}"]
    handler.preamble += [*lines, "beq as_linked", "bl check_ip", leave, "as_linked:"]
