"""Under `checks`: what the routine `writable` lets through, and what must be true of the stack's guard."""

from __future__ import annotations

from casehard.isa.thumb import system
from casehard.isa.thumb.vectors import read_vectors
from casehard.model.manifest import Routine
from casehard.model.ranges import Range, common, covered, merged, without
from casehard.runtime import thumb as routines
from casehard.verify import rules
from casehard.verify.evidence import Evidence


def exception_count(evidence: Evidence) -> int:
    manifest, table = evidence.manifest, evidence.manifest.vectors
    table = Range(table.start, min(table.end, table.start + 4 * system.MOST_VECTORS))
    return len(read_vectors(evidence.image.number, table, manifest.arch)) - 1


def exception_room(evidence: Evidence) -> int:
    return system.exception_room(evidence.manifest.arch, exception_count(evidence))


def opened(routine: Routine | None) -> list[Range]:
    try:
        return merged(routines.windows(routine.parameters)) if routine else []
    except KeyError:  # the comparison with its listing reports that
        return []


def survives_unpushed_frames(evidence: Evidence) -> bool:
    """An MPU or a stack limit can stop a frame's push. ARMv6-M cannot tell, and so must not resume after a fault."""
    leave = evidence.routine("leave")
    return evidence.manifest.arch != "armv6m" or leave is None or bool(leave.parameters.get("final_faults"))


def _data_pages(evidence: Evidence) -> list[Range]:
    """Flash that can never run: no byte of it is loaded, and no label in it would count."""
    flash = common(evidence.manifest.memory.flash, [system.CODE_REGION])  # elsewhere lie aliases and system registers
    return without(flash, [*evidence.image.loaded, *evidence.labelled_ranges()])


def check_windows(evidence: Evidence, allowed: list[Range], boot_address: int) -> None:
    memory, routine = evidence.manifest.memory, evidence.routine("writable")
    if routine is None:
        evidence.report(rules.UNCONFINED_STORE, boot_address, "no routine lists the writable memory")
        return
    evidence.writable = opened(routine)
    allowed = [*allowed, *_data_pages(evidence), *[system.MPU_SETTINGS] * survives_unpushed_frames(evidence)]
    for span in without(evidence.writable, allowed)[:1]:
        evidence.report(rules.UNCONFINED_STORE, routine.address, f"{span} is writable")
    if memory.guard is None:
        evidence.report(rules.STACK_GUARD, boot_address, "the stack has no guard")
    elif not covered(memory.guard, memory.ram) or memory.guard.size < exception_room(evidence) + system.CHECKED_SLACK:
        evidence.report(rules.STACK_GUARD, boot_address, "the guard is no RAM, or cannot hold the nested exceptions")


def assumptions(evidence: Evidence) -> list[str]:
    arch, found = evidence.manifest.arch, []
    if arch != "armv6m" and exception_count(evidence) > system.DEEPEST_NESTING:
        found.append("the part has at most sixteen levels of interrupt priority")
    for span in common(evidence.writable, evidence.manifest.memory.flash):
        found.append(f"flash at {span} holds only data, and mirrors no other: the firmware may write it")
    owns_mpu = any(map(system.MPU_SETTINGS.overlaps, evidence.writable))
    if arch in ("armv7em", "armv8m") and (owns_mpu or evidence.configures_core):
        found.append("no data cache loses a write to the shadow stack, through the firmware's cache or MPU settings")
    return found
