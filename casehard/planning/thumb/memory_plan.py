"""Chooses a Cortex-M's memory layout, so that its MPU or the inline checks can enforce it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

from casehard.isa.thumb import system
from casehard.isa.thumb.core import Core
from casehard.isa.thumb.mpu import USUAL_REGIONS
from casehard.model.errors import RefusalError
from casehard.model.memory import KEPT_SIZE, MemoryMap
from casehard.model.options import SHADOW_STACK, STORE_HARDENING, Options, regions_for
from casehard.model.ranges import Range, align_down, align_up, common, without
from casehard.model.settings import INLINE_CHECKS
from casehard.passes.long_jumps import setjmp_functions
from casehard.planning.spare_flash import data_pages
from casehard.planning.stack_layout import StackRequest, stack_layouts
from casehard.planning.target import Target
from casehard.planning.task_area import AreaRequest, task_areas
from casehard.planning.task_list import has_tasks, listed_tasks
from casehard.planning.thumb.mpu_plan import MpuPlan, plan_mpu
from casehard.planning.thumb.openings import beside, devices_beside, find_openings
from casehard.planning.thumb.stores import owns_mpu
from casehard.rewriter.program import Program
from casehard.rewriter.thumb.transfer import FRAMES
from casehard.runtime.thumb import FRAME_COPY_SIZE, RECORD_SIZE, RECORDS_HEADER
from casehard.runtime.thumb.tasks import LAYOUT, MARK_SIZE

_MOST_TRIES = 400


@dataclass(frozen=True)
class MemoryPlan:
    target: Target  # with the stack that was chosen
    memory: MemoryMap
    mpu: MpuPlan | None
    assumptions: list[str]
    windows: list[Range]  # what inline checks let through, likeliest first


class _Opened(NamedTuple):
    """What an MPU opens beside RAM and the usual peripherals."""

    devices: list[Range]
    bit_band: bool
    assumptions: list[str]


def _immediate_step(distance: int) -> int:
    return 1 << max(3, abs(distance).bit_length() - 8)


def _records_size(program: Program, arch: str, extra: int = 0) -> int:
    depth = min(len(program.vectors) - 1, system.deepest_nesting(arch))
    return align_up(KEPT_SIZE + RECORDS_HEADER + depth * (extra + RECORD_SIZE + FRAME_COPY_SIZE), 8)


def _bit_band_choices(program: Program, arch: str, target: Target) -> tuple[bool, ...]:
    """The alias stays writable if the regions suffice, and must if the firmware names it."""
    aliases = [system.bit_band_alias(span) for span in target.ram]
    if arch == "armv8m" or not any(alias.size for alias in aliases):
        return (False,)
    named = any(address in alias for alias in aliases for address in program.used_by_code)
    return (True,) if named else (True, False)


def _open_guard_size(program: Program, arch: str) -> int:
    return system.CHECKED_SLACK + system.exception_room(arch, len(program.vectors) - 1)


def _windows(program: Program, options: Options, arch: str, target: Target, memory: MemoryMap) -> list[Range]:
    """Main RAM is the piece that holds most of the variables, and comes first; then the stack's."""
    secret = [span for span in (memory.shadow, memory.records) if span]
    secret += memory.tasks.stacks if memory.tasks and memory.tasks.isolated else ()
    words = (Range(align_up(span.start, 4), align_down(span.end, 4)) for span in target.ram)
    ram = without(words, secret)
    aliases = map(system.bit_band_alias, ram) if arch in ("armv7m", "armv7em") else ()
    closed = [*secret, *target.flash, *options.exempt.external, *map(system.bit_band_alias, [*secret, *target.flash])]
    windows = without([*beside(ram, secret, options), system.PERIPHERALS, *memory.devices, *aliases], closed)

    pages = common(data_pages(program.image, options), [system.CODE_REGION])

    def rank(window: Range) -> tuple[int, bool]:
        return -sum(span.size for span in target.statics if window.covers(span)), not window.covers(memory.stack)

    return [*sorted(windows, key=rank), *pages, *[system.MPU_SETTINGS] * owns_mpu(program)]


def _under_checks(
    program: Program, options: Options, arch: str, target: Target, memory: MemoryMap, assumptions: list[str]
) -> MemoryPlan:
    if STORE_HARDENING not in options.passes:
        return MemoryPlan(target, memory, None, assumptions, [])
    openings, secret = find_openings(program, options, target), [*filter(None, (memory.shadow, memory.records))]
    secret += memory.tasks.stacks if memory.tasks and memory.tasks.isolated else ()
    memory = replace(memory, devices=devices_beside(openings.all, secret, options))
    windows = _windows(program, options, arch, target, memory)
    return MemoryPlan(target, memory, None, [*assumptions, *openings.assumptions], windows)


def _mpu_choices(program: Program, options: Options, arch: str, target: Target) -> list[_Opened]:
    """With the most open first: what the firmware does not name gives way when the regions run out."""
    openings, bit_bands = find_openings(program, options, target), _bit_band_choices(program, arch, target)
    devices = [openings.all, openings.named] if openings.unnamed else [openings.named]
    return [_Opened(spans, bit_band, openings.assumptions) for spans in devices for bit_band in bit_bands]


def _under_mpu(
    options: Options,
    arch: str,
    target: Target,
    memory: MemoryMap,
    block: Range | None,
    opened: _Opened,
    assumptions: list[str],
) -> MemoryPlan | None:
    """None if the regions do not suffice."""
    if (guard := memory.guard) is None:
        return MemoryPlan(target, memory, None, assumptions, [])
    memory = replace(memory, devices=devices_beside(opened.devices, [guard, *filter(None, [block])], options))
    mpu = plan_mpu(arch, list(memory.ram), guard, block, opened.bit_band, memory.devices)
    if len(mpu.regions) > regions_for(options, USUAL_REGIONS):
        return None
    return MemoryPlan(target, memory, mpu, [*assumptions, *opened.assumptions], [])


def _too_many_regions(stack: Range, options: Options) -> RefusalError:
    reason = f"the memory map needs more than the MPU's {regions_for(options, USUAL_REGIONS)} regions"
    return RefusalError(stack.start, reason, "give fewer --ram ranges, with rounder bounds", INLINE_CHECKS)


def _plan_tasks(program: Program, options: Options, arch: str, target: Target, core: Core) -> MemoryPlan:
    guarded = STORE_HARDENING in options.passes
    request = AreaRequest(
        listed_tasks(program, options.tasks, 4),
        bool(setjmp_functions(program, FRAMES)),
        LAYOUT,
        _records_size(program, arch, MARK_SIZE),
        _immediate_step,
        open_guard=_open_guard_size(program, arch) * (guarded and core.checks),
        closed_guard=guarded and not core.checks,
    )
    choices = [] if core.checks else _mpu_choices(program, options, arch, target)
    for area in islice(task_areas(program, options, target, request), _MOST_TRIES):
        shadow, records, block = area.placement
        memory = MemoryMap(
            tuple(target.flash), tuple(target.ram), area.stack, area.guard, shadow, records, (), area.plan
        )
        if core.checks or not area.guard:
            return _under_checks(program, options, arch, target, memory, area.assumptions)
        for opened in choices:
            if plan := _under_mpu(options, arch, target, memory, block, opened, area.assumptions):
                return plan
    raise _too_many_regions(target.stack, options)


def plan_memory(program: Program, options: Options, arch: str, target: Target, core: Core) -> MemoryPlan:
    if has_tasks(program, options):
        return _plan_tasks(program, options, arch, target, core)
    guarded, shadowed = STORE_HARDENING in options.passes, SHADOW_STACK in options.passes
    records_size, guard_size = _records_size(program, arch), _open_guard_size(program, arch)
    request = StackRequest(
        records_size=(lambda _: records_size) if shadowed else None,
        step_of=_immediate_step,
        shadowed=shadowed,
        open_guard=(lambda _: guard_size) if guarded and core.checks else None,
        closed_guard=guarded and not core.checks,
        closes_any_address=True,
    )
    if core.checks or not guarded:
        layout = next(stack_layouts(program, options, target, request))
        return _under_checks(program, options, arch, layout.target, layout.memory, layout.assumptions)
    layouts = list(stack_layouts(program, options, target, request))
    for opened in _mpu_choices(program, options, arch, target):
        for layout in layouts:
            block = layout.placement.block
            if plan := _under_mpu(options, arch, layout.target, layout.memory, block, opened, layout.assumptions):
                return plan
    raise _too_many_regions(target.stack, options)
