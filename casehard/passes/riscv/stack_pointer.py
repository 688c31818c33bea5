"""The RISC-V listings that keep sp trustworthy. `passes/stack_pointer.py` decides where they go."""

from __future__ import annotations

from functools import partial

from casehard.isa.instruction import Instruction, bits
from casehard.isa.riscv.items import add_constant
from casehard.isa.riscv.registers import NAMES, NUMBERS, SP, T0, T1, T2
from casehard.model.errors import only_cfi_possible
from casehard.passes.riscv.shadow_stack import Shadow
from casehard.passes.stack_pointer import StackPointer, require_same_stack
from casehard.planning.plan import Plan
from casehard.rewriter.program import Function, Node, Patch, Role, Scratch, StackChange
from casehard.rewriter.riscv.fetch import CONSTANT
from casehard.rewriter.riscv.transfer import new_sp
from casehard.rewriter.values import Kind, number_of

_RESTART_USES = 1 << T0 | 1 << T1 | 1 << T2 | 1 << NUMBERS["t3"] | 1 << NUMBERS["t4"]


def new_sp_into(node: Node, instruction: Instruction, register: str) -> str:
    """Returns the line that puts in `register` what the instruction would put in sp."""
    name, first = instruction.name, NAMES[instruction.n]
    if name == CONSTANT:
        return f"li {register}, {instruction.imm}"
    if name in ("lw", "ld"):
        return f"{name} {register}, {instruction.imm}({first})"
    if name in ("addi", "andi", "add", "sub", "and"):
        return f"{name} {register}, {first}, {NAMES[instruction.m] if instruction.imm is None else instruction.imm}"
    raise only_cfi_possible(node.address, f"the firmware switches stacks with {name}")


def _is_overwritten(switch: Node) -> bool:
    """Returns whether sp is loaded again before it is used, as where start-up code clears every register."""
    node, seen = switch.next, set[Node]()
    while node and node not in seen and node.role is Role.PLAIN and not node.reads >> SP & 1:
        if node.stack_change is StackChange.SWITCH:
            return True
        seen.add(node)
        node = node.next
    return False


def _restart(new_sp: str, live: list[int], scratch: Scratch) -> str:
    """Calls `restart`. It needs the temporaries, so those that are live wait in other registers."""
    pairs = [(NAMES[register], other) for register, other in zip(live, scratch.names, strict=True)]
    parked = [f"mv {other}, {register}" for register, other in pairs]
    fetched = [f"mv {register}, {other}" for register, other in pairs]
    return "\n".join([*parked, new_sp, f"jal {NAMES[T2]}, restart", *fetched])


class RiscVStackPointer(StackPointer):
    def __init__(self, shadow: Shadow, plan: Plan, has_handlers: bool) -> None:
        super().__init__(shadow.frames, plan)
        self._shadow, self._has_handlers = shadow, has_handlers

    def _above_stack_start(self, node: Node, instruction: Instruction, new: str, bound: str) -> list[str]:
        """Returns the lines that put the new sp in `new`, align it, and check it against the start of the stack."""
        aligned = [new_sp_into(node, instruction, new), f"andi {new}, {new}, {-self.frames.width}"]
        return [*aligned, f"li {bound}, {self.stack.start}", f"bltu {new}, {bound}, violation_stack"]

    def switch_stack(self, function: Function, node: Node, instruction: Instruction) -> Patch | None:
        """Checks a new sp against both ends of the stack. With tasks, `setjmp` or handlers, `restart` does.

        mv sp, a0      →    mv   a5, a0                        or    mv  t1, a0
                            andi a5, a5, -4                          jal t2, restart
                            li   a4, STACK_START
                            bltu a5, a4, violation_stack
                            li   a4, STACK_END
                            bltu a4, a5, violation_stack
                            mv   sp, a5
        """
        value = new_sp(self.frames, node)
        if number_of(value, Kind.CONSTANT) == 0 and _is_overwritten(node):
            return Patch("addi zero, zero, 0")
        require_same_stack(node, value, self.first_stack)
        # What a temporary held on entry means nothing, although a first task may inherit it.
        live = [number for number in bits(node.live_out & _RESTART_USES) if not node.before.holds_entry_value(number)]
        new_sp_in_t1 = new_sp_into(node, instruction, "t1")  # refuses now what no listing could express
        if self.needs_restart or (self._has_handlers and not live):  # a handler may start the firmware again
            restart = partial(_restart, new_sp_in_t1, live)
            return Patch(restart, scratch=len(live), keep=_RESTART_USES | node.reads, moves_sp=True)

        def listing(scratch: Scratch) -> str:
            new, bound = scratch.names
            lines = self._above_stack_start(node, instruction, new, bound)
            lines += [f"li {bound}, {self.stack.end}", f"bltu {bound}, {new}, violation_stack", f"mv sp, {new}"]
            return "\n".join(lines)

        return None if instruction.name == CONSTANT else Patch(listing, scratch=2, moves_sp=True)

    def _entry_sp(self, node: Node, register: str, minus: int, spare: str) -> list[str]:
        """Returns the lines that put the entry sp, less `minus`, in the register: from sp, or else from the record."""
        if (now := self.frames.depth(node.before)) is not None:
            return add_constant(register, "sp", now - minus)
        return [*self._shadow.load(register, 0), *add_constant(register, register, -minus, spare)]

    def resize_frame(self, node: Node, instruction: Instruction, least: int) -> Patch:
        """Keeps the new sp between the stack's start and the frame's fixed part, and records the entry sp.

        sub sp, sp, a0      →    sub  t6, sp, a0
                                 andi t6, t6, -4
                                 li   t5, STACK_START
                                 bltu t6, t5, violation_stack
                                 addi t5, sp, DEPTH - LEAST
                                 bltu t5, t6, violation_stack
                                 mv   sp, t6
                                 addi t5, t5, LEAST
                                 lui  t6, DISTANCE
                                 add  t6, t6, sp
                                 sw   t5, 0(t6)
        """
        new_sp_into(node, instruction, "t1")  # refuses now what the listing could not express

        def listing(scratch: Scratch) -> str:
            new, entry, spare = scratch.names
            lines = self._above_stack_start(node, instruction, new, entry)
            lines += [*self._entry_sp(node, entry, least, spare), f"bltu {entry}, {new}, violation_stack"]
            lines += [f"mv sp, {new}", *add_constant(entry, entry, least, spare)]
            lines += [*self._shadow.check_task_limit(new, spare), *self._shadow.store(entry, 0, new, spare)]
            return "\n".join(lines)

        return Patch(listing, scratch=3, moves_sp=True)

    def restore_frame(self, node: Node) -> Patch:
        """Takes sp from the record, and not from the frame pointer.

        addi sp, s0, -16      →    lui  a5, DISTANCE
                                   add  a5, a5, sp
                                   lw   a5, 0(a5)
                                   addi a5, a5, -16
                                   mv   sp, a5
        """

        def listing(scratch: Scratch) -> str:
            register, spare = scratch.names
            lines = self._entry_sp(node, register, self.frames.depth(node.after) or 0, spare)
            return "\n".join([*lines, f"mv sp, {register}"])

        return Patch(listing, scratch=2, moves_sp=True)

    def add_to_sp(self, amount: int) -> Patch:
        """Replaces `addi sp, s0, -16` in a fixed frame with `addi sp, sp, AMOUNT`."""

        def listing(scratch: Scratch) -> str:
            return "\n".join(add_constant("sp", "sp", amount, "".join(scratch.names)))

        return Patch(listing, scratch=0 if -2048 <= amount < 2048 else 1, moves_sp=True)

    def record_entry_sp(self, depth: int) -> Patch:
        return self._shadow.write_slot(
            0, lambda scratch: add_constant(scratch.names[0], "sp", depth + scratch.sp_shift)
        )
