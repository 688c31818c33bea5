"""Keeps sp trustworthy, since the shadow stack is found through it. Each instruction set has the listings.

Adding a constant to sp is left alone. Every other write to sp is replaced:

- Setting sp from a frame pointer, which an attacker may have changed, becomes the addition of a constant.
- Making room of unknown size, as `alloca` does, checks the new sp and records the entry sp in its shadow slot.
- Giving that room up works sp out from the record.
- Loading another sp checks that it lies in the stack.
"""

from __future__ import annotations

from abc import ABC, abstractmethod

from casehard.isa.instruction import Instruction
from casehard.model.errors import LEAVE_IT_OUT, RefusalError, only_cfi_possible
from casehard.model.ranges import Range
from casehard.planning.plan import Plan
from casehard.rewriter.frames import Frames
from casehard.rewriter.program import Function, Node, Patch, Role, StackChange
from casehard.rewriter.values import Kind, Value


def require_same_stack(node: Node, new_sp: Value | None, stack: Range, may_be_unknown: bool = False) -> None:
    """Refuses an instruction that loads sp with an address outside the stack."""
    address = new_sp.number if new_sp and new_sp.kind in (Kind.CONSTANT, Kind.NEAR) else None
    if not (may_be_unknown if address is None else stack.start < address <= stack.end):
        where = "an address that is not known" if address is None else f"{address:#010x}, outside the stack {stack}"
        raise only_cfi_possible(node.address, f"the firmware switches sp to {where}")


class StackPointer(ABC):
    def __init__(self, frames: Frames, plan: Plan) -> None:
        self.frames, self.stack = frames, plan.memory.stack
        tasks = plan.memory.tasks
        # Where the original's start-up code has its stack.
        self.first_stack = tasks.main_stack.shifted(tasks.first_sp - tasks.main_stack.end) if tasks else self.stack
        # A new sp abandons frames, and the routine `restart` has to drop their `setjmp` cookies and tasks.
        self.needs_restart = bool(plan.setjmp or tasks)

    @abstractmethod
    def switch_stack(self, function: Function, node: Node, instruction: Instruction) -> Patch | None:
        """Returns what replaces a load of sp, or None if it is safe as it is."""

    @abstractmethod
    def resize_frame(self, node: Node, instruction: Instruction, least: int) -> Patch:
        """Returns what replaces a move of sp by an unknown amount. The frame must keep `least` bytes."""

    @abstractmethod
    def restore_frame(self, node: Node) -> Patch:
        """Returns what replaces the instruction that gives the frame a fixed size again."""

    @abstractmethod
    def add_to_sp(self, amount: int) -> Patch: ...

    @abstractmethod
    def record_entry_sp(self, depth: int) -> Patch:
        """Returns the patch that writes sp + `depth` to the shadow slot of the word at sp."""

    def protect(self, function: Function, calls_setjmp: bool) -> None:
        depth, width = self.frames.depth, self.frames.width
        dynamic = [node for node in function.nodes if depth(node.before) is None]
        lowest_return = min((slot for node in dynamic for slot in self.frames.return_slots(node.before)), default=0)
        least = (2 * width if calls_setjmp else width) - lowest_return  # the record lies below that, and any cookie
        for node in function.nodes:
            if not node.stack_change or not node.instruction or node.replacement:
                continue
            before, after = depth(node.before), depth(node.after)
            if node.stack_change is StackChange.SWITCH:
                if patch := self.switch_stack(function, node, node.instruction):
                    node.replace(patch)
            elif after is None:
                node.replace(self.resize_frame(node, node.instruction, least))
            elif before is None:
                node.replace(self.restore_frame(node))
            else:
                node.replace(self.add_to_sp(before - after))
        for node in function.nodes if dynamic else ():
            # A path with a fixed frame that joins one without must bring the record along.
            now = depth(node.after)
            if now is not None and any(depth(successor.before) is None for successor in node.successors):
                if now < least:
                    raise RefusalError(node.address, "paths with different stack depths meet here", LEAVE_IT_OUT)
                insert = node.insert_after if node.role is Role.PLAIN and not node.predicated else node.insert_before
                insert(self.record_entry_sp(now))
