"""Checks sp where a frame could otherwise step over the guard, or reach it unnoticed.

addi sp, sp, -2032      →    addi sp, sp, -2032
                             lui  a5, STACK_LIMIT
                             bltu sp, a5, violation_stack
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import partial

from casehard.isa.riscv.machine import guard_budget
from casehard.model.ranges import Range
from casehard.passes.stack_guard import fewest_checks, safe_depths
from casehard.rewriter.frames import Frames
from casehard.rewriter.program import ALL_CALLS, Function, Node, Patch, Scratch, StackChange
from casehard.rewriter.riscv.patches import SPILL_ROOM
from casehard.rewriter.values import Kind


@dataclass(frozen=True)
class Guard:
    span: Range
    frames: Frames
    faults: bool  # the PMP closes it; otherwise it is room that stores to the frame may use

    def _touched(self, node: Node) -> int | None:
        """Returns the depth of an aligned store to the stack, if the PMP would stop that in the guard."""
        access, frames = node.access, self.frames
        if not (self.faults and access and access.store and access.base == frames.sp):
            return None
        where = frames.address_of(access, node.before)
        if access.exclusive or access.floating or not (where and where.kind is Kind.STACK and where.proven):
            return None
        return -where.number if where.number % access.size == 0 and access.size <= frames.width else None

    def _stays_in_budget(self, function: Function, shadowed: Mapping[Node, int], checked: Collection[Node]) -> bool:
        """Returns whether sp stays close enough to a safe depth, and each slot in `shadowed` lies inside the stack."""

        def learn(node: Node, safe: int) -> int:
            if node.stack_change is StackChange.SWITCH:
                return 0
            if node in checked:
                return max(safe, self.frames.depth(node.after) or 0)
            touched = self._touched(node)
            return max(safe, touched) if touched is not None and touched - safe <= self.span.size else safe

        at_call = guard_budget(self.span.size)
        elsewhere = None if self.faults else self.span.size - SPILL_ROOM
        for node, safe in safe_depths(function, -at_call, learn).items():
            now, most = self.frames.depth(node.after), at_call if node.role in ALL_CALLS else elsewhere
            if (now is not None and most is not None and now - safe > most) or -shadowed.get(node, -safe) > safe:
                return False
        return True

    def _check(self, scratch: Scratch) -> str:
        return f"li {scratch.names[0]}, {self.span.end}\nbltu sp, {scratch.names[0]}, violation_stack"

    def protect(self, function: Function, shadowed: Mapping[Node, int]) -> None:
        """Adds the checks. `shadowed` has the spills that are copied to the shadow stack, with their slots."""
        growing, small = list(filter(self.frames.growth, function.nodes)), guard_budget(self.span.size) - SPILL_ROOM
        for node in fewest_checks(growing, self.frames, small, partial(self._stays_in_budget, function, shadowed)):
            node.insert_after(Patch(self._check, scratch=1))
