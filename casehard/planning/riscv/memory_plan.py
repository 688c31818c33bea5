"""Chooses the memory layout, and the PMP entries that enforce it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

from casehard.isa.riscv import machine
from casehard.isa.riscv.machine import EXECUTE, LOCKED, READ, TOP_OF_RANGE, WRITE, PmpEntry
from casehard.model.errors import InputError, RefusalError
from casehard.model.memory import KEPT_SIZE, MemoryMap
from casehard.model.options import PMP, SHADOW_STACK, STORE_HARDENING, Options, regions_for
from casehard.model.ranges import Range, align_down, align_up, common, merged, without
from casehard.model.settings import INLINE_CHECKS
from casehard.passes.long_jumps import setjmp_functions
from casehard.planning.placement import LUI_STEP
from casehard.planning.stack_layout import LARGE_STACK, StackLayout, StackRequest, stack_layouts, usual_guard_size
from casehard.planning.target import Target
from casehard.planning.task_area import AreaRequest, TaskArea, task_areas
from casehard.planning.task_list import has_tasks, listed_tasks
from casehard.rewriter.riscv.lift import RiscVProgram
from casehard.runtime.riscv import HEADER_WORDS, record_words
from casehard.runtime.riscv.tasks import layout

_GRAIN = 32
_OPEN_GUARD = 512


@dataclass(frozen=True)
class MemoryPlan:
    target: Target  # with the stack that was chosen
    memory: MemoryMap
    writable: list[Range]  # empty without store hardening
    pmp: list[PmpEntry]  # empty unless the PMP confines the stores
    assumptions: list[str]


def _records_size(program: RiscVProgram, stack: Range, has_tasks: bool = False) -> int:
    """Traps nest only where a handler lets them. One more record takes the trap that finds no room."""
    records = (8 if stack.size >= LARGE_STACK else 4) + 1 if program.handlers or has_tasks else 0
    return KEPT_SIZE + align_up((HEADER_WORDS + records * record_words(has_tasks)) * program.core.xlen // 8, 16)


def _pmp_entries(flash: list[Range], ram: list[Range], writable: list[Range], locks_flash: bool) -> list[PmpEntry]:
    """Locked entries bind machine mode too, so that flash stays unwritten and RAM never runs, even in a trap."""
    closed = without([Range(0, machine.LAST_PMP_ADDRESS)], writable)
    private = common(closed, ram)
    code = [span for span in without(closed, private) if any(map(span.overlaps, flash))]
    kinds = [(span, LOCKED * locks_flash | READ | EXECUTE) for span in code]
    kinds += [(span, READ) for span in without(closed, code)]
    kinds += [(span, LOCKED | READ | WRITE) for span in common(writable, ram)]
    kinds += [(span, READ | WRITE) for span in without(writable, ram)]
    spans = sorted(kinds)
    ends = [following.start for _, (following, _) in pairwise(spans)] + [spans[-1][0].end]
    return [PmpEntry(end, config | TOP_OF_RANGE) for end, (_, config) in zip(ends, spans, strict=True)]


def _one_stack(program: RiscVProgram, options: Options, isolation: str, target: Target) -> StackLayout:
    guarded, shadowed = STORE_HARDENING in options.passes, SHADOW_STACK in options.passes
    request = StackRequest(
        records_size=partial(_records_size, program) if guarded or shadowed else None,
        step_of=lambda _: LUI_STEP,
        shadowed=shadowed,
        open_guard=usual_guard_size if guarded and isolation != PMP else None,
        closed_guard=guarded and isolation == PMP,
        alignment=16,
    )
    return next(stack_layouts(program, options, target, request))


def _task_area(program: RiscVProgram, options: Options, isolation: str, target: Target) -> TaskArea:
    guarded, xlen = STORE_HARDENING in options.passes, program.core.xlen
    request = AreaRequest(
        listed_tasks(program, options.tasks, xlen // 8),
        bool(setjmp_functions(program, program.frames)),
        layout(xlen),
        _records_size(program, target.stack, has_tasks=True),
        lambda _: LUI_STEP,
        open_guard=_OPEN_GUARD * (guarded and isolation != PMP),
        closed_guard=guarded and isolation == PMP,
    )
    area = next(task_areas(program, options, target, request))
    moved = f"a handler that loads a stack of its own runs on the main stack instead, {area.plan.main_stack} (--stack)"
    return replace(area, assumptions=[*area.assumptions, moved])


def plan_memory(program: RiscVProgram, options: Options, isolation: str, target: Target) -> MemoryPlan:
    hardens_stores, flash = STORE_HARDENING in options.passes, merged([*target.flash, *program.image.loaded])
    area = _task_area(program, options, isolation, target) if has_tasks(program, options) else None
    if area:
        stack, guard, placement, assumptions = area.stack, area.guard, area.placement, area.assumptions
    else:
        target, stack, guard, placement, assumptions = _one_stack(program, options, isolation, target)
    shadow, records, block = placement
    devices = merged(options.devices) or machine.usual_devices([*flash, *target.spare_flash, *target.ram])
    if common(devices, [*flash, *target.ram]):
        raise InputError("--device overlaps flash or RAM")
    memory = MemoryMap(
        tuple(target.flash),
        tuple(target.ram),
        stack,
        guard,
        shadow,
        records,
        tuple(devices),
        area.plan if area else None,
    )
    if not hardens_stores or not guard or not block:
        return MemoryPlan(target, memory, [], [], assumptions)
    opened = common([*target.ram, *devices], [Range(0, machine.LAST_PMP_ADDRESS)])
    if isolation != PMP:
        isolated = area.plan.stacks if area and area.plan.isolated else []
        return MemoryPlan(target, memory, without(opened, [block, *isolated]), [], assumptions)
    rounded = (Range(align_up(span.start, _GRAIN), align_down(span.end, _GRAIN)) for span in opened)
    writable = without(rounded, [guard, block])
    entries = _pmp_entries([*flash, *target.spare_flash], target.ram, writable, not options.privileged.functions)
    most = min(regions_for(options, machine.MOST_PMP_ENTRIES), machine.MOST_PMP_ENTRIES)
    if len(entries) > most:
        reason = f"the memory map needs {len(entries)} PMP entries, and the core has at most {most}"
        raise RefusalError(
            stack.start, reason, "give fewer --ram and --device ranges, or choose --isolation checks", INLINE_CHECKS
        )
    if not options.facts:
        needs = f"user mode and a PMP of at least {len(entries)} entries"
        assumptions.append(f"the part has {needs}; without them, the image stops at boot")
    return MemoryPlan(target, memory, writable, entries, assumptions)
