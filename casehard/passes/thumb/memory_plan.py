"""Finds room in RAM for the stack guard, the shadow stack and the dispatcher's records."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from casehard.isa.thumb import system
from casehard.isa.thumb.mpu import GRANULE, USUAL_REGIONS
from casehard.isa.thumb.sequences import immediate_above
from casehard.model.errors import RefusalError
from casehard.model.memory import MemoryMap
from casehard.model.options import SHADOW_STACK, STORE_HARDENING, Options
from casehard.model.ranges import Range, align_down, align_up, covered, without
from casehard.passes.target import Target
from casehard.passes.thumb.mpu_plan import MpuPlan, plan_mpu
from casehard.rewriter.program import Program
from casehard.verify.thumb.routines import FRAME_COPY_SIZE, RECORD_SIZE, RECORDS_HEADER

_LARGE_STACK = 8192
_DEEPEST_NESTING = 18  # sixteen priority levels, HardFault and NMI


@dataclass(frozen=True)
class MemoryPlan:
    memory: MemoryMap
    mpu: MpuPlan | None
    assumptions: list[str]


def _stack_and_guard(target: Target) -> tuple[Range, Range]:
    """The guard goes below the stack, or into its last bytes where variables come right up to it."""
    size = 1024 if target.stack.size >= _LARGE_STACK else 256
    for end in (align_down(target.stack.start, size), align_up(target.stack.start, size) + size):
        guard = Range(end - size, end)
        inside_stack = target.stack.covers(guard)
        if guard.start >= 0 and end < target.stack.end:
            if inside_stack or not any(Range(guard.start, target.stack.start).overlaps(span) for span in target.statics):
                return Range(end, target.stack.end), guard
    raise RefusalError(target.stack.start, "the stack is too small to hold its guard", "give a larger --stack")


def _rooms(program: Program, options: Options, target: Target, stack: Range, guard: Range | None) -> list[tuple[Range, bool]]:
    """Free RAM, best first, and whether it is the heap's room below the stack."""
    taken = [*target.statics, stack, target.stack, *([guard] if guard else [])]
    if options.spare_ram:
        return [(span, False) for span in without(options.spare_ram, taken)]
    bottom = guard.start if guard else stack.start
    free = without(target.ram, taken)
    below = [span for span in free if span.end == bottom]
    sections = [section.span for section in program.image.sections if section.address >= stack.end]
    above = without((span for span in free if span.start >= stack.end and covered(Range(stack.start, span.end), target.ram)), sections)
    unused = [span for span in above if not any(span.start < address < span.end - 4 for address in program.mentioned)]
    others = [span for span in free if span not in below and not any(span.start <= address < span.end for address in program.mentioned)]
    return [*((span, False) for span in reversed(unused)), *((span, True) for span in below), *((span, False) for span in others)]


def _placements(room: Range, stack: Range, records_size: int, guard: Range | None) -> Iterator[tuple[Range, Range, Range]]:
    """The shadow, the records and the protected block around them, ever more coarsely aligned, at the room's far end."""
    for bits in range(5, 22):
        granule = 1 << bits
        end = align_down(room.end, granule)
        if guard and room.end == guard.start and align_up(room.end, granule) <= guard.end:
            end = align_up(room.end, granule)  # the guard's own region overrides this one
        exact = min(end, room.end) - stack.end
        distance = -immediate_above(-exact) if exact < 0 else exact >> max(0, exact.bit_length() - 8) << max(0, exact.bit_length() - 8)
        if abs(distance - exact) > stack.size // 8 + GRANULE:
            distance = align_down(exact, 8)  # one more instruction in each prologue, but less RAM
        shadow = stack.shifted(align_down(distance, 8))
        records = Range(shadow.start - records_size, shadow.start)
        block = Range(align_down(records.start, granule), end)
        if block.start >= room.start:
            yield shadow, records, block


def _records_size(program: Program) -> int:
    depth = min(len(program.vectors) - 1, _DEEPEST_NESTING)
    return align_up(RECORDS_HEADER + depth * (RECORD_SIZE + FRAME_COPY_SIZE), 8)


def _fitting_mpu(arch: str, target: Target, guard: Range, block: Range | None, bit_band: bool) -> MpuPlan | None:
    plan = plan_mpu(arch, target.ram, guard, block, bit_band)
    return plan if len(plan.regions) <= USUAL_REGIONS else None


def _bit_band_choices(program: Program, arch: str, target: Target) -> tuple[bool, ...]:
    aliases = [system.bit_band_alias(span) for span in target.ram]
    if arch == "armv8m" or not any(alias.size for alias in aliases):
        return (False,)
    mentioned = any(address in alias for alias in aliases for address in program.mentioned)
    return (True,) if mentioned else (True, False)


def plan_memory(program: Program, options: Options, arch: str, target: Target) -> MemoryPlan:
    stack, guard = _stack_and_guard(target) if STORE_HARDENING in options.passes else (target.stack, None)
    flash, ram = tuple(target.flash), tuple(target.ram)
    notes = [f"the stack never reaches its last {stack.start - target.stack.start} bytes, which hold the guard"] * (stack.start > target.stack.start)
    records_size = _records_size(program)
    rooms = _rooms(program, options, target, stack, guard) if SHADOW_STACK in options.passes else []
    found_room = SHADOW_STACK not in options.passes
    for bit_band in _bit_band_choices(program, arch, target):
        if SHADOW_STACK not in options.passes:
            mpu = guard and _fitting_mpu(arch, target, guard, None, bit_band)
            if mpu or not guard:
                return MemoryPlan(MemoryMap(flash, ram, stack, guard), mpu, notes)
        for room, is_heap in rooms:
            for shadow, records, block in _placements(room, stack, records_size, guard):
                found_room = True
                mpu = guard and _fitting_mpu(arch, target, guard, block, bit_band)
                if mpu or not guard:
                    if is_heap:
                        taken = target.stack.start - block.start
                        notes.append(f"the heap stays below {block.start:#010x}: the shadow stack takes the last {taken} bytes of its room (--spare-ram)")
                    elif not options.spare_ram:
                        notes.append(f"RAM at {block} is unused, and holds the shadow stack (--spare-ram)")
                    return MemoryPlan(MemoryMap(flash, ram, stack, guard, shadow, records), mpu, notes)
    if found_room:
        reason = f"the memory map needs more than the MPU's {USUAL_REGIONS} regions"
        raise RefusalError(stack.start, reason, "give fewer --ram ranges, with rounder bounds")
    reason = f"there is no free RAM for a shadow stack of {stack.size + records_size} bytes"
    raise RefusalError(stack.start, reason, "name some with --spare-ram or --ram, or give a smaller --stack")
