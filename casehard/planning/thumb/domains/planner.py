"""Makes the plan for the pass domains."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from casehard.isa.thumb import system
from casehard.isa.thumb.system import HARD_FAULT, SUPERVISOR_CALL
from casehard.model.domains import Domains
from casehard.model.errors import InputError, PolicyKeyError, RefusalError
from casehard.model.memory import MemoryMap
from casehard.model.options import Options
from casehard.model.ranges import Range, align_up, covered
from casehard.model.settings import Setting
from casehard.planning.entry_stubs import EntryStubs
from casehard.planning.plan import DomainPlan, Plan
from casehard.planning.switches import UncheckedTaskSwitch, long_jumps
from casehard.planning.target import Target, infer_target
from casehard.planning.thumb import vectors
from casehard.planning.thumb.domains.roles import find_roles
from casehard.planning.thumb.domains.tables import plan_tables
from casehard.planning.thumb.mpu_plan import mpu_assumption
from casehard.planning.thumb.stores import fixed_addresses
from casehard.rewriter.lifting.copied_code import copied_code_assumptions
from casehard.rewriter.program import Function, Program
from casehard.rewriter.stack_depth import estimate_stack
from casehard.rewriter.tasks import first_switch
from casehard.rewriter.thumb.pins import BRANCH_SIZE
from casehard.rewriter.thumb.transfer import FRAMES, depth
from casehard.runtime.domains.grants import Grant, grants_of, pieces_of
from casehard.runtime.domains.layout import GRANTABLE_REGISTERS, STACKS_END, Layout, state_size


def _layout(program: Program, options: Options, arch: str, target: Target, domains: Domains) -> Layout:
    """Places the routines' state in spare RAM, or else at the far end of the main stack."""
    target.require_exact_stack()
    room = min(options.spare_ram, default=target.stack)
    state = Range(0, state_size(domains)).shifted(align_up(room.start, 8))
    if options.spare_ram and (not room.covers(state) or any(map(state.overlaps, [*target.statics, target.stack]))):
        raise InputError(f"--spare-ram {room} does not start with {state.size} free bytes")
    stack = Range(align_up(target.stack.start, 4) if options.spare_ram else state.end, target.stack.end)
    instructions = (node.instruction for function in program.all_functions() for node in function.nodes)
    has_fpu = any(instruction.name.startswith("v") for instruction in instructions if instruction)
    layout = Layout(domains, stack, state, arch == "armv8m", has_fpu)
    if stack.end > STACKS_END:
        raise RefusalError(stack.end, f"the stack lies above {STACKS_END:#x}", "choose the other passes")
    if not layout.fits:
        reason = f"a main stack of {target.stack.size} bytes is too small for the kernel's headroom and a task"
        setting = Setting("target.stack", 2 * target.stack.size + domains.headroom, is_guess=True)
        raise RefusalError(stack.start, reason, "give a larger --stack", setting)
    return layout


def _require_memory(program: Program, domains: Domains, target: Target) -> None:
    """Requires each domain to lie in RAM or among the devices. Anything else may mirror another owner's memory."""
    for piece in pieces_of(program.image, domains):
        if not covered(piece.span, [*target.ram, system.PERIPHERALS, *GRANTABLE_REGISTERS]):
            ram = ", ".join(map(str, target.ram))
            raise PolicyKeyError(piece.key, f"{piece.span} lies neither in RAM ({ram}) nor among the devices")


def _thread_entries(grants: Sequence[Grant], tasks: Sequence[Function], free: Sequence[Range]) -> Iterator[int]:
    """Yields the threads' entries, which need an entry stub: no lookup can redirect the return that starts one."""
    for grant, function in zip(grants, tasks, strict=True):
        if function.is_handler:
            continue
        if not function.address_taken:
            raise PolicyKeyError(grant.task.key("entry"), "no pointer leads to it, so no thread can start there")
        reason = f"no branch to the moved code fits at the entry of the task {grant.task.name}"
        if not function.certain:
            raise RefusalError(
                function.address,
                f"{reason}, whose bytes may be data",
                "harden the ELF file with its symbols, if you have it",
            )
        head = Range(function.address, function.address + BRANCH_SIZE)
        if not covered(head, free) or not covered(head, function.code):
            raise RefusalError(function.address, reason, "leave out --no-reclaim; otherwise choose the other passes")
        yield function.address


def plan_domains(program: Program, options: Options, arch: str, domains: Domains) -> Plan:
    """Returns the plan that confines each of the policy's tasks to its domains."""
    vectors.require_system_vectors(program)
    svc = {} if SUPERVISOR_CALL in program.vectors else {SUPERVISOR_CALL: program.vectors[HARD_FAULT]}
    program = replace(program, vectors=program.vectors | svc)
    stack_needed = estimate_stack(program, depth, system.LARGEST_EXCEPTION_FRAME)
    target = infer_target(program, options, stack_needed, fixed_addresses(program))
    layout = _layout(program, options, arch, target, domains)
    grants = tuple(grants_of(program.image, domains, layout))
    _require_memory(program, domains, target)
    tasks, services = find_roles(program, domains, grants)
    entries = tuple(function.address for function in tasks)
    tables, notes = plan_tables(layout, grants, entries, [*target.ram, *program.image.loaded])
    stubs = sorted(set(_thread_entries(grants, tasks, program.reclaimable if options.reclaim else [])))
    kernel = (UncheckedTaskSwitch(),) if first_switch(program) else ()
    if kernel and not layout.threads:
        notes.append("the firmware has threads and the policy lists none, so they all count as the kernel")
    return Plan(
        arch=arch,
        target=target,
        isolation=DomainPlan(layout, grants, entries, tuple(service.address for service in services), tables),
        shadow=None,
        switches=(*long_jumps(program, FRAMES), *kernel),
        memory=MemoryMap(target.flash, target.ram, layout.stack, records=layout.state),
        entry_stubs=EntryStubs(tuple(program.reclaimable), tuple(stubs)),
        added_vectors=tuple(svc.items()),
        notes=tuple(notes),
        assumptions=(*target.assumptions, *copied_code_assumptions(program), mpu_assumption(domains.regions)),
    )
