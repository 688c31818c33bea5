"""Checks the memory map, and each trusted routine against its listing."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from itertools import combinations
from typing import TypeVar

from casehard.isa.instruction import EncodingError
from casehard.model.findings import Property, Status
from casehard.model.manifest import Manifest, Routine
from casehard.model.memory import MemoryMap
from casehard.model.ranges import ADDRESS_SPACE, Range, covered
from casehard.runtime.contract import Action
from casehard.runtime.listing import Role, Target, role_of
from casehard.runtime.template import Values
from casehard.verify import rules
from casehard.verify.context import Context
from casehard.verify.released import NotAcceptedError, accepted_template
from casehard.verify.tables import shares_cookies

Symbols = Mapping[Hashable, int]
_Item = TypeVar("_Item")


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


def dictated_parameters(memory: MemoryMap, routine: Routine, needs_shadow: bool) -> dict[str, int]:
    """Returns the values that the memory map dictates on every core. No parameter can equal -1.

    Unless a routine `needs_shadow`, a `shadow_end` of zero tells it to leave the shadow stack alone.
    """
    shadow, records = memory.shadow or Range(-1, -1), memory.records or Range(-1, -1)
    required = {"stack_start": memory.stack.start, "stack_top": memory.main_stack.end}
    required |= {"records": records.start, "records_end": memory.records_end}
    if needs_shadow or routine.parameters.get("shadow_end"):
        required |= {"shadow_start": shadow.start, "shadow_end": shadow.end}
    return required


def _compare(context: Context, routine: Routine, required: Mapping[str, int], expected: bytes) -> None:
    for name, value in routine.parameters.items():
        if value >= ADDRESS_SPACE and context.manifest.arch != "rv64":  # the routine would see only its low bits
            message = f"{name} of routine {routine.name} does not fit a register"
            context.report(rules.ALTERED_ROUTINE, routine.address, message)
        if required.get(name, value) != value:
            message = f"{name} of routine {routine.name} disagrees with the memory map"
            context.report(rules.ALTERED_ROUTINE, routine.address, message)
    actual = context.image.read(routine.address, len(expected))
    for offset in range(0, len(expected), 2):
        if actual[offset : offset + 2] != expected[offset : offset + 2]:
            message = f"routine {routine.name} differs from its listing"
            context.report(rules.ALTERED_ROUTINE, routine.address + offset, message)
            return


def _circumstances(context: Context) -> dict[str, int]:
    """Returns what a withdrawal may ask about an image, beside the facts that its listings can."""
    return {
        "shares_cookies": shares_cookies(context),
        "claims_contexts_hold": context.manifest.claims.get(Property.CONTEXT_INTEGRITY) is Status.HOLDS,
    }


def _check_places(context: Context, places: Sequence[tuple[Routine, int]]) -> None:
    """Reports each routine, given with its size, that has no code of its own.

    The checks know a routine by its address, so it would hide the one that is really there.
    """
    end = 0
    for routine, size in sorted(places, key=lambda place: place[0].address):
        if routine.address < end or routine.address % 2 or not size:
            message = f"routine {routine.name} is empty, is not aligned, or overlaps another"
            context.report(rules.ALTERED_ROUTINE, routine.address, message)
        end = max(end, routine.address + size)


def _assembled(manifest: Manifest, target: Target[_Item], routine: Routine, circumstances: Values) -> list[_Item]:
    """Returns the items of the routine, from the image's own template once its digest is accepted."""
    listing, facts = target.listing(routine.name), {**target.facts(routine.name), **circumstances}
    template = accepted_template(manifest, listing.key if listing else "", f"routine {routine.name}", facts)
    return target.assemble(routine.name, routine.parameters, template)


def compare_routines(
    context: Context,
    target: Target[_Item],
    no_code: Collection[str],
    required: Callable[[Routine], Mapping[str, int]],
    encode: Callable[[list[_Item], Routine, Symbols], bytes],
) -> None:
    """Holds the bytes of each routine that the manifest names against its template.

    `no_code` names the tables and aliases, and `required` gives the parameters that the memory map dictates.
    """
    hints, circumstances = context.manifest.routines, _circumstances(context)
    symbols: dict[Hashable, int] = {routine.name: routine.address for routine in hints}
    if len(symbols) < len(hints):
        context.report(rules.ALTERED_ROUTINE, context.manifest.vectors.start, "the manifest names a routine twice")
    places: list[tuple[Routine, int]] = []
    for routine in (routine for routine in hints if routine.name not in no_code):
        context.facts.routines[routine.address] = routine
        try:
            expected = encode(_assembled(context.manifest, target, routine, circumstances), routine, symbols)
        except NotAcceptedError as error:
            context.report(error.rule, routine.address, str(error))
        except (KeyError, EncodingError):
            message = f"the manifest does not describe a valid routine {routine.name}"
            context.report(rules.ALTERED_ROUTINE, routine.address, message)
        else:
            _compare(context, routine, required(routine), expected)
            places.append((routine, len(expected)))
    _check_places(context, places)


def require_wipes(context: Context) -> None:
    """Reports a routine that runs the firmware afresh from the top of the stack, and leaves the old frames' cookies."""
    restarts = (Role.BOOT,) if context.manifest.memory.tasks else (Role.BOOT, Role.STACK_RESET)
    for routine in context.facts.routines.values() if context.facts.setjmp_sites else ():
        calls_hook = role_of(routine.name) is Role.VIOLATION and routine.parameters.get("action") == Action.HOOK
        if (calls_hook or role_of(routine.name) in restarts) and not routine.parameters.get("shadow_end"):
            context.report(rules.SETJMP_TOKEN, routine.address, "the stack is given up, but its cookies are not")
