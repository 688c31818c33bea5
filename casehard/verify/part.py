"""What a part's facts add to the checks: its mirrors, its protection unit and its other cores."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import combinations

from casehard.isa.thumb.system import bit_band_alias
from casehard.model.findings import Rule
from casehard.model.options import CORTEX_M
from casehard.model.part import Part
from casehard.model.ranges import Range, common, without
from casehard.verify import rules
from casehard.verify.context import Context
from casehard.verify.trusted import require


def check_mirrors(context: Context, part: Part | None, is_guard_closed: bool, others: Sequence[Range] = ()) -> None:
    """Checks that whatever is closed at its own address is closed at every other. `others` are closed too."""
    if part is None:
        return
    memory = context.manifest.memory
    closed = memory.protected if is_guard_closed else memory.secret
    closed += [*context.image.loaded, *memory.isolated_stacks, *others]
    mirrors = without(part.aliases(closed), closed)
    if context.manifest.arch in CORTEX_M:
        mirrors += [bit_band_alias(span) for span in mirrors]
    for span in common(context.facts.writable, mirrors)[:1]:
        message = f"{span} is writable, and on {part.name} it is a mirror of protected memory"
        context.report(rules.MEMORY_MAP, context.manifest.vectors.start, message)
    apart = not any(
        common(part.aliases([first]), [second]) for first, second in combinations([memory.stack, *memory.protected], 2)
    )
    require(context, apart, "the stack and the protected memory overlap, through a mirror")


def check_unit(context: Context, part: Part | None, rule: Rule, address: int, needed: int) -> None:
    """Checks that the part has the `needed` regions or entries. The boot stub at `address` stops without them."""
    if part and part.family_known and part.regions < needed:
        context.report(rule, address, f"the boot stub needs {needed} regions, and {part.name} has {part.regions}")


def remap_conditions(context: Context) -> list[str]:
    """Returns a condition for each writable register that can put RAM in place of the vector table."""
    part, writable = context.given.part, context.facts.writable
    has_bit_band = context.manifest.arch in ("armv7m", "armv7em")
    return [
        f"no store maps RAM over the vector table, as the writable register at {span.start:#010x} can (part.remap)"
        for span in (part.remap if part else ())
        if common(writable, [span, bit_band_alias(span)] if has_bit_band else [span])
    ]


def assumptions(part: Part | None) -> Iterator[str]:
    if part and part.other_cores:
        yield f"no other core of {part.name} runs this image's code, or writes its protected memory"
