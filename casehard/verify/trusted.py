"""Checks the memory map, and each trusted routine against its listing."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping
from functools import partial
from itertools import combinations

from casehard.isa.instruction import EncodingError
from casehard.model.manifest import Routine
from casehard.model.ranges import covered
from casehard.verify import rules
from casehard.verify.context import Context

Symbols = Mapping[Hashable, int]


def require(context: Context, condition: object, message: str) -> None:
    if not condition:
        context.report(rules.MEMORY_MAP, context.manifest.vectors.start, message)


def check_layout(context: Context, word_size: int, least_records: int) -> None:
    memory = context.manifest.memory
    stack, records, guard = memory.stack, memory.records, memory.guard
    in_ram = [span for span in (stack, memory.shadow, records) if span and span.size]
    conditions = {
        "the image loads bytes outside flash": all(covered(span, memory.flash) for span in context.image.loaded),
        "the stack is not aligned": not any(at % word_size for at in (stack.start, stack.end, memory.shadow_distance)),
        "RAM overlaps flash": not any(ram.overlaps(flash) for ram in memory.ram for flash in memory.flash),
        "the stack or its shadow lies outside RAM": all(covered(span, memory.ram) for span in in_ram),
        "the stack and the protected memory overlap": not any(
            first.overlaps(second) for first, second in combinations([stack, *memory.protected], 2)
        ),
        "the records cannot hold one exception": not records
        or (memory.records_end - records.start >= least_records and records.start % word_size == 0),
        "the shadow is not as large as the stack": not memory.shadow or memory.shadow.size == stack.size,
        "the guard is not just below the stack": not guard or (guard.end == stack.start and guard.size >= 256),
    }
    for message, condition in conditions.items():
        require(context, condition, message)


def _compare(context: Context, routine: Routine, required: Mapping[str, int], encode: Callable[[], bytes]) -> None:
    def report(offset: int, message: str) -> None:
        context.report(rules.ALTERED_ROUTINE, routine.address + offset, message)

    for name, value in routine.parameters.items():
        if required.get(name, value) != value:
            report(0, f"{name} of routine {routine.name} disagrees with the memory map")
    try:
        expected = encode()
    except (KeyError, EncodingError):
        report(0, f"the manifest does not describe a valid routine {routine.name}")
        return
    actual = context.image.read(routine.address, len(expected))
    for offset in range(0, len(expected), 2):
        if actual[offset : offset + 2] != expected[offset : offset + 2]:
            report(offset, f"routine {routine.name} differs from its listing")
            return


def compare_routines(
    context: Context,
    no_code: Collection[str],
    required: Callable[[Routine], Mapping[str, int]],
    encode: Callable[[Routine, Symbols], bytes],
) -> None:
    """`no_code` names the tables and aliases, and `required` gives the parameters that the memory map dictates."""
    hints = context.manifest.routines
    symbols: dict[Hashable, int] = {routine.name: routine.address for routine in hints}
    if len(symbols) < len(hints):
        context.report(rules.ALTERED_ROUTINE, context.manifest.vectors.start, "the manifest names a routine twice")
    for routine in hints:
        if routine.name not in no_code:
            context.facts.routines[routine.address] = routine
            _compare(context, routine, required(routine), partial(encode, routine, symbols))


def require_wipes(context: Context, hook_action: int) -> None:
    """Whatever runs the firmware afresh from the top of the stack must first end the old frames' cookies."""
    for routine in context.facts.routines.values() if context.facts.setjmp_sites else ():
        calls_hook = routine.name == "violation" and routine.parameters.get("action") == hook_action
        restarts = ("boot",) if context.manifest.memory.tasks else ("boot", "restart")
        if (calls_hook or routine.name in restarts) and not routine.parameters.get("shadow_end"):
            context.report(rules.SETJMP_TOKEN, routine.address, "the stack is given up, but its cookies are not")
