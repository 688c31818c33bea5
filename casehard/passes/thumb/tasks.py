"""A Cortex-M kernel's own instructions: the return to another context, and the writes to PSP and CONTROL.

bx lr      →    mov r0, lr        with an EXC_RETURN that the kernel has loaded or changed
                b   switch
"""

from __future__ import annotations

from functools import partial

from casehard.isa.instruction import Instruction
from casehard.isa.thumb.core import Core
from casehard.isa.thumb.registers import CONTROL, LOW, LR, NAMES, PSP
from casehard.model.errors import AUDIT_INSTEAD, RefusalError
from casehard.rewriter.program import Function, Node, Patch, Role, Scratch, StackChange
from casehard.rewriter.thumb.lower import load_into

_UNPRIVILEGED, _PROCESS_STACK = 1, 2


def _off_process_stack(source: str, scratch: Scratch) -> str:
    """Writes PSP, but only while that is not the stack in use.

    msr psp, r0      →    mrs  r1, control
                          lsls r1, r1, #30
                          bmi  violation_context
                          msr  psp, r0
    """
    mode = scratch.names[0]
    lines = [f"mrs {mode}, control", f"lsls {mode}, {mode}, #30", "bmi refuse", f"msr psp, {source}", "b done"]
    return "\n".join([*lines, "refuse:", "b violation_context", "done:"])


def _same_mode(source: int, scratch: Scratch) -> str:
    """Writes CONTROL if that changes neither the privilege nor the stack, and is otherwise a violation.

    A handler may ask for another stack: the core ignores that, or EXC_RETURN overrides it.
    """
    mode, value = scratch.names[0], NAMES[source] if source in LOW else scratch.names[1]
    lines = [f"mov {value}, {NAMES[source]}"] if source not in LOW else []
    lines += [f"mrs {mode}, control", f"eors {mode}, {mode}, {value}", f"lsls {mode}, {mode}, #30", "bne differs"]
    lines += [f"msr control, {value}", "b done", "differs:", f"lsls {mode}, {mode}, #1", "bne refuse"]
    lines += [f"mrs {mode}, ipsr", f"cmp {mode}, #0", "bne done", "refuse:", "b violation_context", "done:"]
    return "\n".join(lines)


def _bits_set(node: Node, write: Instruction, function: Function) -> int:
    """Returns the bits that a write to CONTROL is known to set."""
    if (value := node.before.constant(write.n)) is not None:
        return value
    sources = [source.instruction for source in function.predecessors()[node]]
    return sum({source.imm or 0 for source in sources if source and (source.name, source.d) == ("orr", write.n)})


def require_privilege(node: Node, write: Instruction, function: Function) -> None:
    """Refuses a write to CONTROL that drops the privilege."""
    if _bits_set(node, write, function) & _UNPRIVILEGED:
        raise RefusalError(node.address, "the firmware drops its privilege", AUDIT_INSTEAD)


def _write_control(node: Node, write: Instruction, function: Function) -> None:
    require_privilege(node, write, function)
    requested = _bits_set(node, write, function)
    if requested & _PROCESS_STACK and not function.is_handler and not any(function.with_role(Role.RESUME)):
        reason = "thread code moves to the process stack, which only an exception return may do"
        raise RefusalError(node.address, reason, AUDIT_INSTEAD)
    node.replace(Patch(partial(_same_mode, write.n), scratch=1 if write.n in LOW else 2, sets_flags=True))


def follow_switches(function: Function, core: Core) -> None:
    """Leads each return to another context through the routine `switch`, and checks PSP and CONTROL."""
    for node in function.nodes:
        if (instruction := node.instruction) is None:
            continue
        special = instruction.operands.get("k") if instruction.name == "msr" else None
        if node.role is Role.RESUME:
            loaded = load_into(instruction, LR, core.is_armv6m) if instruction.access else ""
            request = "lr" if instruction.access else NAMES[instruction.m]
            first = core.load_constant("r0", int.from_bytes(node.literal, "little")) if node.literal else ""
            node.replace(Patch((first or f"{loaded}\nmov r0, {request}") + "\nb switch"))
        elif special == PSP and not function.is_handler:
            node.replace(Patch(partial(_off_process_stack, NAMES[instruction.n]), scratch=1, sets_flags=True))
        elif special == CONTROL:
            _write_control(node, instruction, function)
        elif node.stack_change is StackChange.SWITCH and function.is_handler:
            reason = "a handler changes the main stack pointer, as a kernel does whose tasks run on the main stack"
            raise RefusalError(node.address, reason, AUDIT_INSTEAD)
