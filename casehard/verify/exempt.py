"""Code that runs as it is. Only the policy or the part can exempt it, and the properties are then conditional."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress

from casehard.model.exempt import external_in
from casehard.model.findings import CORE_PROPERTIES, Property
from casehard.model.manifest import Routine
from casehard.model.ranges import covered
from casehard.verify import rules
from casehard.verify.context import Context
from casehard.verify.trusted import require

_UNRECORDED = "no handler changes the frame of an exception that it preempts before the dispatcher has copied it"


def check_external(context: Context, lookup: Routine | None) -> None:
    """Checks where external code lies, and that `lookup`, which judges pointers with no label, allows no more."""
    own = [*context.image.loaded, *context.manifest.memory.ram, *context.facts.writable]
    for span in context.given.exempt.external:
        require(context, not any(map(span.overlaps, own)), f"the external code at {span} is in the image, or writable")
    rows = context.table_rows("lookup_table", 2, lookup.parameters.get("count", 0)) if lookup else []
    redirected = {old & ~1 for _, (old, new) in rows if old != new}
    context.facts.without_entry_stub = redirected - set(context.manifest.entry_stubs)
    with suppress(KeyError):  # a routine that lacks a parameter has its own finding
        for span in external_in(lookup.parameters) if lookup else ():
            if lookup and not (span.size > 0 and covered(span, context.given.exempt.external)):
                message = f"a pointer may lead to {span}, which is not trusted"
                context.report(rules.UNCHECKED_CALL, lookup.address, message)
            context.facts.calls_external = True


def _costs(context: Context, name: str) -> str:
    """Returns the properties and the rules that a function which is left out breaks, as text."""
    broken = sorted(context.findings.excused[name], key=lambda rule: rule.id)
    lost = [str(lost) for lost in CORE_PROPERTIES if any(lost in rule.breaks for rule in broken)]
    return f"{', '.join(lost)} ({', '.join(rule.id for rule in broken)})" if broken else ""


def conditions(context: Context, others: Mapping[Property, tuple[str, ...]]) -> dict[Property, tuple[str, ...]]:
    """Returns each property's conditions: the `others`, and those of exempt code.

    Each of the five rests on the rest, so what costs one is a condition of all.
    """
    found = [
        f"{name} is not attacked: leaving it out costs {costs}"
        for name in context.given.left_out
        if (costs := _costs(context, name))
    ]
    if context.facts.calls_external or context.facts.external_vectors:
        exempt = context.given.exempt
        spans = ", ".join(f"{span} (the part's ROM)" if span in exempt.rom else str(span) for span in exempt.external)
        found.append(
            f"the external code at {spans} is entered only at its functions, keeps the calling convention, "
            "stays within the stack, writes nothing protected, and calls only functions of the firmware"
        )
        if count := len(context.facts.without_entry_stub):
            found.append(f"that code calls none of the {count} functions whose old addresses lead to no hardened code")
    if context.facts.external_vectors:
        found.append(_UNRECORDED)
    return {name: (*others.get(name, ()), *context.facts.conditions, *found) for name in CORE_PROPERTIES}


def assumptions(context: Context) -> Iterator[str]:
    for name, spans in context.given.left_out.items():
        is_reached = any(address in span for address in context.facts.walked for span in spans)
        cost = _costs(context, name) or (
            "no property" if is_reached else "nothing that was examined: no checked path leads there"
        )
        yield f"{name}, which is left out, is the code at {', '.join(map(str, spans))}; that costs {cost}"
    if context.facts.external_vectors:
        yield "the external code passes exceptions on to the vector table with sp and lr as the core set them"
