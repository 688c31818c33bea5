"""Checks sp where a frame could otherwise step over the guard, or reach it unnoticed.

addi sp, sp, -2032      →    addi sp, sp, -2032
                             lui  a5, STACK_LIMIT
                             bltu sp, a5, violation_stack
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from casehard.isa.riscv.machine import guard_budget
from casehard.model.ranges import Range
from casehard.rewriter.frames import Frames
from casehard.rewriter.program import Function, Node, Patch, Role, StackChange
from casehard.rewriter.riscv.patches import SPILL_ROOM
from casehard.rewriter.values import Kind


@dataclass(frozen=True)
class Guard:
    span: Range
    frames: Frames
    faults: bool  # the PMP closes it; otherwise it is room that stores to the frame may use

    def _growth(self, node: Node) -> int:
        before, after = self.frames.depth(node.before), self.frames.depth(node.after)
        return 0 if before is None or after is None else max(0, after - before)

    def _touched(self, node: Node) -> int | None:
        """The depth of an aligned store to the stack."""
        access = node.instruction.access if node.instruction and self.faults else None
        is_plain = access and access.store and not (access.exclusive or access.floating)
        where = self.frames.address_of(access, node.before) if access and is_plain else None
        is_certain = access and where and where.kind is Kind.STACK and where.proven and access.base == self.frames.sp
        fits = access and where and where.number % access.size == 0 and 8 * access.size <= self.frames.mask.bit_length()
        return -where.number if where and is_certain and fits else None

    def _holds(self, function: Function, checked: set[Node], shadowed: Mapping[Node, int]) -> bool:
        """Follows the deepest depth that is known to lie inside the stack."""
        at_call = guard_budget(self.span.size)
        safe, pending = {function.nodes[0]: -at_call}, [function.nodes[0]]
        while pending:
            node = pending.pop()
            known, now = safe[node], self.frames.depth(node.after)
            if node.stack_change is StackChange.SWITCH:
                known = 0
            elif node in checked:
                known = max(known, now or 0)
            elif (touched := self._touched(node)) is not None and touched - known <= self.span.size:
                known = max(known, touched)
            is_call = node.role in (Role.CALL, Role.INDIRECT_CALL, Role.TAIL_CALL, Role.INDIRECT_TAIL_CALL)
            most = at_call if is_call else None if self.faults else self.span.size - SPILL_ROOM
            if (now is not None and most is not None and now - known > most) or -shadowed.get(node, -known) > known:
                return False
            for successor in node.successors:
                if successor not in safe or known < safe[successor]:
                    safe[successor] = known
                    pending.append(successor)
        return True

    def protect(self, function: Function, shadowed: Mapping[Node, int]) -> None:
        growing = [node for node in function.nodes if self._growth(node)]
        large = [node for node in growing if self._growth(node) > guard_budget(self.span.size) - SPILL_ROOM]
        choices = ([], large) if growing else ()
        checked = next((nodes for nodes in choices if self._holds(function, set(nodes), shadowed)), growing)
        for node in checked:
            node.insert_after(
                Patch(lambda s: f"li {s.names[0]}, {self.span.end}\nbltu sp, {s.names[0]}, violation_stack", 1)
            )
