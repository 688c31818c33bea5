"""Gives each transfer whose target is known only at run time a way to its target's mask.

jalr a5      →    mv  t1, a5
                  jal call_entry

jr a5        →    li     a5, ROWS             a table jump; each row has an address and a mask
                  remu   a4, index, a5
                  slli   a4, a4, 3
                  auipc  a5, 0
                  add    a5, a5, a4
                  ecr.lw emb, 24(a5)
                  lw     a5, 20(a5)
                  jr     a5
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from itertools import count

from casehard.isa.riscv import ecr
from casehard.isa.riscv.items import Item, Slots, parse
from casehard.isa.riscv.registers import NAMES, RA, ZERO
from casehard.model.errors import RefusalError
from casehard.model.ranges import Range
from casehard.passes.long_jumps import no_long_jump
from casehard.passes.masking.items import Source, rows_with_masks
from casehard.passes.riscv import cfi
from casehard.rewriter.frames import Frames
from casehard.rewriter.graphs import reachable
from casehard.rewriter.program import Function, Node, Patch, Role, StackChange
from casehard.rewriter.riscv.patches import dead_registers
from casehard.rewriter.riscv.transfer import new_sp
from casehard.rewriter.values import Kind

CALL_ENTRY, RESUME = "call_entry", "resume"
_ROWS = 20  # from the auipc of a table jump to its first row


def table_jump(node: Node, label_of: Callable[[Node], Hashable]) -> list[Item]:
    """The code and the table that stand for a switch's jump."""
    shift, index = node.table.indexed_at[1] if node.table else 0, NAMES[node.register]
    base, offset = (NAMES[number] for number in dead_registers(node.live_out | 1 << node.register)[:2])
    lines = [f"srli {offset}, {index}, {shift}"] if shift else []
    lines += [f"li {base}, {len(node.targets)}", f"remu {offset}, {offset if shift else index}, {base}"]
    lines += [f"slli {offset}, {offset}, 3", f"auipc {base}, 0", f"add {base}, {base}, {offset}"]
    lines += [f"ecr.lw emb, {_ROWS + 4}({base})", f"lw {base}, {_ROWS}({base})", f"jr {base}"]
    return [*parse("\n".join(lines), ecr.CORE), Slots(tuple(map(label_of, node.targets)))]


def with_rows(items: list[Item]) -> list[Source]:
    """The items, with a row of address and mask in place of each slot of a table, which has no room for a mask."""
    return [part for item in items for part in (rows_with_masks(item.targets) if isinstance(item, Slots) else [item])]


def _before_long_jumps(function: Function) -> set[Node]:
    """The nodes that lead to a `longjmp`'s jump, back to the one that restores sp."""

    def earlier(node: Node) -> list[Node]:
        is_limit = node.stack_change is StackChange.SWITCH and node.role is not Role.LONG_JUMP
        return [] if is_limit else predecessors[node]

    jumps = list(function.with_role(Role.LONG_JUMP))
    predecessors = function.predecessors() if jumps else {}
    return reachable(jumps, earlier)


@dataclass
class Transfers:
    """The pass that redirects indirect calls and `longjmp`."""

    frames: Frames
    stack: Range
    setjmp: frozenset[int]
    by_pointer: bool  # any indirect call may be one of setjmp
    _sites: Iterator[int] = field(default_factory=count)

    def _require_one_stack(self, function: Function) -> None:
        """Refuses a switch to another stack, as only the main one has a shadow."""
        excused = _before_long_jumps(function) if self.setjmp else set()
        for node in function.nodes:
            if node.stack_change is StackChange.SWITCH and node not in excused:
                value = new_sp(self.frames, node)
                top = value.number if value and value.kind in (Kind.CONSTANT, Kind.NEAR) else None
                if top is None or not self.stack.start < top <= self.stack.end:
                    reason = "the firmware switches to another stack, or makes a longjmp that no setjmp function serves"
                    raise RefusalError(node.address, reason, "choose the other passes")

    def redirect(self, function: Function) -> int:
        """Patches a function's indirect calls and its `longjmp`. Returns the number of indirect calls."""
        self._require_one_stack(function)
        for node in function.nodes:
            if node.role is Role.LONG_JUMP:
                if node.register == ZERO or (node.instruction and node.instruction.imm):
                    raise no_long_jump(node)
                move = "" if node.register == RA else f"mv ra, {NAMES[node.register]}\n"
                node.replace(Patch(f"{move}j {RESUME}"))
            elif node.next and (node.callee in self.setjmp or (node.role is Role.INDIRECT_CALL and self.by_pointer)):
                node.return_label = f"resume_site_{next(self._sites)}"
        return cfi.check_calls(function, self.frames, lambda _: CALL_ENTRY)
