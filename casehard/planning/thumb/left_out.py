"""What code that is left out must not do, as the hardened code around it would then fail."""

from __future__ import annotations

from collections.abc import Iterator

from casehard.isa.thumb import system
from casehard.isa.thumb.registers import CONTROL, PSP
from casehard.model.errors import RefusalError
from casehard.model.settings import INLINE_CHECKS
from casehard.planning.left_out import comes_back, jumps_to_the_unknown, not_left_out, refuse_old_code, runs_as_it_is
from casehard.planning.plan import Plan
from casehard.planning.thumb.stores import mpu_taken, writes_mpu
from casehard.rewriter.program import Function, Node, Program, StackChange
from casehard.rewriter.thumb.transfer import FRAMES
from casehard.rewriter.thumb.vector_tables import accesses_of_vtor, tables_set
from casehard.rewriter.values import Kind, number_of


def _takes_over(program: Program, function: Function, virtual: bool) -> Iterator[tuple[Node, str]]:
    """Yields each node that takes the vectors, the mode or the stack away from us, with what it does.

    With `virtual`, the firmware's VTOR is only a word in memory, so that even to read the register is wrong.
    """
    for node, access in accesses_of_vtor(function):
        if virtual or (access.store and tables_set(program, function, node, access) - {program.vector_table.start}):
            yield node, "uses VTOR"
    for node in function.nodes:
        write = node.instruction if node.instruction and node.instruction.name == "msr" else None
        special, value = (write.operands.get("k"), node.before.registers[write.n]) if write else (None, None)
        if special == PSP or (special == CONTROL and number_of(value, Kind.CONSTANT) not in (0, 4)):
            yield node, "may change the core's mode"
        elif node.stack_change is StackChange.SWITCH and function.address != program.vectors[system.RESET]:
            yield node, "switches stacks"
        elif jumps_to_the_unknown(node, FRAMES):
            yield node, "jumps with an sp that cannot be told"


def check_left_out(program: Program, function: Function, plan: Plan) -> None:
    """Refuses old code that would undo the plan. A bootloader may hand over for good, but not under our MPU."""
    if not runs_as_it_is(plan, function):
        return
    virtual = plan.moves_vectors and function.stays
    if plan.mpu and any(writes_mpu(node, access) for node, _, access in function.stores()):
        raise mpu_taken(function.address)
    refuse_old_code(program, function, plan)
    for node, action in _takes_over(program, function, virtual) if plan.shadow or plan.memory.guard else ():
        if comes_back(program, node):
            raise not_left_out(program, function, node, f"{action}, and hardened code runs after that")
        if plan.mpu:
            reason = "the image that this code starts would run under the MPU settings of this one"
            raise RefusalError(node.address, reason, "harden it with --isolation checks", INLINE_CHECKS)
