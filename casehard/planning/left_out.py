"""What code that is left out must not do on any architecture."""

from __future__ import annotations

from casehard.isa.instruction import Flow
from casehard.model.errors import ONLY_CHECK_CALLS, RefusalError
from casehard.model.settings import INLINE_CHECKS, ONLY_CFI
from casehard.planning.plan import Plan
from casehard.rewriter.frames import Frames
from casehard.rewriter.program import Function, Node, Program, Role


def not_left_out(program: Program, function: Function, node: Node, action: str) -> RefusalError:
    """Returns the refusal for old code that does `action`, which the hardened code would not survive."""
    wish = "be left out" if function.stays else "keep its old code"
    reason = f"{program.name_of(function.address)} cannot {wish}: it {action}"
    return RefusalError(node.address, reason, ONLY_CHECK_CALLS, ONLY_CFI)


def runs_as_it_is(plan: Plan, function: Function) -> bool:
    """Returns whether the function's old code can still run: it is left out, or has no room for an entry stub."""
    keeps_old_code = function.address in plan.entry_stubs.keep_old_code and not function.is_handler
    return function.stays or (keeps_old_code and function.referenced and function.certain)


def jumps_to_the_unknown(node: Node, frames: Frames) -> bool:
    """Returns whether the node is a jump that was not followed, made with an unknown sp."""
    is_jump = node.role is Role.STOP and node.instruction is not None and node.instruction.flow is Flow.INDIRECT_JUMP
    return is_jump and frames.depth(node.before) is None


def comes_back(program: Program, start: Node) -> bool:
    """Returns whether hardened code runs after this node.

    A call through an unknown pointer is taken to start another image.
    """
    seen, pending = {(start, False)}, [(start, False)]
    while pending:
        node, is_called = pending.pop()
        callee = program.functions.get(node.known_callee or -1)
        if (callee and not callee.stays) or (node.role in (Role.RETURN, Role.TAIL_CALL) and not is_called):
            return True
        onward = [
            (successor, is_called) for successor in node.successors if callee or node.role is not Role.INDIRECT_CALL
        ]
        fresh = {*onward, *([(callee.nodes[0], True)] if callee else [])} - seen
        seen |= fresh
        pending += fresh
    return False


def refuse_old_code(program: Program, function: Function, plan: Plan) -> None:
    """Refuses old code that would run from RAM, which an MPU or a PMP forbids, or that calls `setjmp` or switches.

    A hardened `longjmp` or task switch would find no record of this code's context.
    """
    if (plan.mpu or plan.pmp) and function.code and not program.image.read(function.address, 2):
        reason = "code that is not hardened may call this function in RAM, where it cannot run"
        raise RefusalError(function.address, reason, "choose --isolation checks", INLINE_CHECKS)
    for node in function.nodes if plan.shadow else ():
        if node.role is Role.RESUME or node.known_callee in plan.setjmp:
            raise not_left_out(program, function, node, "calls setjmp or switches tasks")
