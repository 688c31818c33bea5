"""The shadow stack on RISC-V: a return address that is spilled is also kept at a fixed distance from its slot.

`protect_returns`, at the end, attaches the patches below. `Shadow.store` writes the first and `Shadow.load` the second.
In their lines, `lx` and `sx` are our assembler's names for `lw` and `sw` on RV32, and for `ld` and `sd` on RV64.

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

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from casehard.isa.riscv.arithmetic import split
from casehard.isa.riscv.registers import NAMES, RA
from casehard.model.memory import MemoryMap
from casehard.passes.return_plan import Move, plan_returns
from casehard.passes.stack_guard import finished_frames
from casehard.rewriter.frames import Frames
from casehard.rewriter.program import Function, Node, Patch, Scratch
from casehard.rewriter.riscv.transfer import is_in_frame
from casehard.runtime.riscv.records import layout
from casehard.runtime.tasks import REACH


def privileged(store: str, status: str, confined: bool) -> list[str]:
    """Returns the store, made so that it passes the PMP if stores are `confined`.

    Clearing mstatus turns MPRV off, and with it the interrupts.
    """
    return [f"csrrw {status}, mstatus, zero", store, f"csrw mstatus, {status}"] if confined else [store]


@dataclass(frozen=True)
class Shadow:
    """Writes the lines that reach the shadow stack. Stores are `confined` under the PMP."""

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
        """Loads the shadow slot of the word at sp + offset."""
        lines, rest = self._address(register, offset)
        return [*lines, f"lx {register}, {rest}({register})"]

    def store(self, value: str, offset: int, via: str, status: str) -> list[str]:
        """Stores to the shadow slot of the word at sp + offset. `via` takes the address, and `status` saves mstatus."""
        lines, rest = self._address(via, offset)
        return [*lines, *privileged(f"sx {value}, {rest}({via})", status, self.confined)]

    def check_task_limit(self, via: str, status: str) -> list[str]:
        """Compares sp with the running task's stack limit.

        Below it, a task with a listed stack is stopped. Any other lowers its limit, for the dispatcher to see.

        lui  via, LIMIT
        lw   status, LIMIT(via)
        bltu sp, status, violation_stack
        """
        if (plan := self.memory.tasks) is None:
            return []
        high, low = split(layout(8 * self.width).limit_address(plan))
        lines = [f"li {via}, {high}", f"lx {status}, {low}({via})"]
        if plan.knows_stacks:
            return [*lines, f"bltu sp, {status}, violation_stack"]
        store = privileged(f"sx sp, {low}({via})", status, self.confined)
        return [*lines, f"bgeu sp, {status}, within_limit", *store, "within_limit:"]

    def write_slot(self, offset: int, load: Callable[[Scratch], list[str]]) -> Patch:
        """Returns a patch that writes a value to the shadow slot of the word at sp + offset.

        `load` gives the lines that put the value in the first scratch register. They may change the second too.
        """

        def listing(scratch: Scratch) -> str:
            value, via, status = scratch.names
            lines = []
            if self.memory.guard:  # a word in it has no shadow slot
                lines += [f"li {value}, {self.memory.stack.start}", f"bltu sp, {value}, violation_stack"]
            lines += [*self.check_task_limit(via, status), *load(scratch)]
            return "\n".join(lines + self.store(value, offset + scratch.sp_shift, via, status))

        return Patch(listing, scratch=3)

    def check_finished_frames(self, function: Function) -> None:
        """Checks the task's stack limit once for each frame from which the function calls."""
        for node in finished_frames(function, self.frames) if self.memory.tasks else ():
            node.insert_after(Patch(lambda scratch: "\n".join(self.check_task_limit(*scratch.names)), scratch=2))


def _copy_to_shadow(spill: Move, offset: int, shadow: Shadow) -> Patch:
    """Returns the patch that copies the return address to the shadow slot of the word at sp + offset."""
    checks_limit = shadow.memory.tasks is not None and spill.slot < -REACH  # the caller's check does not reach this far

    def listing(scratch: Scratch) -> str:
        via, status = scratch.names[0], scratch.names[-1]
        lines = shadow.check_task_limit(via, status) if checks_limit else []
        return "\n".join(lines + shadow.store(NAMES[spill.register], offset + scratch.sp_shift, via, status))

    return Patch(listing, scratch=2 if shadow.confined or checks_limit else 1, keep=1 << spill.register)


def protect_returns(function: Function, shadow: Shadow, on_every_path: bool, holder: int | None) -> dict[Node, int]:
    """Protects the function's returns. Returns the spills that are copied to the shadow stack, with their slots.

    Paths on which ra keeps the return address do without a copy, unless one is wanted `on_every_path`, as in a
    function that calls `setjmp`. If there is a `holder`, that register takes the place of the shadow stack: see
    `return_in_register.py`.
    """
    frames = shadow.frames
    plan = plan_returns(
        function, frames, partial(is_in_frame, frames), lambda r: r.register == RA and not on_every_path
    )
    if len(plan.spills) != 1 or any(move.register != RA for move in (*plan.spills, *plan.reloads)):
        holder = None
    for spill in plan.copied:
        to_shadow = _copy_to_shadow(spill, plan.copy_offset(spill), shadow)
        plan.insert_copy(spill, Patch(f"mv {NAMES[holder]}, ra") if holder else to_shadow)
    for node, _, _, register, slot in plan.reloads:
        if node in plan.intact:
            node.replace(Patch(""))
        elif holder:
            node.replace(Patch(f"mv ra, {NAMES[holder]}"))
        else:
            node.replace(Patch("\n".join(shadow.load(NAMES[register], slot + (frames.depth(node.before) or 0)))))
    return {} if holder else {spill.node: spill.slot for spill in plan.copied}
