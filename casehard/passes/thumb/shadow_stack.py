"""The shadow stack: a return address that is spilled is also kept, and fetched, at a fixed distance from its slot.

push {r4, lr}      →    push {r4, lr}
                        sub  r4, sp, #DISTANCE
                        str  lr, [r4, #4]

pop {r4, pc}       →    pop  {r4, lr}
                        sub  lr, sp, #DISTANCE
                        ldr  pc, [lr, #-4]

ARMv6-M adds the distance from a literal, and moves lr through a low register.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from casehard.isa.instruction import Access, Instruction
from casehard.isa.thumb.core import Core
from casehard.isa.thumb.registers import IP, LOW, LR, NAMES, PC, SP, register_list
from casehard.isa.thumb.sequences import add_constant
from casehard.model.errors import LEAVE_IT_OUT, RefusalError
from casehard.model.ranges import Range
from casehard.model.tasks import TaskPlan
from casehard.passes.return_plan import ReturnPlan, is_simple, plan_returns
from casehard.passes.task_frames import finished_frames
from casehard.passes.thumb.stack_limit import limit_check
from casehard.rewriter.program import Function, Node, Patch, Role, Scratch
from casehard.rewriter.thumb.lower import load_into
from casehard.rewriter.thumb.transfer import FRAMES, address_of, depth, is_return_address
from casehard.rewriter.values import Kind, number_of
from casehard.runtime.tasks import REACH
from casehard.runtime.thumb.records import LAYOUT

# An exception's own frame covers this much below sp, so no handler touches its shadow.
RED_ZONE = 32


@dataclass(frozen=True)
class Shadow:
    stack: Range
    distance: int
    core: Core
    tasks: TaskPlan | None = None

    @property
    def claim_needs(self) -> int:
        """The scratch registers of `claim`."""
        return 0 if self.tasks is None else 1 + (self.core.is_armv6m and not self.tasks.knows_stacks)

    def claim(self, via: str, spare: str) -> list[str]:
        """Stops a task that leaves its listed stack. Without a list, it lowers the mark for the dispatcher to see."""
        if self.tasks is None:
            return []
        address, is_armv6m = f"ldr {via}, ={LAYOUT.mark(self.tasks)}", self.core.is_armv6m
        lines = [address, f"ldm {via}, {{{via}}}" if is_armv6m else f"ldr.w {via}, [{via}]", f"cmp sp, {via}"]
        if self.tasks.knows_stacks:
            return [*lines, "blo violation_stack"]
        store = [f"mov {spare}, sp", f"stm {via}!, {{{spare}}}"] if is_armv6m else [f"str.w sp, [{via}]"]
        return [*lines, "bhs claimed", address, *store, "claimed:"]

    def access(self, operation: str, value: str, via: str, offset: int) -> list[str]:
        """Loads or stores the shadow of the word at sp + offset, in a form that no fault handler may step over."""
        if self.core.is_armv6m:
            transfer = f"{operation[:2]}m {via}{'!' * (via != value)}, {{{value}}}"
            return [*self.core.add_constant(via, "sp", self.distance + offset), transfer]
        far = offset if offset > 4095 else 0
        return [*add_constant(via, "sp", self.distance + far), f"{operation}.w {value}, [{via}, #{offset - far}]"]

    def probe(self, scratch: str) -> str:
        """Stops if sp is in the guard, where a word has no shadow. Under `checks` it sets the flags."""
        return limit_check(self.core, scratch, self.stack.start) if self.core.checks else f"ldrt {scratch}, [sp]"


class Move(NamedTuple):
    """The return address goes to the stack, or comes from it."""

    node: Node
    instruction: Instruction
    access: Access
    register: int
    slot: int


def _moves(function: Function, store: bool) -> Iterator[Move]:
    for node in function.nodes:
        access = node.access
        if (
            node.instruction
            and access
            and access.store == store
            and access.base == SP
            and access.width == 4
            and not access.floating
        ):
            start = number_of(address_of(access, node.before), Kind.STACK)
            for position, register in enumerate(access.registers if start is not None else ()):
                slot = (start or 0) + 4 * position
                if is_return_address(node.before.registers[register] if store else node.before.slots.get(slot)):
                    yield Move(node, node.instruction, access, register, slot)


def _save(register: int, shadow: Shadow, offset: int, claims: bool, scratch: Scratch) -> str:
    via, value = (
        scratch.names[0],
        scratch.names[1] if shadow.core.is_armv6m and register not in LOW else NAMES[register],
    )
    copy = add_constant(value, NAMES[register], 0)
    return "\n".join(
        [
            *shadow.claim(via, scratch.names[-1]) * claims,
            *copy,
            *shadow.access("str", value, via, offset + scratch.sp_shift),
        ]
    )


def _reload_armv6m(node: Node, access: Access, register: int, offset: int, shadow: Shadow) -> None:
    """`pop` cannot load lr, so a return fetches its address first, through a register that it is about to pop."""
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


def _reload(node: Node, instruction: Instruction, access: Access, register: int, offset: int, shadow: Shadow) -> None:
    """`offset` is from sp after the instruction to the slot."""
    via = NAMES[LR if register == PC else register]
    others = [other for other in access.registers if other != register and node.live_out >> other & 1]
    if offset >= -RED_ZONE:
        first = add_constant("sp", "sp", access.writeback)
        if others and register != PC:
            node.insert_after(Patch("\n".join(shadow.access("ldr", via, via, offset))))
            return
        lines = [
            *([load_into(instruction, LR)] if others else first),
            *shadow.access("ldr", NAMES[register], via, offset),
        ]
    elif not others:
        lines = [
            *shadow.access("ldr", via, via, offset + access.writeback),
            *add_constant("sp", "sp", access.writeback),
        ]
        lines += ["bx lr"] * (register == PC)
    else:
        raise RefusalError(node.address, "the return address is popped from too far below sp", LEAVE_IT_OUT)
    node.replace(Patch("\n".join(lines)))


def claim_frames(function: Function, shadow: Shadow) -> None:
    def listing(scratch: Scratch) -> str:
        return "\n".join(shadow.claim(scratch.names[0], scratch.names[-1]))

    for node in finished_frames(function, FRAMES):
        node.insert_after(Patch(listing, shadow.claim_needs, sets_flags=True))


def _skips_link(node: Node, access: Access, register: int, core: Core) -> str | None:
    """The reload, without the return address, which is still in lr. None if it has an unusual form."""
    if register not in (LR, PC) or register != access.registers[-1]:
        return None
    back, others = "\nbx lr" * (register == PC), list(access.registers[:-1])
    if not access.writeback:
        return None if others else back
    if access.offset or access.writeback != access.size:
        return None
    if not any(node.live_out >> other & 1 for other in others):
        return "\n".join(core.add_constant("sp", "sp", access.size)) + back
    idle = (
        number
        for number in (*LOW, *[IP] * (not core.is_armv6m))
        if number > others[-1] and not node.live_out >> number & 1
    )
    if (sink := next(idle, None)) is not None:
        return f"pop {register_list([*others, sink])}{back}"
    if len(others) == 1 and not core.is_armv6m:
        return f"ldr {NAMES[others[0]]}, [sp], #8{back}"
    return f"pop {register_list(others)}\nadd sp, sp, #4{back}"


def _plan(function: Function, saves: list[Move], reloads: list[Move], core: Core) -> ReturnPlan:
    is_usual = all(_skips_link(move.node, move.access, move.register, core) is not None for move in reloads)
    if len(saves) != 1 or saves[0].register != LR or not is_usual or not is_simple(function, FRAMES):
        return ReturnPlan()
    return plan_returns(function, saves[0].node, [move.node for move in reloads], FRAMES)


def protect_returns(function: Function, shadow: Shadow, on_every_path: bool) -> bool:
    """Returns whether the function uses the shadow."""
    reloads = [
        move
        for move in _moves(function, store=False)
        if move.node.role is Role.RETURN or move.node.live_out >> move.register & 1
    ]
    slots = {move.slot for move in reloads}
    saves = [move for move in _moves(function, store=True) if move.slot in slots]
    plan = ReturnPlan() if on_every_path else _plan(function, saves, reloads, shadow.core)
    for node, _, _, register, slot in saves if len(plan.intact) < len(reloads) else ():
        offset = slot + (depth(plan.late.before if plan.late else node.after) or 0)
        scratch = 2 if shadow.core.is_armv6m and register not in LOW else 1
        claims = shadow.claim_needs * (slot < -REACH)
        save = partial(_save, register, shadow, offset, bool(claims))
        patch = Patch(save, max(scratch, claims), sets_flags=bool(claims), keep=1 << register)
        (plan.late.insert_before if plan.late else node.insert_after)(patch)
    for node, instruction, access, register, slot in reloads:
        offset = slot + (depth(node.after) or 0)
        if node in plan.intact:
            node.replace(Patch(_skips_link(node, access, register, shadow.core) or ""))
        elif shadow.core.is_armv6m:
            _reload_armv6m(node, access, register, offset, shadow)
        else:
            _reload(node, instruction, access, register, offset, shadow)
    return len(plan.intact) < len(reloads)
