"""What code that is left out must not do, as the hardened code around it would then fail."""

from __future__ import annotations

from casehard.isa.riscv import machine
from casehard.model.errors import RefusalError
from casehard.model.settings import INLINE_CHECKS
from casehard.planning.left_out import comes_back, jumps_to_the_unknown, not_left_out, refuse_old_code, runs_as_it_is
from casehard.planning.plan import Plan
from casehard.rewriter.program import Function, StackChange
from casehard.rewriter.riscv.lift import RiscVProgram


def check_left_out(program: RiscVProgram, function: Function, plan: Plan) -> None:
    """Refuses old code that would undo the plan. A bootloader may hand over for good, but not under our PMP."""
    if not runs_as_it_is(plan, function):
        return
    refuse_old_code(program, function, plan)
    for node in function.nodes if plan.memory.records else ():
        found = node.instruction
        csr = found.operands["c"] if found and found.name.startswith("csrr") else None
        takes_over = csr in (machine.MTVEC, machine.MSCRATCH) or node.stack_change is StackChange.SWITCH
        takes_over |= jumps_to_the_unknown(node, program.frames)
        if takes_over and comes_back(program, node):
            action = "uses mtvec, mscratch or another stack, and hardened code follows"
            raise not_left_out(program, function, node, action)
        writes_status = found and machine.written_csr(found) == machine.MSTATUS
        changes_mode = found and (found.name == "mret" or (writes_status and not found.name.endswith(("si", "ci"))))
        if plan.pmp and (takes_over or changes_mode or csr in machine.PMP_REGISTERS):
            reason = f"{program.name_of(function.address)}, which is left out, would upset the PMP's use"
            raise RefusalError(node.address, reason, "choose --isolation checks", INLINE_CHECKS)
