"""Applies the chosen passes to a lifted Cortex-M program, and links the result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from casehard.image.image import SHT_PROGBITS, Image, Section
from casehard.isa.thumb.items import word
from casehard.isa.thumb.system import HARD_FAULT, LARGEST_EXCEPTION_FRAME
from casehard.model import manifest
from casehard.model.errors import RefusalError
from casehard.model.findings import Property, Status
from casehard.model.memory import MemoryMap
from casehard.model.options import CFI, PASSES, SHADOW_STACK, STORE_HARDENING, Options
from casehard.model.ranges import merged
from casehard.passes.runtime.thumb import Runtime
from casehard.passes.target import infer_target
from casehard.passes.thumb import cfi, exceptions, long_jumps, shadow_stack, stack_guard, stack_pointer, store_hardening
from casehard.passes.thumb.memory_plan import MemoryPlan, plan_memory
from casehard.rewriter.output import Layout, build_image
from casehard.rewriter.program import Program, Role
from casehard.rewriter.stack_depth import deepest_stack
from casehard.rewriter.thumb.link import link
from casehard.rewriter.thumb.pins import Pins, plan_pins
from casehard.rewriter.thumb.sharing import share_endings
from casehard.rewriter.thumb.transfer import depth

ExtraPass = Callable[[Program], None]
_GIVES = {
    STORE_HARDENING: (Property.STORE_CONFINEMENT, Property.WRITE_XOR_EXECUTE),
    SHADOW_STACK: (Property.RETURN_INTEGRITY, Property.CONTEXT_INTEGRITY),
    CFI: (Property.FORWARD_CFI,),
}


@dataclass(frozen=True)
class Rewritten:
    image: Image
    memory: MemoryMap
    assumptions: list[str]
    counts: dict[str, int]


def _claims(passes: Sequence[str]) -> dict[Property, Status]:
    status = Status.HOLDS if set(passes) == set(PASSES) else Status.CONDITIONAL
    return {name: status for name in Property if any(name in _GIVES[applied] for applied in passes)}


def _shadow_stack(program: Program, memory: MemoryMap, runtime: Runtime, counts: dict[str, int]) -> bool:
    """Returns whether the firmware calls setjmp."""
    setjmp, sites, distance = long_jumps.setjmp_functions(program), list[long_jumps.Site](), memory.shadow_distance
    counts["shadowed_functions"] = 0
    for function in program.all_functions():
        stack_pointer.settle_mode_changes(function)
        long_jumps.redirect_long_jumps(function)
        calls = [node for node in function.with_role(Role.CALL) if node.callee in setjmp]
        stack_pointer.protect_stack_pointer(
            function, memory.stack, distance, has_token=bool(calls), any_tokens=bool(setjmp)
        )
        if function.is_handler:
            exceptions.dispatch(function, runtime.additions.aliases)
        else:
            counts["shadowed_functions"] += shadow_stack.protect_returns(function, distance)
        if calls:
            long_jumps.arm_sites(function, calls, distance, sites)
    runtime.add_shadow_routines(sites)
    return bool(sites)


def _apply(
    program: Program, options: Options, arch: str, plan: MemoryPlan, pins: Pins
) -> tuple[Runtime, dict[str, int]]:
    memory, counts = plan.memory, dict[str, int]()
    runtime = Runtime(program, memory, options.on_violation)
    if plan.mpu and memory.guard:
        if HARD_FAULT not in program.vectors:
            raise RefusalError(
                program.vector_table.start + 4 * HARD_FAULT, "the image has no HardFault vector", "give it a handler"
            )
        counts["hardened_stores"] = store_hardening.harden_stores(program, memory, plan.mpu.writable)
        stack_guard.guard_stack(program, memory.guard)
        exceptions.filter_faults(program)
    calls_setjmp = memory.shadow is not None and _shadow_stack(program, memory, runtime, counts)
    if pins.label is not None:
        dispatched = memory.shadow is not None
        calls = sum(
            cfi.check_calls(function, dispatched and function.is_handler) for function in program.all_functions()
        )
        runtime.add_call_checks(pins, enforced=CFI in options.passes)
        counts |= {"checked_calls": calls, "labels": len(pins.functions)} if CFI in options.passes else {}
    if plan.mpu or memory.shadow:
        runtime.add_boot(arch, plan.mpu, wipe=calls_setjmp)
    return runtime, counts


def _needs_labels(program: Program, options: Options) -> bool:
    """Without `cfi` they still tell pinned functions from those that have to be looked up."""
    return bool({CFI, SHADOW_STACK} & set(options.passes) or plan_pins(program, options.reclaim, None).looked_up)


def _has_stray_label(image: Image, layout: Layout, pins: Pins) -> bool:
    label = word(pins.label or 0)
    for span in image.loaded if pins.label is not None else ():
        data, position = image.read(span.start, span.size), -1
        while (position := data.find(label, position + 1)) >= 0:
            if (span.start + position) % 2 == 0 and layout.writes.get(span.start + position) != label:
                return True
    return False


def rewrite(program: Program, options: Options, arch: str, extra: Sequence[ExtraPass] = ()) -> Rewritten:
    stack_needed = deepest_stack(program, depth, LARGEST_EXCEPTION_FRAME)
    target = infer_target(program, options, stack_needed, store_hardening.fixed_addresses(program))
    plan = plan_memory(program, options, arch, target)
    labels = cfi.unused_labels(program.image) if _needs_labels(program, options) else iter([None])
    reclaimed = program.reclaimable if options.reclaim else []
    runtime = None
    for label in labels:
        pins = plan_pins(program, options.reclaim, label)
        if runtime is None:
            runtime, counts = _apply(program, options, arch, plan, pins)
            for extra_pass in extra:
                extra_pass(program)
            share_endings(program)
        else:
            runtime.add_call_checks(pins, enforced=CFI in options.passes)
        layout = link(program, pins, runtime.additions, target.spare_flash, reclaimed)
        image = build_image(program, layout)
        if not _has_stray_label(image, layout, pins):
            break
    else:
        raise RefusalError(
            program.vector_table.start,
            "the image holds every value that could serve as a label",
            "leave out the pass cfi",
        )

    memory = replace(plan.memory, flash=plan.memory.flash or tuple(merged(image.loaded, bridge=4096)))
    functions = tuple(sorted(placed.span for name, placed in layout.placed.items() if isinstance(name, tuple)))
    passes = tuple(name for name in PASSES if name in options.passes)
    hints = runtime.hints(layout.symbols)
    note = manifest.Manifest(
        arch, passes, _claims(passes), memory, program.vector_table, functions, tuple(pins.functions), hints
    ).to_bytes()
    section = Section(manifest.SECTION, SHT_PROGBITS, 0, size=len(note), data=note)
    counts = {"functions": len(program.functions.keys() | program.handlers.keys()), **counts}
    assumptions = target.assumptions + plan.assumptions
    if plan.mpu:
        assumptions.append(
            f"the part has an MPU with at least {len(plan.mpu.regions)} regions; without one, the image stops at boot"
        )
    return Rewritten(replace(image, sections=(*image.sections, section)), memory, assumptions, counts)
