"""The shadow stack: a return address that is spilled is also kept, and fetched, at a fixed distance from its slot.

sw ra, 12(sp)      →    sw    ra, 12(sp)
                        lui   a5, DISTANCE
                        add   a5, a5, sp
                        csrrw a4, mstatus, zero     under the PMP alone
                        sw    ra, 12(a5)
                        csrw  mstatus, a4           the same

lw ra, 12(sp)      →    lui   ra, DISTANCE
                        add   ra, ra, sp
                        lw    ra, 12(ra)
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from casehard.isa.riscv.arithmetic import split
from casehard.isa.riscv.registers import NAMES, RA
from casehard.model.memory import MemoryMap
from casehard.passes.return_plan import ReturnPlan, is_simple, plan_returns
from casehard.passes.task_frames import finished_frames
from casehard.rewriter.frames import Frames
from casehard.rewriter.program import Function, Node, Patch, Scratch
from casehard.rewriter.riscv.transfer import is_in_frame
from casehard.rewriter.values import Kind, number_of
from casehard.runtime.riscv.records import layout
from casehard.runtime.tasks import REACH


def privileged(store: str, status: str, confined: bool) -> list[str]:
    """Clearing mstatus turns MPRV off, and with it the interrupts."""
    return [f"csrrw {status}, mstatus, zero", store, f"csrw mstatus, {status}"] if confined else [store]


@dataclass(frozen=True)
class Shadow:
    memory: MemoryMap
    frames: Frames
    confined: bool

    @property
    def width(self) -> int:
        return self.frames.width

    def _address(self, via: str, offset: int) -> tuple[list[str], int]:
        high, low = split(self.memory.shadow_distance + offset)
        return [f"li {via}, {high}", f"add {via}, {via}, sp"], low

    def load(self, register: str, offset: int) -> list[str]:
        lines, rest = self._address(register, offset)
        return [*lines, f"lx {register}, {rest}({register})"]

    def store(self, value: str, offset: int, via: str, status: str) -> list[str]:
        """To the shadow of the word at sp + offset."""
        lines, rest = self._address(via, offset)
        return [*lines, *privileged(f"sx {value}, {rest}({via})", status, self.confined)]

    def claim(self, via: str, status: str) -> list[str]:
        """Stops a task that leaves its listed stack. Without a list, it lowers the mark for the dispatcher to see."""
        if (plan := self.memory.tasks) is None:
            return []
        high, low = split(layout(8 * self.width).mark(plan))
        lines = [f"li {via}, {high}", f"lx {status}, {low}({via})"]
        if plan.knows_stacks:
            return [*lines, f"bltu sp, {status}, violation_stack"]
        store = privileged(f"sx sp, {low}({via})", status, self.confined)
        return [*lines, f"bgeu sp, {status}, claimed", *store, "claimed:"]

    def claim_frames(self, function: Function) -> None:
        for node in finished_frames(function, self.frames):
            node.insert_after(Patch(lambda scratch: "\n".join(self.claim(*scratch.names)), scratch=2))

    def check_depth(self, scratch: str) -> list[str]:
        """A word in the guard has no shadow."""
        return [f"li {scratch}, {self.memory.stack.start}", f"bltu sp, {scratch}, violation_stack"] * bool(
            self.memory.guard
        )

    def _moves(self, function: Function, store: bool) -> Iterator[tuple[Node, int, int, int]]:
        """Where the return address goes to or comes from the stack: also its register, its slot and its offset."""
        for node in function.nodes:
            access = node.access
            if (
                access
                and access.store == store
                and is_in_frame(self.frames, access, node.before)
                and access.size == self.width
                and not access.floating
            ):
                slot, register = number_of(self.frames.address_of(access, node.before), Kind.STACK), access.registers[0]
                held = node.before.registers[register] if store else node.before.slots.get(slot or 0)
                if slot is not None and self.frames.is_return_address(held):
                    yield node, register, slot, slot + (self.frames.depth(node.before) or 0)

    def _save(self, register: int, offset: int, claims: bool, scratch: Scratch) -> str:
        via, status = scratch.names[0], scratch.names[-1]
        store = self.store(NAMES[register], offset + scratch.sp_shift, via, status)
        return "\n".join([*self.claim(via, status) * claims, *store])

    def protect_returns(self, function: Function, has_tokens: bool, holder: int | None) -> dict[Node, int]:
        """Returns the nodes that spill the return address, with their slots, if the shadow is written."""
        reloads = [move for move in self._moves(function, store=False) if move[0].live_out >> move[1] & 1]
        saves = [move for move in self._moves(function, store=True) if move[2] in {slot for _, _, slot, _ in reloads}]
        is_usual = len(saves) == 1 and all(register == RA for _, register, _, _ in (*saves, *reloads))
        plan, holder = ReturnPlan(), holder if is_usual else None
        if is_usual and not has_tokens and is_simple(function, self.frames):
            plan = plan_returns(function, saves[0][0], [move[0] for move in reloads], self.frames)
        for node, register, _, offset in reloads:
            lines = [f"mv ra, {NAMES[holder]}"] if holder else self.load(NAMES[register], offset)
            node.replace(Patch("" if node in plan.intact else "\n".join(lines)))
        if len(plan.intact) == len(reloads):
            return {}
        for node, register, slot, offset in saves:
            claims = self.memory.tasks is not None and slot < -REACH
            save = partial(
                self._save, register, slot + (self.frames.depth(plan.late.before) or 0) if plan.late else offset, claims
            )
            patch = (
                Patch(f"mv {NAMES[holder]}, ra")
                if holder
                else Patch(save, 1 + (self.confined or claims), keep=1 << register)
            )
            (plan.late.insert_before if plan.late else node.insert_after)(patch)
        return {} if holder else {node: slot for node, _, slot, _ in saves}
