"""The way into planning: `make_plan`. Each architecture's planner is imported when it is needed."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, cast

from casehard.model.options import MASKING, RISC_V, Options
from casehard.model.part import Part
from casehard.model.ranges import common, without
from casehard.planning.isolation import plan_with_best_isolation
from casehard.planning.plan import Plan
from casehard.rewriter.program import Program

if TYPE_CHECKING:
    from casehard.rewriter.riscv.lift import RiscVProgram


def _through_mirrors(constants: set[int], part: Part) -> set[int]:
    """Adds the RAM that each address in a mirror shows. A power of two is taken for a mask."""
    found = set(constants)
    for mirror in part.mirrors:
        if common([mirror.shown], part.ram):
            inside = [address for address in found if address in mirror.span and address & (address - 1)]
            found.update(address - mirror.span.start + mirror.of for address in inside)
    return found


def _on_part(program: Program, part: Part) -> Program:
    """Returns a view of the program in which mirrored RAM counts as used, and what the boot ROM reads stays."""
    return replace(
        program,
        mentioned=_through_mirrors(program.mentioned, part),
        used_by_code=_through_mirrors(program.used_by_code, part),
        reclaimable=without(program.reclaimable, part.boot_words),
    )


def _plan(program: Program, options: Options, arch: str) -> Plan:
    if arch in RISC_V:
        from casehard.planning.riscv.planner import RiscVPlanner, plan_masking

        if MASKING in options.passes:
            return plan_masking(cast("RiscVProgram", program), options)
        return plan_with_best_isolation(RiscVPlanner(cast("RiscVProgram", program), options, arch))
    if options.domains:
        from casehard.planning.thumb.domains.planner import plan_domains

        return plan_domains(program, options, arch, options.domains)
    from casehard.planning.thumb.planner import ThumbPlanner

    return plan_with_best_isolation(ThumbPlanner(program, options, arch))


def make_plan(program: Program, options: Options, arch: str) -> Plan:
    """Returns the plan for hardening the program, which it leaves as it is. Raises RefusalError if there is none.

    The part's facts come with the options, and the boot test's evidence with the program.
    """
    plan = _plan(_on_part(program, options.facts) if options.facts else program, options, arch)
    needed = plan.target.bounds.needed.direct
    if plan.target.stack.size and options.stack and options.stack < needed:
        note = f"the deepest chain of known calls may take {needed} bytes, more than --stack"
        return replace(plan, notes=(note, *plan.notes))
    return plan
