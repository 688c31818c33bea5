"""Turns a jump through an old table into one through a new table, on the same index."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice, takewhile

from casehard.isa.riscv.registers import TEMPORARIES, ZERO
from casehard.rewriter.graphs import single_path_back
from casehard.rewriter.program import Function, Node, Role
from casehard.rewriter.riscv.fetch import CONSTANT

_LONGEST_RUN = 24
_FREE_IF_DEAD = TEMPORARIES | 0x3FC00  # and the argument registers
_ONLY_COMPUTE = ("add", "addi", "addiw", "lui", CONSTANT, "sh2add", "sh3add", "lw", "lwu", "ld")


def _convert(jump: Node, run: list[Node]) -> bool:
    """Makes the jump a switch on its index, and returns whether that was possible.

    `run` always comes just before it, nearest first. The old lookup there is dropped, as far as nothing else needs its
    results. The index must then survive to the jump.
    """
    table = jump.table
    position = next((n for n, node in enumerate(run) if table and node.address == table.indexed_at[0]), None)
    if table is None or position is None or not (summed := run[position].instruction) or summed.name.endswith(".uw"):
        return False
    live, chain, dropped = jump.live_out, jump.reads, []
    for number, node in enumerate(run):
        instruction = node.instruction
        if number == position + 1:
            live |= 1 << table.index
        is_lookup = instruction is not None and instruction.name in _ONLY_COMPUTE and node.writes & chain
        chain = chain & ~node.writes | (node.reads if is_lookup else 0)
        if is_lookup and instruction and not node.writes & live and not (instruction.access and number > position):
            dropped.append(node)
        elif number <= position and node.writes >> table.index & 1:
            return False
        else:
            live = live & ~node.writes | node.reads
    if (~(jump.live_out | 1 << table.index) & _FREE_IF_DEAD).bit_count() < 2:
        return False
    for node in dropped:
        node.instruction, node.reads, node.writes = None, 0, 0
    jump.role, jump.register, jump.reads = Role.SWITCH, table.index, 1 << table.index & ~(1 << ZERO)
    return True


def make_switches(functions: Iterable[Function]) -> bool:
    """Converts the jumps through tables, and returns whether any changed.

    The others search for their old target.
    """
    changed = False
    for function in functions:
        jumps = [node for node in function.with_role(Role.COMPUTED) if node.table]
        predecessors = function.predecessors() if jumps else {}
        for jump in jumps:
            before = islice(single_path_back(jump, predecessors), _LONGEST_RUN)
            changed |= _convert(jump, list(takewhile(lambda node: node.role is Role.PLAIN, before)))
    return changed
