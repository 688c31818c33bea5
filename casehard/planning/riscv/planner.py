"""Plans for a RISC-V core: a layout of RAM, and the PMP entries or the inline checks that enforce it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from casehard.isa.riscv import machine
from casehard.isa.riscv.machine import EXECUTE, LOCKED, READ, TOP_OF_RANGE, WRITE, PmpEntry
from casehard.model.errors import AUDIT_INSTEAD, InputError, RefusalError
from casehard.model.memory import KEPT_SIZE, MemoryMap
from casehard.model.options import CHECKS, Options, isolation_for, regions_for
from casehard.model.ranges import Range, align_down, align_up, common, merged, without
from casehard.model.settings import INLINE_CHECKS
from casehard.planning.architecture import Planner
from casehard.planning.entry_stubs import EntryStubs, plan_entry_stubs
from casehard.planning.placement import LUI_STEP, RamLayout, RamRequest
from casehard.planning.plan import InlineChecks, Isolation, ParallelShadow, Plan, PmpPlan, Unconfined
from casehard.planning.riscv import conflicts
from casehard.planning.riscv.left_out import check_left_out
from casehard.planning.stack_layout import LARGE_STACK, stack_layouts, usual_guard_size
from casehard.planning.switches import long_jumps
from casehard.planning.target import infer_target
from casehard.rewriter.program import Function, Role
from casehard.rewriter.riscv.lift import RiscVProgram
from casehard.rewriter.riscv.link import JUMP_SIZE, is_far
from casehard.rewriter.riscv.traps import VECTORED
from casehard.rewriter.stack_depth import estimate_stack
from casehard.runtime.riscv.records import Header, layout, record_words

_GRAIN = 32
_TASKS_OPEN_GUARD = 512
_MASKING_RECORDS_SIZE = 16  # for the firmware's mtvec
_NEEDS_ECR = (
    "the image needs a core with the ECR extension, which nobody sells: it runs under `casehard run`, "
    "and on no stock core or emulator"
)


def _pmp_entries(flash: list[Range], ram: Sequence[Range], writable: list[Range], locks_flash: bool) -> list[PmpEntry]:
    """Returns entries that cover the address space, and let only `writable` be written.

    Locked entries bind machine mode too, so that flash stays unwritten and RAM never runs, even in a trap.
    """
    closed = without([Range(0, machine.LAST_PMP_ADDRESS)], writable)
    private = common(closed, ram)
    code = [span for span in without(closed, private) if any(map(span.overlaps, flash))]
    kinds = [(span, (LOCKED if locks_flash else 0) | READ | EXECUTE) for span in code]
    kinds += [(span, READ) for span in without(closed, code)]
    kinds += [(span, LOCKED | READ | WRITE) for span in common(writable, ram)]
    kinds += [(span, READ | WRITE) for span in without(writable, ram)]
    spans = sorted(kinds)
    ends = [following.start for _, (following, _) in pairwise(spans)] + [spans[-1][0].end]
    return [PmpEntry(end, config | TOP_OF_RANGE) for end, (_, config) in zip(ends, spans, strict=True)]


class RiscVPlanner(Planner):
    program: RiscVProgram
    stack_alignment, closes_any_address = 16, False

    def __init__(self, program: RiscVProgram, options: Options, arch: str) -> None:
        frames, functions = program.frames, program.all_functions()
        written = {span.start for function in functions for _, span in conflicts.fixed_spans(function, frames)}
        target = infer_target(program, options, estimate_stack(program, frames.depth, 0), written)
        super().__init__(program, options, arch, target, frames)
        self.task_table = layout(program.core.xlen)

    @property
    def has_records(self) -> bool:
        return self.shadowed or self.guarded

    def records_size(self, stack: Range) -> int:
        """Traps nest only where a handler lets them. One more record takes the trap that finds no room."""
        records = (8 if stack.size >= LARGE_STACK else 4) + 1 if self.program.handlers or self.tasks else 0
        words = Header.SIZE + records * record_words(self.tasks is not None)
        return KEPT_SIZE + align_up(words * self.program.core.xlen // 8, 16)

    def open_guard_size(self, stack: Range) -> int:
        return _TASKS_OPEN_GUARD if self.tasks else usual_guard_size(stack)

    def distance_step(self, distance: int) -> int:
        return LUI_STEP

    def _pmp(self, flash: list[Range], writable: list[Range], stack: Range) -> PmpPlan:
        entries = _pmp_entries(flash, self.target.ram, writable, locks_flash=not self.options.privileged.functions)
        most = min(regions_for(self.options, machine.MOST_PMP_ENTRIES), machine.MOST_PMP_ENTRIES)
        if len(entries) > most:
            reason = f"the memory map needs {len(entries)} PMP entries, and the core has at most {most}"
            remedy = "give fewer --ram and --device ranges, or choose --isolation checks"
            raise RefusalError(stack.start, reason, remedy, INLINE_CHECKS)
        return PmpPlan(tuple(entries), tuple(writable))

    def confine(self, layouts: Iterator[RamLayout], isolation: str) -> tuple[RamLayout, Isolation]:
        target, memory, block, assumptions = next(layouts)
        flash = merged([*target.flash, *self.program.image.loaded])
        devices = merged(self.options.devices) or machine.usual_devices([*flash, *target.spare_flash, *target.ram])
        if common(devices, [*flash, *target.ram]):
            raise InputError("--device overlaps flash or RAM")
        if memory.tasks:
            instead = f"runs on the main stack instead, {memory.main_stack} (--stack)"
            assumptions.append(f"a handler that loads a stack of its own {instead}")
        layout = RamLayout(target, replace(memory, devices=tuple(devices)), block, assumptions)
        if not memory.guard or not block:
            return layout, Unconfined(isolation)
        opened = common([*target.ram, *devices], [Range(0, machine.LAST_PMP_ADDRESS)])
        if isolation == CHECKS:
            isolated = memory.tasks.stacks if memory.tasks and memory.tasks.isolated else []
            return layout, InlineChecks(tuple(without(opened, [block, *isolated])))
        rounded = (Range(align_up(span.start, _GRAIN), align_down(span.end, _GRAIN)) for span in opened)
        pmp = self._pmp([*flash, *target.spare_flash], without(rounded, [memory.guard, block]), memory.stack)
        if not target.part:
            needs = f"user mode and a PMP of at least {len(pmp.entries)} entries"
            layout.assumptions.append(f"the part has {needs}; without them, the image stops at boot")
        return layout, pmp

    def entry_stubs(self, memory: MemoryMap) -> EntryStubs:
        program = self.program
        can_jump = self.options.reclaim and not is_far(program, self.target.spare_flash)
        stubs = plan_entry_stubs(program, JUMP_SIZE if can_jump else 0, starts_tasks=self.starts_tasks)
        for address in sorted(stubs.keep_old_code) if self.starts_tasks else ():
            if not program.image.read(address, 2):
                raise RefusalError(address, "a task could run this function in RAM", AUDIT_INSTEAD)
            by_pointer = program.functions[address].with_role(
                Role.INDIRECT_CALL, Role.INDIRECT_TAIL_CALL, Role.COMPUTED
            )
            if self.options.passes and any(by_pointer):
                reason = "a task could run this function's old code, whose calls are not checked"
                raise RefusalError(address, reason, "add the pass shadow-stack")
        return stubs

    def refuse_conflicts(self, plan: Plan, function: Function) -> None:
        check_left_out(self.program, function, plan)
        if not function.stays:
            for node in function.nodes:
                conflicts.refuse_upsetting_pmp(node)
            if function.trusted_as:
                conflicts.refuse_special_stores(function)


def plan_masking(program: RiscVProgram, options: Options) -> Plan:
    """Returns the plan for instruction masking, which keeps the masks of returns in a shadow stack."""
    target = infer_target(program, options, estimate_stack(program, program.frames.depth, 0), set())
    request = RamRequest(records_size=lambda _: _MASKING_RECORDS_SIZE, step_of=lambda _: LUI_STEP, alignment=4)
    target, memory, _, assumptions = next(stack_layouts(program, options, target, request))
    # The trap entry takes the vector table's place.
    slots = (Range(slot, slot + 4).shifted(-VECTORED) for slot in program.trap_vectors if slot & VECTORED)
    return Plan(
        arch="rv32",
        target=target,
        isolation=Unconfined(isolation_for("rv32", options)),
        shadow=ParallelShadow(memory.shadow_distance),
        switches=long_jumps(program, program.frames),
        memory=memory,
        entry_stubs=EntryStubs(tuple(merged([*program.reclaimable, *slots]))),
        notes=(_NEEDS_ECR,),
        assumptions=(*target.assumptions, *assumptions),
    )
