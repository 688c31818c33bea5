"""Chooses a Cortex-M's memory layout, so that its MPU can enforce it."""

from __future__ import annotations

from dataclasses import dataclass

from casehard.isa.thumb import system
from casehard.isa.thumb.mpu import USUAL_REGIONS
from casehard.model.errors import RefusalError
from casehard.model.memory import MemoryMap
from casehard.model.options import SHADOW_STACK, STORE_HARDENING, Options
from casehard.model.ranges import align_up
from casehard.passes.placement import Placement, placement_assumptions, placements, stack_and_guard
from casehard.passes.target import Target
from casehard.passes.thumb.mpu_plan import MpuPlan, plan_mpu
from casehard.rewriter.program import Program
from casehard.verify.thumb.routines import FRAME_COPY_SIZE, RECORD_SIZE, RECORDS_HEADER

_DEEPEST_NESTING = 18  # sixteen priority levels, HardFault and NMI


@dataclass(frozen=True)
class MemoryPlan:
    memory: MemoryMap
    mpu: MpuPlan | None
    assumptions: list[str]


def _immediate_step(distance: int) -> int:
    return 1 << max(3, abs(distance).bit_length() - 8)


def _records_size(program: Program) -> int:
    depth = min(len(program.vectors) - 1, _DEEPEST_NESTING)
    return align_up(RECORDS_HEADER + depth * (RECORD_SIZE + FRAME_COPY_SIZE), 8)


def _bit_band_choices(program: Program, arch: str, target: Target) -> tuple[bool, ...]:
    """The alias stays writable if the regions suffice, and must if the firmware names it."""
    aliases = [system.bit_band_alias(span) for span in target.ram]
    if arch == "armv8m" or not any(alias.size for alias in aliases):
        return (False,)
    named = any(address in alias for alias in aliases for address in program.used_by_code)
    return (True,) if named else (True, False)


def plan_memory(program: Program, options: Options, arch: str, target: Target) -> MemoryPlan:
    stack, guard = stack_and_guard(target) if STORE_HARDENING in options.passes else (target.stack, None)
    choices = [Placement(None, None, None)]
    if SHADOW_STACK in options.passes:
        choices = placements(program, options, target, stack, guard, _records_size(program), _immediate_step)
    for bit_band in _bit_band_choices(program, arch, target):
        for shadow, records, block in choices:
            mpu = plan_mpu(arch, target.ram, guard, block, bit_band) if guard else None
            if mpu is None or len(mpu.regions) <= USUAL_REGIONS:
                memory = MemoryMap(tuple(target.flash), tuple(target.ram), stack, guard, shadow, records)
                return MemoryPlan(memory, mpu, list(placement_assumptions(options, target, stack, block)))
    reason = f"the memory map needs more than the MPU's {USUAL_REGIONS} regions"
    raise RefusalError(stack.start, reason, "give fewer --ram ranges, with rounder bounds")
