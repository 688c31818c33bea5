"""Under `checks`: what the routine `writable` lets through, and what must be true of the stack's guard."""

from __future__ import annotations

from casehard.isa.thumb import system
from casehard.isa.thumb.vectors import read_vectors
from casehard.model.manifest import Routine
from casehard.model.ranges import Range, common, covered, merged, without
from casehard.runtime import thumb as routines
from casehard.runtime.listing import Role
from casehard.verify import rules
from casehard.verify.context import Context


def _exception_count(context: Context) -> int:
    manifest, table = context.manifest, context.manifest.vectors
    table = Range(table.start, min(table.end, table.start + 4 * system.MOST_VECTORS))
    return len(read_vectors(context.image.number, table, manifest.arch)) - 1


def _priority_levels(context: Context) -> int | None:
    return context.given.part.priority_levels if context.given.part else None


def opened(routine: Routine | None) -> list[Range]:
    """Returns the memory that the routine `writable` lets stores reach."""
    try:
        return merged(routines.windows(routine.parameters)) if routine else []
    except KeyError:  # the comparison with its listing reports that
        return []


def survives_unpushed_frames(context: Context) -> bool:
    """Returns whether it is safe if an MPU or a stack limit stops the push of an exception's frame.

    ARMv6-M cannot tell that this has happened, and so must not resume after a fault.
    """
    leave = context.facts.routine(Role.EXCEPTION_EXIT)
    return context.manifest.arch != "armv6m" or leave is None or bool(leave.parameters.get("final_faults"))


def _data_pages(context: Context) -> list[Range]:
    """Returns the flash that can never run: no byte of it is loaded, and no label in it would count."""
    flash = common(context.manifest.memory.flash, [system.CODE_REGION])  # elsewhere lie aliases and system registers
    return without(flash, [*context.image.loaded, *context.given.labelled_ranges()])


def check_windows(context: Context, allowed: list[Range], boot_address: int) -> None:
    memory, routine = context.manifest.memory, context.facts.routine(Role.STORE_CHECK)
    if routine is None:
        context.report(rules.UNCONFINED_STORE, boot_address, "no routine lists the writable memory")
        return
    context.facts.writable = opened(routine)
    allowed = [*allowed, *_data_pages(context), system.INTERRUPT_ENABLES]
    if survives_unpushed_frames(context):
        allowed.append(system.MPU_SETTINGS)
    for span in without(context.facts.writable, allowed)[:1]:
        context.report(rules.UNCONFINED_STORE, routine.address, f"{span} is writable")
    room = system.exception_room(context.manifest.arch, _exception_count(context), _priority_levels(context))
    least_guard = room + system.CHECKED_SLACK
    if memory.guard is None:
        context.report(rules.STACK_GUARD, boot_address, "the stack has no guard")
    elif not covered(memory.guard, memory.ram) or memory.guard.size < least_guard:
        context.report(rules.STACK_GUARD, boot_address, "the guard is no RAM, or cannot hold the nested exceptions")


def assumptions(context: Context) -> list[str]:
    arch, found = context.manifest.arch, []
    if arch != "armv6m" and _exception_count(context) > system.DEEPEST_NESTING and not _priority_levels(context):
        found.append("the part has at most sixteen levels of interrupt priority")
    for span in common(context.facts.writable, context.manifest.memory.flash):
        found.append(f"flash at {span} holds only data, and mirrors no other: the firmware may write it")
    owns_mpu = any(map(system.MPU_SETTINGS.overlaps, context.facts.writable))
    if arch in ("armv7em", "armv8m") and (owns_mpu or context.facts.configures_core):
        found.append("no data cache loses a write to the shadow stack, through the firmware's cache or MPU settings")
    return found
