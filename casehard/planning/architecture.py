"""What planning does alike for Cortex-M and RISC-V, and what each of the two has to supply."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator

from casehard.model.memory import MemoryMap
from casehard.model.options import CHECKS, SHADOW_STACK, STORE_HARDENING, Options
from casehard.model.ranges import Range
from casehard.planning.entry_stubs import EntryStubs
from casehard.planning.heap import heap_warnings
from casehard.planning.placement import RamLayout, RamRequest
from casehard.planning.plan import Isolation, ParallelShadow, Plan, PmpPlan
from casehard.planning.stack_layout import stack_layouts
from casehard.planning.switches import LongJump, TaskSwitch, UncheckedTaskSwitch, find_switches, of_kind
from casehard.planning.target import Target
from casehard.planning.task_area import task_areas
from casehard.planning.thumb.mpu_plan import MpuPlan
from casehard.rewriter.frames import Frames
from casehard.rewriter.lifting.copied_code import copied_code_assumptions
from casehard.rewriter.program import Function, Program
from casehard.runtime.tasks import TableLayout


class Planner(ABC):
    """Plans the three usual passes. What does not depend on the isolation is found once, when it is made."""

    stack_alignment: int
    closes_any_address: bool  # the protection unit can close a guard that lies below the start of RAM
    task_table: TableLayout

    def __init__(self, program: Program, options: Options, arch: str, target: Target, frames: Frames) -> None:
        self.program, self.options, self.arch, self.target = program, options, arch, target
        self.guarded, self.shadowed = STORE_HARDENING in options.passes, SHADOW_STACK in options.passes
        self.switches = find_switches(program, options, frames)
        self.tasks = of_kind(self.switches, TaskSwitch)
        self.starts_tasks = of_kind(self.switches, UncheckedTaskSwitch) is not None

    @property
    def has_records(self) -> bool:
        """Whether the routines keep anything in RAM beside the shadow stack."""
        return self.shadowed

    @abstractmethod
    def records_size(self, stack: Range) -> int:
        """Returns the bytes that the dispatcher needs for the exceptions that can nest."""

    @abstractmethod
    def open_guard_size(self, stack: Range) -> int:
        """Returns the bytes below the stack that inline checks of sp leave for an overflow."""

    @abstractmethod
    def distance_step(self, distance: int) -> int:
        """Returns the multiples, near this distance, that one instruction can add to sp."""

    @abstractmethod
    def confine(self, layouts: Iterator[RamLayout], isolation: str) -> tuple[RamLayout, Isolation]:
        """Returns the best layout that this isolation can enforce, and how it does so."""

    @abstractmethod
    def entry_stubs(self, memory: MemoryMap) -> EntryStubs:
        """Returns the old entries that have to keep working."""

    @abstractmethod
    def refuse_conflicts(self, plan: Plan, function: Function) -> None:
        """Refuses a function that cannot run under the plan's MPU or PMP, as the passes would."""

    def _layouts(self, isolation: str) -> Iterator[RamLayout]:
        request = RamRequest(
            records_size=self.records_size if self.has_records else None,
            step_of=self.distance_step,
            shadowed=self.shadowed,
            open_guard=self.open_guard_size if self.guarded and isolation == CHECKS else None,
            closed_guard=self.guarded and isolation != CHECKS,
            closes_any_address=self.closes_any_address,
            alignment=self.stack_alignment,
        )
        if self.tasks is None:
            return stack_layouts(self.program, self.options, self.target, request)
        jump = of_kind(self.switches, LongJump)
        has_setjmp = bool(jump and jump.setjmp)
        return task_areas(
            self.program, self.options, self.target, request, self.tasks.listed, self.task_table, has_setjmp
        )

    def plan(self, isolation_name: str) -> Plan:
        """Returns the plan for this isolation. Raises RefusalError if RAM cannot be laid out for it."""
        (target, memory, _, assumptions), isolation = self.confine(self._layouts(isolation_name), isolation_name)
        notes = list(heap_warnings(target.heap, self.options, memory, isinstance(isolation, MpuPlan | PmpPlan)))
        stubs = self.entry_stubs(memory)
        kept = (self.program.functions[address] for address in stubs.keep_old_code)
        if count := sum(function.referenced and function.certain for function in kept):
            when = "a task starts there" if self.starts_tasks else "exempt code calls them"
            notes.append(f"{count} functions have no room for an entry stub, and run unhardened when {when}")
        return Plan(
            arch=self.arch,
            target=target,
            isolation=isolation,
            shadow=ParallelShadow(memory.shadow_distance) if memory.shadow else None,
            switches=self.switches,
            memory=memory,
            entry_stubs=stubs,
            notes=tuple(notes),
            assumptions=(*target.assumptions, *assumptions, *copied_code_assumptions(self.program)),
        )
