"""The shadow stack on Thumb: a return address that is spilled is also kept at a fixed distance from its slot.

`protect_returns`, at the end, attaches the patches below. `_copy_to_shadow` writes the first and `_reload_from_shadow`
the second, and both get the last two lines from `Shadow.access`. ARMv6-M adds the distance from a literal, and moves lr
through a low register.

push {r4, lr}      →    push {r4, lr}
                        sub  r4, sp, #DISTANCE
                        str  lr, [r4, #4]

pop {r4, pc}       →    pop  {r4, lr}
                        sub  lr, sp, #DISTANCE
                        ldr  pc, [lr, #-4]
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from casehard.isa.thumb.core import Core
from casehard.isa.thumb.registers import IP, LOW, LR, NAMES, PC, SP, register_list
from casehard.isa.thumb.sequences import add_constant
from casehard.model.errors import LEAVE_IT_OUT, RefusalError
from casehard.model.ranges import Range
from casehard.model.tasks import TaskPlan
from casehard.passes.return_plan import Move, plan_returns
from casehard.passes.stack_guard import finished_frames
from casehard.passes.thumb.stack_limit import limit_check
from casehard.rewriter.program import Function, Patch, Scratch
from casehard.rewriter.thumb.lower import load_into
from casehard.rewriter.thumb.transfer import FRAMES, depth
from casehard.runtime.tasks import REACH
from casehard.runtime.thumb.records import LAYOUT

# An exception's own frame covers this much below sp, so no handler touches its shadow.
RED_ZONE = 32


@dataclass(frozen=True)
class Shadow:
    """Writes the lines that reach the shadow stack."""

    stack: Range
    distance: int
    core: Core
    tasks: TaskPlan | None = None

    @property
    def task_limit_scratch(self) -> int:
        """How many scratch registers `check_task_limit` needs."""
        if self.tasks is None:
            return 0
        return 2 if self.core.is_armv6m and not self.tasks.knows_stacks else 1

    def check_task_limit(self, via: str, spare: str) -> list[str]:
        """Compares sp with the running task's stack limit.

        Below it, a task with a listed stack is stopped. Any other lowers its limit, for the dispatcher to see.

        ldr via, =LIMIT
        ldr via, [via]
        cmp sp, via
        blo violation_stack
        """
        if self.tasks is None:
            return []
        address, is_armv6m = f"ldr {via}, ={LAYOUT.limit_address(self.tasks)}", self.core.is_armv6m
        lines = [address, f"ldm {via}, {{{via}}}" if is_armv6m else f"ldr.w {via}, [{via}]", f"cmp sp, {via}"]
        if self.tasks.knows_stacks:
            return [*lines, "blo violation_stack"]
        store = [f"mov {spare}, sp", f"stm {via}!, {{{spare}}}"] if is_armv6m else [f"str.w sp, [{via}]"]
        return [*lines, "bhs within_limit", address, *store, "within_limit:"]

    def access(self, operation: str, value: str, via: str, offset: int) -> list[str]:
        """Loads or stores the shadow of the word at sp + offset, in a form that no fault handler may step over.

        `operation` is "ldr" or "str", of the register `value`. The register `via` takes the address. A handler may skip
        a 16-bit `ldr` or `str`, so this uses the 32-bit one, or on ARMv6-M `ldm` or `stm`.
        """
        if self.core.is_armv6m:
            base = via if via == value else f"{via}!"
            transfer = f"{operation[:2]}m {base}, {{{value}}}"
            return [*self.core.add_constant(via, "sp", self.distance + offset), transfer]
        far = offset if offset > 4095 else 0
        return [*add_constant(via, "sp", self.distance + far), f"{operation}.w {value}, [{via}, #{offset - far}]"]

    def write_slot(self, offset: int, load: Callable[[Scratch], list[str]]) -> Patch:
        """Returns a patch that writes a value to the shadow slot of the word at sp + offset.

        `load` gives the lines that put the value in the first scratch register. They may change the second too.
        """

        def listing(scratch: Scratch) -> str:
            value, via = scratch.names
            # A word in the guard has no shadow slot. The MPU lets no unprivileged load read it.
            lines = [limit_check(self.core, value, self.stack.start) if self.core.checks else f"ldrt {value}, [sp]"]
            lines += [*self.check_task_limit(via, value), *load(scratch)]
            return "\n".join(lines + self.access("str", value, via, offset + scratch.sp_shift))

        return Patch(listing, scratch=2, sets_flags=self.core.checks or bool(self.tasks))

    def check_finished_frames(self, function: Function) -> None:
        """Checks the task's stack limit once for each frame from which the function calls."""

        def listing(scratch: Scratch) -> str:
            return "\n".join(self.check_task_limit(scratch.names[0], scratch.names[-1]))

        for node in finished_frames(function, FRAMES) if self.tasks else ():
            node.insert_after(Patch(listing, self.task_limit_scratch, sets_flags=True))


def _copy_to_shadow(spill: Move, offset: int, shadow: Shadow) -> Patch:
    """Returns the patch that copies the return address to the shadow slot of the word at sp + offset."""
    needs_low_register = shadow.core.is_armv6m and spill.register not in LOW
    checks_limit = shadow.tasks is not None and spill.slot < -REACH  # the caller's check does not reach this far

    def listing(scratch: Scratch) -> str:
        via, value = scratch.names[0], scratch.names[1] if needs_low_register else NAMES[spill.register]
        lines = shadow.check_task_limit(via, scratch.names[-1]) if checks_limit else []
        lines += add_constant(value, NAMES[spill.register], 0)
        return "\n".join(lines + shadow.access("str", value, via, offset + scratch.sp_shift))

    needed = 2 if needs_low_register else shadow.task_limit_scratch if checks_limit else 1
    return Patch(listing, needed, sets_flags=checks_limit, keep=1 << spill.register)


def _reload_armv6m(reload: Move, offset: int, shadow: Shadow) -> None:
    """Takes the address from the shadow stack first, through a register about to be popped: `pop` cannot load lr.

    pop {r4, pc}      →    ldr r4, =4 - DISTANCE
                           add r4, sp
                           ldm r4, {r4}
                           mov lr, r4
                           pop {r4}
                           add sp, #4
                           bx  lr
    """
    node, _, access, register, _ = reload
    others = [other for other in access.registers if other != PC]

    def fetch(scratch: Scratch) -> str:
        via, slot = scratch.names[0], offset + access.writeback + scratch.sp_shift
        return "\n".join([*shadow.access("ldr", via, via, slot), f"mov lr, {via}"])

    if register != PC:
        node.insert_after(Patch("\n".join(shadow.access("ldr", NAMES[register], NAMES[register], offset))))
    elif others:
        first = fetch(Scratch((NAMES[others[0]],)))
        node.replace(Patch(f"{first}\npop {register_list(others)}\nadd sp, sp, #4\nbx lr"))
    else:
        node.insert_before(Patch(fetch, scratch=1, keep=1 << LR))
        node.replace(Patch("add sp, sp, #4\nbx lr"))


def _reload_from_shadow(reload: Move, offset: int, shadow: Shadow) -> None:
    """Takes the return address from the shadow stack. `offset` is from sp after the instruction to its slot."""
    node, instruction, access, register, _ = reload
    via, free_frame = NAMES[LR if register == PC else register], add_constant("sp", "sp", access.writeback)
    pops_others = any(other != register and node.live_out >> other & 1 for other in access.registers)
    if offset < -RED_ZONE:  # an interrupt could overwrite the shadow slot once sp has risen, so it is read first
        if pops_others:
            raise RefusalError(node.address, "the return address is popped from too far below sp", LEAVE_IT_OUT)
        lines = [*shadow.access("ldr", via, via, offset + access.writeback), *free_frame]
        node.replace(Patch("\n".join([*lines, "bx lr"] if register == PC else lines)))
    elif pops_others and register != PC:
        node.insert_after(Patch("\n".join(shadow.access("ldr", via, via, offset))))
    else:
        lines = [load_into(instruction, LR)] if pops_others else free_frame
        node.replace(Patch("\n".join(lines + shadow.access("ldr", NAMES[register], via, offset))))


def _without_link(reload: Move, core: Core) -> str | None:
    """Returns the reload without the return address, for where lr still holds it. None if it has an unusual form.

    pop {r4, pc}      →    pop {r4, ip}
                           bx  lr
    """
    node, _, access, register, _ = reload
    if register not in (LR, PC) or register != access.registers[-1]:
        return None
    back, others = "\nbx lr" if register == PC else "", list(access.registers[:-1])
    if not access.writeback:
        return None if others else back
    if access.offset or access.writeback != access.size:
        return None
    if not any(node.live_out >> other & 1 for other in others):
        return "\n".join(core.add_constant("sp", "sp", access.size)) + back
    for sink in LOW if core.is_armv6m else (*LOW, IP):
        if sink > others[-1] and not node.live_out >> sink & 1:
            return f"pop {register_list([*others, sink])}{back}"
    if len(others) == 1 and not core.is_armv6m:
        return f"ldr {NAMES[others[0]]}, [sp], #8{back}"
    return f"pop {register_list(others)}\nadd sp, sp, #4{back}"


def protect_returns(function: Function, shadow: Shadow, on_every_path: bool) -> bool:
    """Protects the function's returns, and returns whether it writes the shadow stack.

    Paths on which lr keeps the return address do without the shadow stack, unless it is wanted `on_every_path`.
    It is in a function that calls `setjmp`, or that shares its tail with another.
    """

    def may_skip(reload: Move) -> bool:
        return not on_every_path and _without_link(reload, shadow.core) is not None

    plan = plan_returns(function, FRAMES, lambda access, _: access.base == SP, may_skip)
    for spill in plan.copied:
        plan.insert_copy(spill, _copy_to_shadow(spill, plan.copy_offset(spill), shadow))
    for reload in plan.reloads:
        offset = reload.slot + (depth(reload.node.after) or 0)
        if reload.node in plan.intact:
            reload.node.replace(Patch(_without_link(reload, shadow.core) or ""))
        elif shadow.core.is_armv6m:
            _reload_armv6m(reload, offset, shadow)
        else:
            _reload_from_shadow(reload, offset, shadow)
    return bool(plan.copied)
