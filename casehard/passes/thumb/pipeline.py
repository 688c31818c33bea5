"""Applies the chosen passes to a lifted Cortex-M program, and links the result."""

from __future__ import annotations

from collections.abc import Sequence

from casehard.isa.thumb.core import Core
from casehard.isa.thumb.registers import FLAGS, IP, STACK_LIMITS
from casehard.isa.thumb.system import LARGEST_EXCEPTION_FRAME, MPU_SETTINGS
from casehard.model.options import CFI, SHADOW_STACK, STORE_HARDENING, Options, isolation_for
from casehard.passes.long_jumps import fibre_assumptions
from casehard.passes.no_return import drop_traps_behind_calls
from casehard.passes.outcome import (
    ExtraPass,
    Hints,
    Rewritten,
    cost_of,
    reported_counts,
    with_manifest,
)
from casehard.passes.patching import patch_each
from casehard.passes.privileged import argument_checks
from casehard.passes.routines.thumb import Runtime
from casehard.passes.thumb import (
    cfi,
    exceptions,
    other_cores,
)
from casehard.passes.thumb.armv6m_code import require_armv6m
from casehard.passes.thumb.labelled_link import link_with_label
from casehard.passes.thumb.patcher import Patcher
from casehard.planning.flash_remedies import explaining_flash
from casehard.planning.heap import heap_warnings
from casehard.planning.target import Target, infer_target
from casehard.planning.thumb import vectors
from casehard.planning.thumb.memory_plan import MemoryPlan, plan_memory
from casehard.planning.thumb.openings import in_known_block
from casehard.planning.thumb.stores import fixed_addresses
from casehard.rewriter.entry_stubs import plan_entry_stubs
from casehard.rewriter.lifting.copied_code import copied_code_assumptions
from casehard.rewriter.program import Program
from casehard.rewriter.stack_depth import estimate_stack
from casehard.rewriter.tasks import first_switch
from casehard.rewriter.thumb.pins import Pins, entry_stub_size, plan_pins
from casehard.rewriter.thumb.tail_merging import share_endings
from casehard.rewriter.thumb.transfer import FRAMES, depth
from casehard.rewriter.thumb.vector_tables import other_tables

_MOVED_VECTORS = (
    "the firmware reads VTOR only by its address, and installs only ordinary functions as handlers, "
    "for exceptions that the table in flash has room for"
)


def _core(arch: str, options: Options) -> Core:
    return Core.of(arch, isolation_for(arch, options))


def _sets_stack_limit(program: Program) -> bool:
    instructions = (node.instruction for function in program.all_functions() for node in function.nodes)
    return any(found and found.name == "msr" and found.operands.get("k") in STACK_LIMITS for found in instructions)


def _apply(
    program: Program, options: Options, arch: str, plan: MemoryPlan, pins: Pins, moves_vectors: bool
) -> tuple[Runtime, dict[str, int]]:
    core = _core(arch, options)
    runtime = Runtime(program, plan.memory, options.on_violation, core)
    if plan.windows:
        runtime.add_windows(plan.windows)
    if plan.mpu:
        exceptions.filter_faults(program)
    patcher = Patcher(
        program, plan, runtime, pins.label is not None, core, plan.memory.virtual_vtor if moves_vectors else None
    )
    patch_each(program, patcher.patch, patcher.sites)
    if plan.memory.shadow and not core.is_armv6m:
        drop_traps_behind_calls(program)
    ram = plan.memory.open_ram(plan.mpu.writable if plan.mpu else plan.windows)
    call = "mov ip, lr\nbl {}\nmov lr, ip".format
    runtime.add_argument_checks(argument_checks(program, options.privileged, ram, call, uses=1 << IP | FLAGS))
    if plan.memory.shadow:
        runtime.add_shadow_routines(
            patcher.sites, may_lose_frames=MPU_SETTINGS in plan.windows or _sets_stack_limit(program)
        )
    if pins.label is not None:
        runtime.add_call_checks(pins, enforced=CFI in options.passes)
    if plan.memory.guard or plan.memory.shadow:
        runtime.add_boot(arch, plan.mpu, bool(patcher.sites), moves_vectors)
    return runtime, reported_counts(program, options, patcher.counts, len(pins.functions))


def _needs_labels(program: Program, options: Options, core: Core) -> bool:
    """Without `cfi` they still tell pinned functions from those that have to be looked up."""
    return bool(
        {CFI, SHADOW_STACK} & set(options.passes) or plan_pins(program, options.reclaim, None, core.is_armv6m).looked_up
    )


def _prepare_vectors(program: Program, options: Options, target: Target) -> bool:
    """Returns whether the dispatcher has to follow a table that the firmware moves."""
    if options.passes:
        vectors.require_system_vectors(program)
    if SHADOW_STACK not in options.passes or not vectors.moves_vectors(program, target.ram):
        return False
    vectors.complete_table(program)
    return True


def rewrite(program: Program, options: Options, arch: str, extra: Sequence[ExtraPass] = ()) -> Rewritten:
    core = _core(arch, options)
    if core.is_armv6m:
        require_armv6m(program)
    if options.facts and options.passes:
        other_cores.drop_parking(program, options.facts)
    if options.facts and {STORE_HARDENING, SHADOW_STACK} & set(options.passes):
        other_cores.refuse_starting(program, options.facts)
    stack_needed = estimate_stack(program, depth, LARGEST_EXCEPTION_FRAME)
    written = {address for address in fixed_addresses(program) if not in_known_block(address)}
    target = infer_target(program, options, stack_needed, written)
    moves_vectors = _prepare_vectors(program, options, target)
    plan = plan_memory(program, options, arch, target, core)
    target = plan.target
    program.notes += heap_warnings(target.heap, options, plan.memory, closes_guard=plan.mpu is not None)
    by_hardware = (
        not plan.memory.shadow
        and not plan.memory.guard
        and any(other_tables(program, f) for f in program.all_functions())
    )
    starts_tasks = not plan.memory.shadow and first_switch(program) is not None
    plan_entry_stubs(
        program, entry_stub_size(core.is_armv6m) * options.reclaim, core.is_armv6m << IP, by_hardware, starts_tasks
    )
    labels = cfi.unused_labels(program.image) if _needs_labels(program, options, core) else iter([None])
    counts: dict[str, int] = {}

    def patch(pins: Pins) -> Runtime:
        runtime, made = _apply(program, options, arch, plan, pins, moves_vectors)
        counts.update(made)
        for extra_pass in extra:
            extra_pass(program)
        share_endings(program, core)
        return runtime

    with explaining_flash(program, options, target.spare, core.checks):
        image, layout, pins, runtime = link_with_label(program, options, target, core, labels, patch)
    hints = Hints(plan.memory, pins.functions, runtime.hints(layout.symbols))
    assumptions = [*target.assumptions, *plan.assumptions]
    assumptions += copied_code_assumptions(program)
    assumptions += fibre_assumptions(program, FRAMES) if plan.memory.shadow else ()
    assumptions += [_MOVED_VECTORS] * moves_vectors
    if plan.mpu and not options.facts:
        assumptions.append(
            f"the part has an MPU with at least {len(plan.mpu.regions)} regions; without one, the image stops at boot"
        )
    return Rewritten(
        with_manifest(program, image, layout, options, arch, hints),
        target.stack.size,
        assumptions,
        counts,
        cost_of(program, layout, target, plan.memory),
    )
