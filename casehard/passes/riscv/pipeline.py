"""Applies the chosen passes to a lifted RISC-V program, and links the result."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from casehard.image.image import Image
from casehard.isa.instruction import EncodingError
from casehard.isa.riscv.registers import T0, T1, T2
from casehard.model.errors import AUDIT_INSTEAD, RefusalError
from casehard.model.options import CFI, Options, isolation_for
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
from casehard.passes.riscv import cfi
from casehard.passes.riscv.patcher import Patcher
from casehard.passes.routines.riscv import Runtime
from casehard.planning.flash_remedies import explaining_flash
from casehard.planning.heap import heap_warnings
from casehard.planning.riscv.conflicts import fixed_spans
from casehard.planning.riscv.memory_plan import plan_memory
from casehard.planning.spare_flash import SpareFlash
from casehard.planning.target import infer_target
from casehard.rewriter.entry_stubs import plan_entry_stubs
from casehard.rewriter.lifting.copied_code import copied_code_assumptions
from casehard.rewriter.output import Layout, build_image
from casehard.rewriter.program import Role
from casehard.rewriter.riscv.lift import RiscVProgram
from casehard.rewriter.riscv.link import JUMP_SIZE, Linker, Pins, is_far, plan_pins
from casehard.rewriter.stack_depth import estimate_stack
from casehard.rewriter.tasks import first_switch
from casehard.runtime.riscv import label_bytes


def _link(
    program: RiscVProgram, options: Options, runtime: Runtime, pins: Pins, spare: SpareFlash, labelled: bool
) -> tuple[Image, Layout] | None:
    """The label is chosen last, as a halfword that the new code leaves unused. None if there is no such halfword."""
    reclaimed, enforced = program.reclaimable if options.reclaim else [], CFI in options.passes
    runtime.add_call_check(pins, 1, enforced)
    linker = Linker(program, pins, runtime.items)
    with explaining_flash(program, options, spare):
        linker.place(spare.spans)
    layout = linker.layout(runtime.aliases, label_bytes(0) * labelled, reclaimed)
    image = build_image(program, layout)
    if not labelled or not pins.functions:
        return image, layout
    window, wanted = runtime.window_of(pins), {address - 2 for address in pins.functions}
    for label in cfi.unused_labels(image, window):
        runtime.add_call_check(pins, label, enforced)
        linker.renew("check")
        layout = linker.layout(runtime.aliases, label_bytes(label), reclaimed)
        image = build_image(program, layout)
        if {at for at in image.occurrences(label_bytes(label)[2:]) if at + 2 in window and at % 2 == 0} == wanted:
            return image, layout
    return None


def _plan_entry_stubs(program: RiscVProgram, options: Options, far: bool, has_dispatcher: bool) -> None:
    starts_tasks = not has_dispatcher and first_switch(program) is not None
    plan_entry_stubs(program, JUMP_SIZE * (options.reclaim and not far), starts_tasks=starts_tasks)
    for function in sorted(program.kept, key=lambda function: function.address) if starts_tasks else ():
        if not program.image.read(function.address, 2):
            raise RefusalError(function.address, "a task could run this function in RAM", AUDIT_INSTEAD)
        if options.passes and any(function.with_role(Role.INDIRECT_CALL, Role.INDIRECT_TAIL_CALL, Role.COMPUTED)):
            reason = "a task could run this function's old code, whose calls are not checked"
            raise RefusalError(function.address, reason, "add the pass shadow-stack")


def rewrite(program: RiscVProgram, options: Options, arch: str, extra: Sequence[ExtraPass] = ()) -> Rewritten:
    frames = program.frames
    written = {span.start for function in program.all_functions() for _, span in fixed_spans(function, frames)}
    target = infer_target(program, options, estimate_stack(program, frames.depth, 0), written)
    plan = plan_memory(program, options, isolation_for(arch, options), target)
    target = plan.target
    program.notes += heap_warnings(target.heap, options, plan.memory, closes_guard=bool(plan.pmp))
    forced: dict[int, Hashable] = {program.image.entry: "boot" if plan.memory.records else "firmware_reset"}
    forced |= {} if plan.memory.records else {address: ("handler", address) for address in program.handlers}
    far = is_far(program, target.spare_flash)
    _plan_entry_stubs(program, options, far, has_dispatcher=bool(plan.memory.records))
    labelled = CFI in options.passes or bool(plan_pins(program, forced, options.reclaim, False, far).looked_up)
    runtime = Runtime(program, plan, options.on_violation)
    patcher = Patcher(program, plan, target, labelled, None if far else runtime)
    patch_each(program, patcher.patch, patcher.sites)
    for extra_pass in extra:
        extra_pass(program)
    if plan.memory.shadow:
        drop_traps_behind_calls(program)
    runtime.add_boot(patcher.sites)
    ram, uses = plan.memory.open_ram(plan.writable), 1 << T0 | 1 << T1 | 1 << T2
    runtime.add_argument_checks(argument_checks(program, options.privileged, ram, "jal t0, {}".format, uses))
    try:
        pins = plan_pins(
            program, forced, options.reclaim, labelled, far or (labelled and is_far(program, target.spare_flash))
        )
        linked = _link(program, options, runtime, pins, target.spare, labelled)
        if linked is None:
            pins = plan_pins(program, forced, options.reclaim, labelled, pins.far, pinning=False)
            linked = _link(program, options, runtime, pins, target.spare, labelled)
    except EncodingError as error:
        reason = f"the code and the spare flash lie too far apart: {error}"
        raise RefusalError(program.image.entry, reason, "name nearer flash with --spare-flash") from error
    if linked is None:
        raise RefusalError(
            program.image.entry, "the image holds every value that could serve as a label", "leave out the pass cfi"
        )
    image, layout = linked
    hints = Hints(plan.memory, pins.functions, runtime.hints(layout.symbols))
    counts = reported_counts(program, options, patcher.counts, len(pins.functions))
    assumptions = [*target.assumptions, *plan.assumptions, *copied_code_assumptions(program)]
    return Rewritten(
        with_manifest(program, image, layout, options, arch, hints),
        target.stack.size,
        assumptions,
        counts,
        cost_of(program, layout, target, plan.memory),
    )
