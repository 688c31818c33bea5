"""Decides what confines the stores, where the user has left that open: the part's MPU or PMP if it serves.

It does not serve if no closed guard fits, if it has too few regions, or if the firmware does something that it would
stop. Each such refusal carries the setting `INLINE_CHECKS`.
"""

from __future__ import annotations

from dataclasses import replace

from casehard.model.errors import RefusalError
from casehard.model.options import CHECKS, MPU, STORE_HARDENING, Options, isolation_for, protection_unit, unit_obstacle
from casehard.model.settings import INLINE_CHECKS
from casehard.planning.architecture import Planner
from casehard.planning.flash_remedies import explaining_flash
from casehard.planning.plan import Plan


def _wanted_unit(options: Options, arch: str) -> str | None:
    """Returns the protection unit that would confine the stores if the part had one, unless the user has chosen."""
    is_open = STORE_HARDENING in options.passes and not options.isolation and not options.tasks.isolated
    return protection_unit(arch) if is_open else None


def _first_conflict(planner: Planner, plan: Plan) -> RefusalError | None:
    """Returns what the passes would refuse first for the unit's sake. They disable an unused function instead."""
    try:
        with explaining_flash(planner.program, planner.options, plan):
            for function in planner.program.all_functions():
                if function.referenced or function.stays:
                    planner.refuse_conflicts(plan, function)
    except RefusalError as refusal:
        return refusal
    return None


def _with_checks(planner: Planner, cause: str) -> Plan:
    plan = planner.plan(CHECKS)
    return replace(plan, notes=(*plan.notes, f"inline checks confine the stores, as {cause}"))


def plan_with_best_isolation(planner: Planner) -> Plan:
    """Returns the plan for the isolation that the user has chosen, or else for the cheapest one that serves."""
    part, unit = planner.target.part, _wanted_unit(planner.options, planner.arch)
    if part is None or unit is None:
        return planner.plan(isolation_for(planner.arch, planner.options))
    if obstacle := unit_obstacle(part, unit):
        return _with_checks(planner, obstacle)
    try:
        plan = planner.plan(unit)
        conflict = _first_conflict(planner, plan)
        if conflict is None or conflict.setting != INLINE_CHECKS:
            return plan  # the passes will report any other conflict, together with all else that they refuse
    except RefusalError as refusal:
        if refusal.setting != INLINE_CHECKS:
            raise
        conflict = refusal
    return _with_checks(planner, f"at {conflict.address:#010x} {conflict.reason}")


def saving_with_a_part(options: Options, arch: str, checks: int) -> list[str]:
    """Returns a note on what naming the part may save. It waits for the passes, which count the `checks`."""
    if options.facts or (unit := _wanted_unit(options, arch)) is None:
        return []
    return [
        f"no part is named, so {checks} inline checks confine the stores, which any part can run; with --part, "
        f"one that has {'an MPU' if unit == MPU else 'a PMP'} needs none of them, nor their flash and time"
    ]
