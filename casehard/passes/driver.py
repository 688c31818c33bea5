"""The one driver: it plans, patches and links. An architecture's steps are imported when they are needed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, cast

from casehard.model.options import CORTEX_M, MASKING, RISC_V, Options
from casehard.passes.outcome import Rewritten, outcome_of
from casehard.passes.privileged import mark_privileged
from casehard.passes.steps import Steps
from casehard.planning.consistency import require_consistent
from casehard.planning.flash_remedies import explaining_flash
from casehard.planning.isolation import saving_with_a_part
from casehard.planning.plan import DomainPlan, Plan
from casehard.planning.planner import make_plan
from casehard.rewriter.program import Program
from casehard.sealing.keys import Key, new_key

if TYPE_CHECKING:
    from casehard.rewriter.riscv.lift import RiscVProgram

ExtraPass = Callable[[Program], None]


def _prepare(program: Program, options: Options, arch: str) -> None:
    """Settles which code is to be hardened: marks what is trusted, adds the plug-ins' code, drops what cannot run.

    Plug-ins go before the passes: no check may be parted from its store, or rest on a register that they spill.
    """
    mark_privileged(program, options)
    if options.plugins:
        from casehard.passes.plugins.loading import run_plugins

        run_plugins(program, arch, options.plugins)
    if arch in CORTEX_M and not options.domains:
        from casehard.passes.thumb.dead_code import drop_dead_code

        drop_dead_code(program, options, arch)


def _adopt(program: Program, plan: Plan) -> None:
    """Gives the program what the linker needs of the plan."""
    program.reclaimable, program.entry_stubs = list(plan.entry_stubs.reclaimable), list(plan.entry_stubs.addresses)
    program.vectors.update(plan.added_vectors)
    program.notes += plan.notes


def _steps(program: Program, plan: Plan, options: Options, key: Key | None) -> Steps:
    if MASKING in options.passes:
        from casehard.passes.masking.steps import MaskingSteps

        return MaskingSteps(cast("RiscVProgram", program), plan, options, key or new_key())
    if plan.arch in RISC_V:
        from casehard.passes.riscv.steps import RiscVSteps

        return RiscVSteps(cast("RiscVProgram", program), plan, options)
    if isinstance(plan.isolation, DomainPlan):
        from casehard.passes.thumb.domains.steps import DomainSteps

        return DomainSteps(program, plan, options, plan.isolation)
    from casehard.passes.thumb.steps import ThumbSteps

    return ThumbSteps(program, plan, options)


def rewrite(
    program: Program, options: Options, arch: str, extra: Sequence[ExtraPass] = (), key: Key | None = None
) -> Rewritten:
    """Hardens the program, which it changes, and returns the new image. The `extra` passes run after the chosen ones.

    Masking without a key takes one that is thrown away, which shows what would be refused.
    """
    options = replace(options, exempt=options.exempt.with_external(program.exempt.external))  # with the part's ROM
    require_consistent(program, options, arch)
    _prepare(program, options, arch)

    plan = make_plan(program, options, arch)
    _adopt(program, plan)

    steps = _steps(program, plan, options, key)
    with explaining_flash(program, options, plan):
        steps.patch()
        for extra_pass in extra:
            extra_pass(program)
        linked = steps.link()
    program.notes += saving_with_a_part(options, arch, steps.counts["hardened_stores"])
    return outcome_of(steps, linked)
