"""Plans for a Cortex-M: a layout of RAM that its MPU or the inline checks can enforce, and its vectors."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from casehard.isa.thumb import system
from casehard.isa.thumb.interrupts import slots_behind
from casehard.isa.thumb.mpu import USUAL_REGIONS
from casehard.isa.thumb.registers import IP
from casehard.model.errors import RefusalError
from casehard.model.memory import KEPT_SIZE, MemoryMap
from casehard.model.options import CHECKS, SHADOW_STACK, STORE_HARDENING, Options, regions_for
from casehard.model.ranges import Range, align_down, align_up, common, merged, without
from casehard.model.settings import INLINE_CHECKS
from casehard.planning.architecture import Planner
from casehard.planning.entry_stubs import EntryStubs, plan_entry_stubs
from casehard.planning.placement import RamLayout
from casehard.planning.plan import InlineChecks, Isolation, Plan, Unconfined
from casehard.planning.spare_flash import data_pages
from casehard.planning.switches import fibre_assumptions
from casehard.planning.target import infer_target
from casehard.planning.thumb import stores, vectors
from casehard.planning.thumb.left_out import check_left_out
from casehard.planning.thumb.mpu_plan import MpuPlan, mpu_assumption, plan_mpu
from casehard.planning.thumb.openings import beside, devices_beside, find_openings, in_known_block
from casehard.rewriter.program import Function, Program
from casehard.rewriter.stack_depth import estimate_stack
from casehard.rewriter.thumb.pins import entry_stub_size
from casehard.rewriter.thumb.transfer import FRAMES, depth
from casehard.rewriter.thumb.vector_tables import other_tables
from casehard.runtime.thumb.records import LAYOUT, Header, Record

_MOST_TASK_AREAS = 400  # to try under the MPU
_MOVED_VECTORS = (
    "the firmware reads VTOR only by its address, and installs only ordinary functions as handlers, "
    "for exceptions that the table in flash has room for"
)


class ThumbPlanner(Planner):
    stack_alignment, closes_any_address, task_table = 8, True, LAYOUT

    def __init__(self, program: Program, options: Options, arch: str) -> None:
        if options.facts and {STORE_HARDENING, SHADOW_STACK} & set(options.passes):
            stores.refuse_starting_cores(program, options.facts)
        written = {address for address in stores.fixed_addresses(program) if not in_known_block(address)}
        target = infer_target(program, options, estimate_stack(program, depth, system.LARGEST_EXCEPTION_FRAME), written)
        if options.passes:
            vectors.require_system_vectors(program)
        self._moves_vectors = SHADOW_STACK in options.passes and vectors.moves_vectors(program, target.ram)
        self._added_vectors = vectors.filled_vectors(program) if self._moves_vectors else {}
        self._exceptions = len(program.vectors | self._added_vectors) - 1  # reset is none
        self._levels = options.facts.priority_levels if options.facts else None
        super().__init__(program, options, arch, target, FRAMES)

    def records_size(self, stack: Range) -> int:
        nesting = min(self._exceptions, system.deepest_nesting(self.arch, self._levels))
        record = Record.SIZE - Record.STACK_LIMIT if self.tasks else Record.SIZE
        return align_up(KEPT_SIZE + Header.SIZE + nesting * record, 8)

    def open_guard_size(self, stack: Range) -> int:
        return system.CHECKED_SLACK + system.exception_room(self.arch, self._exceptions, self._levels)

    def distance_step(self, distance: int) -> int:
        return 1 << max(3, abs(distance).bit_length() - 8)

    def _windows(self, memory: MemoryMap, protected: list[Range]) -> list[Range]:
        """Returns what inline checks let through: first the RAM that holds most of the variables, then the stack's."""
        target, options = self.target, self.options
        ram = without((Range(align_up(span.start, 4), align_down(span.end, 4)) for span in target.ram), protected)
        aliases = map(system.bit_band_alias, ram) if self.arch in ("armv7m", "armv7em") else ()
        closed = [*protected, *target.flash]
        closed += stores.unwritten(self.program, options.facts.remap) if options.facts else []
        closed += [*map(system.bit_band_alias, closed), *options.exempt.external]
        windows = without([*beside(ram, protected, options), system.PERIPHERALS, *memory.devices, *aliases], closed)

        def rank(window: Range) -> tuple[int, bool]:
            return -sum(span.size for span in target.statics if window.covers(span)), not window.covers(memory.stack)

        windows = [*sorted(windows, key=rank), *common(data_pages(self.program.image, options), [system.CODE_REGION])]
        return [*windows, system.MPU_SETTINGS] if stores.owns_mpu(self.program) else windows

    def _under_checks(self, layout: RamLayout) -> tuple[RamLayout, InlineChecks]:
        memory, openings = layout.memory, find_openings(self.program, self.options, self.target)
        protected = [span for span in (memory.shadow, memory.records) if span]
        if memory.tasks and memory.tasks.isolated:
            protected += memory.tasks.stacks
        memory = replace(memory, devices=devices_beside(openings.all, protected, self.options))
        layout = layout._replace(memory=memory, assumptions=[*layout.assumptions, *openings.assumptions])
        return layout, InlineChecks(tuple(self._windows(memory, protected)))

    def _bit_band_choices(self) -> tuple[bool, ...]:
        """Returns whether to open the alias of RAM: if the regions suffice, and always if the firmware names it."""
        aliases = [system.bit_band_alias(span) for span in self.target.ram]
        if self.arch == "armv8m" or not any(alias.size for alias in aliases):
            return (False,)
        named = any(address in alias for alias in aliases for address in self.program.used_by_code)
        return (True,) if named else (True, False)

    def _under_mpu(self, layouts: Iterator[RamLayout]) -> tuple[RamLayout, MpuPlan]:
        """Returns the first layout for which the regions suffice. What the firmware does not name may stay closed."""
        options, most = self.options, regions_for(self.options, USUAL_REGIONS)
        openings = find_openings(self.program, options, self.target)
        device_choices = [openings.all, openings.named] if openings.unnamed else [openings.named]
        choices = [(devices, bit_band) for devices in device_choices for bit_band in self._bit_band_choices()]
        if self.tasks:  # a later layout takes RAM from the heap, which is worse than to close what is not named
            tries = ((layout, choice) for layout in islice(layouts, _MOST_TASK_AREAS) for choice in choices)
        else:
            every_layout = list(layouts)
            tries = ((layout, choice) for choice in choices for layout in every_layout)
        for (target, memory, block, assumptions), (devices, bit_band) in tries:
            guard = memory.guard
            assert guard, "store hardening asks for one"
            memory = replace(memory, devices=devices_beside(devices, [guard, *filter(None, [block])], options))
            mpu = plan_mpu(self.arch, list(memory.ram), guard, block, bit_band, memory.devices)
            if len(mpu.regions) <= most:
                return RamLayout(target, memory, block, [*assumptions, *openings.assumptions]), mpu
        reason = f"the memory map needs more than the MPU's {most} regions"
        raise RefusalError(
            self.target.stack.start, reason, "give fewer --ram ranges, with rounder bounds", INLINE_CHECKS
        )

    def confine(self, layouts: Iterator[RamLayout], isolation: str) -> tuple[RamLayout, Isolation]:
        if not self.guarded:
            return next(layouts), Unconfined(isolation)
        return self._under_checks(next(layouts)) if isolation == CHECKS else self._under_mpu(layouts)

    def entry_stubs(self, memory: MemoryMap) -> EntryStubs:
        program, is_armv6m = self.program, self.arch == "armv6m"
        keeps_table = memory.shadow or memory.guard  # otherwise the core may follow any table that the firmware sets
        by_hardware = not keeps_table and any(other_tables(program, function) for function in program.all_functions())
        size = entry_stub_size(is_armv6m) if self.options.reclaim else 0
        return plan_entry_stubs(program, size, 1 << IP if is_armv6m else 0, by_hardware, self.starts_tasks)

    def refuse_conflicts(self, plan: Plan, function: Function) -> None:
        check_left_out(self.program, function, plan)
        if not function.stays and not function.trusted_as:
            stores.refuse_closed_stores(self.program, function, plan.memory, [*plan.isolation.writable, plan.enables])

    def _with_enables(self, plan: Plan) -> Plan:
        """Returns the plan with the words of NVIC_ISER that stay open. To inline checks they are one more window."""
        reclaimed = plan.entry_stubs.reclaimable if self.options.reclaim else ()
        enables = vectors.open_enables(self.program, plan.memory, merged([*reclaimed, *plan.target.spare_flash]))
        if plan.checks and enables.size:
            plan = replace(plan, isolation=InlineChecks((*plan.checks.writable, enables)))
        return replace(plan, enables=enables, kept_clear=slots_behind(self.program.vector_table, enables))

    def plan(self, isolation_name: str) -> Plan:
        plan = super().plan(isolation_name)
        if self.guarded:
            plan = self._with_enables(plan)
        assumed = list(plan.assumptions)
        if plan.shadow:
            assumed += fibre_assumptions(self.program, FRAMES)
        if self._moves_vectors:
            assumed.append(_MOVED_VECTORS)
        if plan.mpu and not self.target.part:
            assumed.append(mpu_assumption(len(plan.mpu.regions)))
        added = tuple(self._added_vectors.items())
        return replace(plan, added_vectors=added, moves_vectors=self._moves_vectors, assumptions=tuple(assumed))
