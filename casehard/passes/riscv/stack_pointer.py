"""Keeps sp trustworthy, since the shadow is found through it.

A frame pointer may have been spilled, so sp is never restored from one. While a frame's size is
not fixed, the shadow of its lowest word holds the sp that the function was entered with.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from casehard.isa.instruction import Instruction, bits
from casehard.isa.riscv.items import add_constant
from casehard.isa.riscv.registers import NAMES, SP, T0, T1, T2
from casehard.model.errors import LEAVE_IT_OUT, ONLY_CHECK_CALLS, RefusalError
from casehard.model.settings import ONLY_CFI
from casehard.passes.riscv.shadow_stack import Shadow
from casehard.rewriter.program import Function, Node, Patch, Role, Scratch, StackChange
from casehard.rewriter.riscv.fetch import CONSTANT
from casehard.rewriter.riscv.transfer import new_sp
from casehard.rewriter.values import Kind, number_of

_RESTART_USES = 1 << T0 | 1 << T1 | 1 << T2 | 3 << 28


def new_sp_into(node: Node, instruction: Instruction, register: str) -> str:
    """What the instruction would put in sp, put in `register` instead."""
    name, first = instruction.name, NAMES[instruction.n]
    if name == CONSTANT:
        return f"li {register}, {instruction.imm}"
    if name in ("lw", "ld"):
        return f"{name} {register}, {instruction.imm}({first})"
    if name in ("addi", "andi", "add", "sub", "and"):
        return f"{name} {register}, {first}, {NAMES[instruction.m] if instruction.imm is None else instruction.imm}"
    raise RefusalError(node.address, f"the firmware switches stacks with {name}", ONLY_CHECK_CALLS, ONLY_CFI)


@dataclass(frozen=True)
class _Frame:
    shadow: Shadow
    floor: int  # how far below the entry sp the shadow's own words end

    def _entry_sp(self, node: Node, register: str, minus: int, spare: str) -> list[str]:
        if (now := self.shadow.frames.depth(node.before)) is not None:
            return add_constant(register, "sp", now - minus)
        return [*self.shadow.load(register, 0), *add_constant(register, register, -minus, spare)]

    def _within(self, node: Node, instruction: Instruction, new: str, bound: str) -> list[str]:
        start = self.shadow.memory.stack.start
        aligned = [new_sp_into(node, instruction, new), f"andi {new}, {new}, {-self.shadow.width}"]
        return [*aligned, f"li {bound}, {start}", f"bltu {new}, {bound}, violation_stack"]

    def resize(self, node: Node, instruction: Instruction, scratch: Scratch) -> str:
        new, entry, spare = scratch.names
        lines = [*self._within(node, instruction, new, entry), *self._entry_sp(node, entry, self.floor, spare)]
        lines += [
            f"bltu {entry}, {new}, violation_stack",
            f"mv sp, {new}",
            *add_constant(entry, entry, self.floor, spare),
            *self.shadow.claim(new, spare),
        ]
        return "\n".join([*lines, *self.shadow.store(entry, 0, new, spare)])

    def restore(self, node: Node, scratch: Scratch) -> str:
        register, spare = scratch.names
        return "\n".join(
            [*self._entry_sp(node, register, self.shadow.frames.depth(node.after) or 0, spare), f"mv sp, {register}"]
        )

    def record(self, now: int, scratch: Scratch) -> str:
        entry, via, status = scratch.names
        lines = [
            *self.shadow.check_depth(entry),
            *self.shadow.claim(via, status),
            *add_constant(entry, "sp", now + scratch.sp_shift),
        ]
        return "\n".join([*lines, *self.shadow.store(entry, scratch.sp_shift, via, status)])

    def switch(self, node: Node, instruction: Instruction, scratch: Scratch) -> str:
        new, bound = scratch.names
        top = [f"li {bound}, {self.shadow.memory.stack.end}", f"bltu {bound}, {new}, violation_stack", f"mv sp, {new}"]
        return "\n".join([*self._within(node, instruction, new, bound), *top])


def _is_overwritten(switch: Node) -> bool:
    """Start-up code may clear every register, sp too, before it sets the stack up."""
    node, seen = switch.next, set[Node]()
    while node and node not in seen and node.role is Role.PLAIN and not node.reads >> SP & 1:
        if node.stack_change is StackChange.SWITCH:
            return True
        seen.add(node)
        node = node.next
    return False


def _restart(new_sp: str, live: list[int], scratch: Scratch) -> str:
    """The routine needs the temporaries, so those that are live wait in other registers."""
    pairs = [(NAMES[register], other) for register, other in zip(live, scratch.names, strict=True)]
    parked = [f"mv {other}, {register}" for register, other in pairs]
    fetched = [f"mv {register}, {other}" for register, other in pairs]
    return "\n".join([*parked, new_sp, f"jal {NAMES[T2]}, restart", *fetched])


def _switch_stack(node: Node, instruction: Instruction, frame: _Frame, has_tokens: bool, has_traps: bool) -> None:
    tasks, value = frame.shadow.memory.tasks, new_sp(frame.shadow.frames, node)
    stack = tasks.main_stack.shifted(tasks.first_sp - tasks.main_stack.end) if tasks else frame.shadow.memory.stack
    hint = value.number if value is not None and value.kind in (Kind.CONSTANT, Kind.NEAR) else None
    if hint == 0 and _is_overwritten(node):
        node.replace(Patch("addi zero, zero, 0"))
        return
    if hint is None or not stack.start < hint <= stack.end:
        where = "an address that is not known" if hint is None else f"{hint:#010x}, outside the stack {stack}"
        raise RefusalError(node.address, f"the firmware switches sp to {where}", ONLY_CHECK_CALLS, ONLY_CFI)
    # What a temporary held on entry means nothing, although a first task may inherit it.
    live = [n for n in bits(node.live_out & _RESTART_USES) if number_of(node.before.registers[n], Kind.ENTRY) != n]
    if has_tokens or tasks or (has_traps and not live):  # a handler may start the firmware again
        restart = partial(_restart, new_sp_into(node, instruction, NAMES[T1]), live)
        node.replace(Patch(restart, scratch=len(live), keep=_RESTART_USES | node.reads, moves_sp=True))
    elif instruction.name != CONSTANT:
        new_sp_into(node, instruction, "t1")  # refuses early what it cannot express
        node.replace(Patch(partial(frame.switch, node, instruction), scratch=2, moves_sp=True))


def _record_on_the_way_in(function: Function, frame: _Frame) -> None:
    """A path with a fixed frame that joins one without must bring the record along."""
    depth = frame.shadow.frames.depth
    for node in function.nodes:
        now = depth(node.after)
        if now is not None and any(depth(successor.before) is None for successor in node.successors):
            if now < frame.floor:
                raise RefusalError(
                    node.address,
                    "paths with different stack depths meet here",
                    LEAVE_IT_OUT,
                )
            (node.insert_after if node.role is Role.PLAIN else node.insert_before)(
                Patch(partial(frame.record, now), scratch=3)
            )


def _by_constant(amount: int, scratch: Scratch) -> str:
    return "\n".join(add_constant("sp", "sp", amount, "".join(scratch.names)))


def protect_stack_pointer(
    function: Function, shadow: Shadow, has_token: bool, any_tokens: bool, has_traps: bool
) -> None:
    frames, width = shadow.frames, shadow.width
    dynamic = [node for node in function.nodes if frames.depth(node.before) is None]
    lowest = min((slot for node in dynamic for slot in frames.return_slots(node.before)), default=0)
    frame = _Frame(shadow, floor=width - lowest + width * has_token)
    for node in function.nodes:
        if not node.stack_change or not node.instruction or node.replacement:
            continue
        before, after = frames.depth(node.before), frames.depth(node.after)
        if node.stack_change is StackChange.SWITCH:
            _switch_stack(node, node.instruction, frame, any_tokens, has_traps)
        elif after is None:
            new_sp_into(node, node.instruction, "t1")
            node.replace(Patch(partial(frame.resize, node, node.instruction), scratch=3, moves_sp=True))
        elif before is None:
            node.replace(Patch(partial(frame.restore, node), scratch=2, moves_sp=True))
        else:
            node.replace(
                Patch(partial(_by_constant, before - after), scratch=not -2048 <= before - after < 2048, moves_sp=True)
            )
    if dynamic:
        _record_on_the_way_in(function, frame)
