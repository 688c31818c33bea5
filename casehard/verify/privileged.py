"""Trusted code: its stores need no proof, so other code may enter it only at entries that check their arguments."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import pairwise, takewhile

from casehard.model.manifest import Routine
from casehard.model.privileged import PointerArgument, PrivilegedCode, windows_in
from casehard.model.ranges import Range, covered, merged, without
from casehard.runtime.listing import Role
from casehard.verify import rules
from casehard.verify.context import Context

FirstCalls = Callable[[int], Iterator[int]]  # the routines that a function calls before it does anything else


def _checks_argument(context: Context, routine: Routine, argument: PointerArgument) -> bool:
    memory = context.manifest.memory
    allowed = [argument.within] if argument.within else memory.open_ram(context.facts.writable)
    needed = argument.parameters(())
    with suppress(KeyError):  # a routine that lacks a parameter has its own finding
        is_same = all(routine.parameters[key] == needed[key] for key in ("pointer", "size", "size_from"))
        return is_same and all(covered(window, allowed) for window in windows_in(routine.parameters))
    return False


def _protected(context: Context) -> Iterator[Range]:
    """Yields what no caller may have written: code, the places where a label would count, and closed RAM."""
    manifest = context.manifest
    yield from without(manifest.memory.ram, context.facts.writable)
    yield from context.image.executable
    yield from (Range(routine.address, routine.address + 1) for routine in manifest.routines)
    yield from context.given.labelled_ranges()
    yield from (Range(address, address + 2) for address in context.facts.walked)


def check_entries(context: Context, wanted: PrivilegedCode, pointed_to: Iterable[int], calls: FirstCalls) -> None:
    """Checks that no pointer calls a privileged function, and that each entry checks its arguments first."""
    for address in filter(context.given.is_privileged, pointed_to):
        context.report(rules.SECURE_API, address, "a pointer may call this trusted function")
    protected = merged(_protected(context)) if wanted.opened else []
    for window in (window for window in wanted.opened if any(map(window.overlaps, protected))):
        context.report(rules.SECURE_API, window.start, f"callers may point into {window}, which must stay unwritten")
    spans = sorted(context.given.privileged.values())
    for second in (second for first, second in pairwise(spans) if first.overlaps(second)):
        context.report(rules.SECURE_API, second.start, "two trusted functions overlap")
    for argument in wanted.arguments:
        if spans and argument.entry not in context.given.privileged:
            context.report(rules.SECURE_API, spans[0].start, f"the image does not say where {argument.entry} lies")
    for name, span in context.given.privileged.items():
        first = takewhile(lambda address: context.facts.role_at(address) is Role.ARGUMENT_CHECK, calls(span.start))
        routines = [context.facts.routines[address] for address in first]
        for argument in wanted.arguments_of(name):
            if not any(_checks_argument(context, routine, argument) for routine in routines):
                context.report(rules.SECURE_API, span.start, f"{name} does not check its argument {argument.pointer}")


def assumptions(context: Context) -> Iterator[str]:
    if context.given.privileged:
        yield "no handler changes a pointer that privileged code has put on the stack"
    for name, span in context.given.privileged.items():
        role = "an entry" if span.start in context.given.privileged_entries else "called only by trusted code"
        yield f"{name} ({role}) is the code at {span}, and its privileged stores change nothing that is protected"
