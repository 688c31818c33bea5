"""Bounds the instructions that run between a reset and the firmware's first. A watchdog may allow only a few."""

from __future__ import annotations

from casehard.model.options import RISC_V
from casehard.passes.steps import Linked
from casehard.planning.plan import Plan
from casehard.runtime.listing import Role, with_role
from casehard.runtime.thumb.records import WATCHDOG_WAIT

_TO_THE_STUB = 3  # the instructions of the longest pin
_MOST_REGIONS = 16  # of any Cortex-M's MPU
# The instructions in one round of each of the stubs' loops.
_WIPE, _TABLE_ROW, _REGION, _WAIT = 3, 5, 4, 2


def _wiped_bytes(plan: Plan, role: Role, wipes_shadow: bool) -> int:
    memory = plan.memory
    if role is Role.DOMAIN_BOOT:
        return memory.records.size if memory.records else 0
    spans = [memory.shadow] if wipes_shadow and memory.shadow else []
    if memory.tasks and (plan.arch in RISC_V or memory.tasks.isolated):
        spans.append(memory.tasks.table)
    return sum(span.size for span in spans)


def boot_instructions(plan: Plan, linked: Linked) -> int | None:
    """Returns the bound: each instruction of the boot stub once, and each round of its loops. None with no stub."""
    for role in (Role.BOOT, Role.DOMAIN_BOOT):
        for stub in with_role(linked.routines, role):
            placed, table = linked.layout.placed[stub.name], linked.layout.placed.get("boot_table")
            count = _TO_THE_STUB + (placed.span.size - sum(span.size for span in placed.data)) // 2
            wiped = _wiped_bytes(plan, role, bool(stub.parameters.get("shadow_end")))
            count += _WIPE * wiped // (4 if plan.arch == "rv32" else 8)
            count += _TABLE_ROW * table.span.size // 8 if table else 0
            count += _REGION * _MOST_REGIONS if role is Role.DOMAIN_BOOT or stub.parameters.get("regions") else 0
            return count + (_WAIT * WATCHDOG_WAIT if stub.parameters.get("watchdog") else 0)
    return None
