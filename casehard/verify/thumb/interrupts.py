"""Which system registers an image's routines open, and whether each interrupt that this can enable has a vector."""

from __future__ import annotations

from casehard.isa.thumb import system
from casehard.isa.thumb.interrupts import enables_for, interrupts_in, slots_behind, stray_interrupts
from casehard.model.manifest import FIRST_RELEASE
from casehard.model.options import CHECKS
from casehard.model.ranges import Range, common
from casehard.runtime.listing import Role, first_release_templates, with_role
from casehard.verify.context import Context

# Release 0.1 opened these too: all of NVIC_ISER, NVIC_ITNS, and the reserved addresses among the open registers.
_FIRST_RELEASE_REGISTERS = (
    Range(0xE000_E000, system.VTOR),
    Range(system.CFSR, system.MPU_TYPE),
    Range(0xE000_EDFC, 0xE000_EF04),
)


def _opens_as_first_release(context: Context) -> bool:
    """Returns whether the routine that opens the system registers is that of release 0.1, whatever release says so."""
    manifest = context.manifest
    key = "thumb/writable" if manifest.isolation == CHECKS else "thumb/filter"
    if manifest.release == FIRST_RELEASE:
        return True
    return manifest.templates.get(key) == first_release_templates()[key]


def _enables(context: Context) -> Range:
    """Returns the words of NVIC_ISER up to the last that the image's routines open. With no such routine, all are."""
    confining = with_role(context.manifest.routines, Role.FAULT_FILTER, Role.STORE_CHECK)
    if not confining:
        return system.INTERRUPT_ENABLES
    start = system.INTERRUPT_ENABLES.start
    counts = [8 * (span.end - start) for span in common(context.facts.writable, [system.INTERRUPT_ENABLES])]
    counts += [32 * routine.parameters.get("enable_words", 0) for routine in confining]
    return enables_for(max(counts))


def own_registers(context: Context) -> tuple[Range, ...]:
    """Returns the system registers that are open in this image, beside those that are open in all."""
    return _FIRST_RELEASE_REGISTERS if _opens_as_first_release(context) else (_enables(context),)


def _on_part(context: Context) -> int | None:
    return context.given.part.interrupts if context.given.part else None


def conditions(context: Context) -> tuple[str, ...]:
    """Returns the condition of all properties, if a word behind the table can be made to serve as a vector."""
    table, facts = context.manifest.vectors, context.facts
    if _opens_as_first_release(context) or not (facts.routine(Role.FAULT_FILTER) or facts.routine(Role.STORE_CHECK)):
        return ()
    slots = slots_behind(table, _enables(context), _on_part(context))
    numbers = ", ".join(map(str, stray_interrupts(context.image.number, table, slots, context.manifest.memory)))
    text = f"the part has no interrupt {numbers}, whose vector would be a word behind the table (part.interrupts)"
    return (text,) if numbers else ()


def assumptions(context: Context) -> list[str]:
    """Returns what must be assumed of an image of release 0.1, in which any interrupt can be enabled."""
    table, count = context.manifest.vectors, _on_part(context)
    if _opens_as_first_release(context) and (count is None or count > interrupts_in(table)):
        return [f"the part has no interrupt beyond the {table.size // 4} entries of the vector table"]
    return []


def has_known_stray_vector(context: Context) -> bool:
    """Returns whether a likely interrupt's vector lies behind the table, and points into the image or its RAM.

    With no part, the likely ones share a word of NVIC_ISER with those of the table.
    """
    table, memory, count = context.manifest.vectors, context.manifest.memory, _on_part(context)
    slots = slots_behind(table, enables_for(max(1, interrupts_in(table)) if count is None else count), count)
    words = (context.image.number(address) or 0 for address in range(slots.start, slots.end, 4))
    return any(word & 1 and word in span for word in words for span in (*context.image.loaded, *memory.ram))
