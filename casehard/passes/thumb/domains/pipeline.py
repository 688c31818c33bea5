"""Applies the pass domains to a lifted Cortex-M program, and links the result."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from casehard.isa.thumb import system
from casehard.isa.thumb.core import Core
from casehard.model.domains import Domains
from casehard.model.errors import InputError, PolicyKeyError, RefusalError
from casehard.model.memory import MemoryMap
from casehard.model.options import Options
from casehard.model.ranges import Range, align_up, covered
from casehard.model.settings import Setting
from casehard.passes.outcome import Hints, Rewritten, cost_of, reported_counts, with_manifest
from casehard.passes.thumb import cfi
from casehard.passes.thumb.domains import patches, preflight
from casehard.passes.thumb.domains.parties import Parties, find_parties
from casehard.passes.thumb.domains.runtime import DomainRuntime
from casehard.passes.thumb.domains.tables import Tables
from casehard.passes.thumb.labelled_link import link_with_label
from casehard.planning.flash_remedies import explaining_flash
from casehard.planning.target import Target, infer_target
from casehard.planning.thumb import vectors
from casehard.planning.thumb.stores import fixed_addresses
from casehard.rewriter.lifting.copied_code import copied_code_assumptions
from casehard.rewriter.program import Function, Program
from casehard.rewriter.stack_depth import estimate_stack
from casehard.rewriter.tasks import first_switch
from casehard.rewriter.thumb.pins import BRANCH_SIZE, Pins
from casehard.rewriter.thumb.transfer import depth
from casehard.runtime import domains as routines
from casehard.runtime.domains.grants import Grant, grants_of, pieces_of
from casehard.runtime.domains.layout import STACKS_END, Layout, state_size


def _plan(program: Program, options: Options, arch: str, target: Target, domains: Domains) -> Layout:
    """The state lies in spare RAM, or else at the far end of the main stack."""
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
    """Anything else may be a mirror of memory that has another owner."""
    for piece in pieces_of(program.image, domains):
        if not covered(piece.span, [*target.ram, system.PERIPHERALS, *system.INDEXED_REGISTERS]):
            ram = ", ".join(map(str, target.ram))
            raise PolicyKeyError(piece.key, f"{piece.span} lies neither in RAM ({ram}) nor among the devices")


def _thread_entries(grants: Sequence[Grant], parties: Parties, free: Sequence[Range]) -> Iterator[int]:
    """A kernel starts a thread by an exception return, which no lookup could redirect. So each keeps a branch."""
    for grant, function in zip(grants, parties.tasks, strict=True):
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


def _leave_protection_alone(program: Program, domains: Domains) -> None:
    for function in program.all_functions():
        try:
            patches.leave_protection_alone(program, function, domains.has_traps)
        except RefusalError as refusal:
            if not program.excuse(function, refusal):
                raise


def _patch(program: Program, parties: Parties, layout: Layout, runtime: DomainRuntime) -> Counter[str]:
    counts = Counter[str]()
    patches.require_free_ip(program, parties.services)
    for function in program.all_functions():
        is_confined = function in parties.confined
        counts["checked_calls"] += patches.check_calls(function, function.is_handler and not is_confined)
        if is_confined:
            counts["hardened_stores"] += patches.confine(function)
        else:
            patches.end_exceptions(function, runtime.additions.aliases)
    for row, function in enumerate(parties.tasks):
        function.preamble[:0] = [routines.task_head(layout, row)] * function.is_handler
    for number, service in enumerate(parties.services):
        service.preamble.insert(0, routines.service_head(layout, number))
    for function in parties.guarded:
        function.preamble.insert(0, routines.GUARD_HEAD)
    return counts


def _notes(program: Program, parties: Parties, layout: Layout) -> Iterator[str]:
    def names(functions: Iterable[Function]) -> str:
        return ", ".join(sorted(program.name_of(function.address) for function in functions))

    if first_switch(program) and not layout.threads:
        yield "the firmware has threads and the policy lists none, so they all count as the kernel"
    if parties.guarded:
        yield f"only the kernel may call these through a pointer: {names(parties.guarded)}"
    if parties.misled:
        yield f"these read IPSR, and will find thread mode when a task that is a handler calls: {names(parties.misled)}"


def rewrite(program: Program, options: Options, arch: str, domains: Domains) -> Rewritten:
    vectors.require_system_vectors(program)
    program.vectors.setdefault(system.SUPERVISOR_CALL, program.vectors[system.HARD_FAULT])
    stack_needed = estimate_stack(program, depth, system.LARGEST_EXCEPTION_FRAME)
    target = infer_target(program, options, stack_needed, fixed_addresses(program))
    layout = _plan(program, options, arch, target, domains)
    grants = grants_of(program.image, domains, layout)
    _require_memory(program, domains, target)
    _leave_protection_alone(program, domains)
    parties = find_parties(program, domains, grants)
    tables = Tables(layout, grants, [*target.ram, *program.image.loaded])
    for grant, function in zip(grants, parties.tasks, strict=True):
        tables.add_row(grant, function.address)
    preflight.require_no_copies(program, domains, parties)
    for grant, called, slow in zip(grants, parties.called, tables.slow, strict=True):
        preflight.require_exact_check_can_run(grant, called, parties.served, slow)
        program.notes += preflight.likely_violations(program, grant, called, slow)

    memory = MemoryMap(tuple(target.flash), tuple(target.ram), layout.stack, records=layout.state)
    runtime = DomainRuntime(program, memory, options.on_violation, layout)
    runtime.add_switches(tables, parties.services)
    counts = _patch(program, parties, layout, runtime)
    program.entry_stubs = sorted(set(_thread_entries(grants, parties, program.reclaimable if options.reclaim else [])))

    def check_calls(pins: Pins) -> DomainRuntime:
        runtime.add_call_checks(pins, enforced=True)
        return runtime

    with explaining_flash(program, options, target.spare):
        image, placed, pins, _ = link_with_label(
            program, options, target, Core(), cfi.unused_labels(program.image), check_calls
        )
    program.notes += [*tables.notes, *_notes(program, parties, layout)]
    needs = f"the part has an MPU with at least {domains.regions} regions; without one, the image stops at boot"
    return Rewritten(
        with_manifest(
            program, image, placed, options, arch, Hints(memory, pins.functions, runtime.hints(placed.symbols))
        ),
        target.stack.size,
        [*target.assumptions, *copied_code_assumptions(program), needs],
        reported_counts(program, options, counts, len(pins.functions)),
        cost_of(program, placed, target, memory),
    )
