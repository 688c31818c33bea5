"""The kinds of instruction that the pass domains must treat. Its verifier has rules of its own for them."""

from __future__ import annotations

from casehard.isa.instruction import NO_REGISTER, Access, Instruction
from casehard.isa.thumb.arithmetic import displacement
from casehard.isa.thumb.registers import CONTROL, MSP, PSP, SP, STACK_LIMITS

_LARGEST_FRAME = 1 << 20
_FLAGS_ALONE = 0  # APSR


def goes_through_sp(access: Access) -> bool:
    """Returns whether an access stays near sp, which lies far from the system registers."""
    return access.base == SP and access.index == NO_REGISTER


def replaces_sp(instruction: Instruction) -> bool:
    """Returns whether the instruction does more to sp than add a small constant."""
    if not instruction.writes >> SP & 1:
        return False
    if access := instruction.access:
        loads_sp = not access.store and not access.floating and SP in access.registers
        return loads_sp or access.base != SP or not access.writeback
    step = displacement(instruction) if instruction.n == SP else None
    return step is None or abs(step) > _LARGEST_FRAME


def is_for_kernel_alone(instruction: Instruction, has_traps: bool) -> bool:
    """Returns whether no task may run this. Without privilege the masks do nothing, and the core would not say so."""
    special = instruction.operands.get("k")
    if has_traps:
        return instruction.name.startswith("cps") or (instruction.name in ("msr", "mrs") and special != _FLAGS_ALONE)
    return instruction.name == "msr" and special in (MSP, PSP, CONTROL, *STACK_LIMITS)
