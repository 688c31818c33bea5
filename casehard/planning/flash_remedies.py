"""What to tell a user whose firmware lacks flash for the added code, or programs its own flash."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from casehard.isa.thumb.system import CODE_REGION
from casehard.model.errors import RefusalError
from casehard.model.options import SHADOW_STACK, STORE_HARDENING, Options
from casehard.model.ranges import Range, merged, without
from casehard.model.settings import INLINE_CHECKS, SPARE_FLASH, Setting, without_pass
from casehard.planning.closed_stores import FlashWriteError
from casehard.planning.flash_use import used_addresses
from casehard.planning.plan import Plan
from casehard.planning.spare_flash import SpareFlash, sector_at
from casehard.rewriter.packing import LackOfFlashError
from casehard.rewriter.program import Program

_ROUTINES = 8 << 10
_NAME_THE_PART = "name the part with --part, or give its flash with --flash"


def _wanted(program: Program) -> int:
    """Returns a size of flash that is more than hardening adds to any code."""
    return 2 * sum(span.size for function in program.moved_functions() for span in function.code) + _ROUTINES


def _whole_sectors(options: Options, start: int, size: int) -> Range:
    return Range(sector_at(options, start).start, sector_at(options, start + size - 1).end)


def _past_the_data(program: Program, options: Options, spare: SpareFlash) -> Range | None:
    """Returns flash in the middle of the widest stretch that the firmware does not name, as pages of data grow from its
    ends.

    A bootloader gets none: what follows it is the application's, named or not.
    """
    limit, starts_others = (
        spare.limit,
        program.exempt.unhardened or program.evidence.vector_tables - {program.vector_table.start},
    )
    if limit is None or not limit.is_in_use or starts_others or options.flash_regions:
        return None
    rest = next((Range(limit.address, span.end) for span in merged(options.flash) if limit.address in span), None)
    if rest is None or any(map(rest.overlaps, program.exempt.external)):
        return None
    used = [*program.image.loaded, *program.evidence.flash_written]
    used += [sector_at(options, address) for address in used_addresses(program, rest)]
    widest, size = max(without([rest], used), key=lambda span: span.size, default=rest), _wanted(program)
    middle = _whole_sectors(options, widest.start + (widest.size - size) // 2, size)
    return middle if widest.size >= 2 * size and widest.covers(middle) else None


def _behind_the_image(program: Program, options: Options, spare: SpareFlash) -> list[Range]:
    """Returns as much spare flash as the added code may take, which leaves the last sector to the firmware."""
    last_sectors = [sector_at(options, span.end - 1) for span in merged(options.flash)]
    for span in without(spare.spans, last_sectors)[:1]:
        return [Range(span.start, min(span.end, sector_at(options, span.start + _wanted(program)).end))]
    return []


def _explain_lack(lack: RefusalError, program: Program, options: Options, spare: SpareFlash) -> None:
    """Adds to a refusal for lack of flash why spare flash ends where it does, and how to get more."""
    fewer = without_pass(options.passes, STORE_HARDENING) or without_pass(options.passes, SHADOW_STACK)
    lack.remedy, lack.setting = "name more free flash with --spare-flash", fewer
    if fewer:
        lack.remedy += ", or leave out a pass"
    if spare.limit:
        lack.address = spare.limit.address
        lack.reason += f": spare flash ends at {spare.limit.address:#010x}, as {spare.limit.cause}"
    if spare.limit and (spare.limit.is_assumed or not options.flash):
        lack.remedy, lack.setting = _NAME_THE_PART, None
    elif elsewhere := _past_the_data(program, options, spare):
        lack.remedy = "name flash that the firmware never erases with --spare-flash"
        lack.setting = Setting(SPARE_FLASH, [elsewhere], is_guess=True)


def _explain_write(write: RefusalError, program: Program, options: Options, spare: SpareFlash, checks: bool) -> None:
    """Gives a store to flash its best remedy.

    Inline checks can open the pages that hold no code, which keeps every property.
    """
    if not program.code_bit or program.vector_table.start not in CODE_REGION:
        return
    if not options.flash:
        write.remedy, write.setting = f"{_NAME_THE_PART}, so that its pages of data can be opened", None
    elif not checks:
        write.remedy, write.setting = "choose --isolation checks, which can open its pages of data", INLINE_CHECKS
    elif spare.limit:
        near = _behind_the_image(program, options, spare)
        is_short = sum(span.size for span in near) < _wanted(program)
        far = _past_the_data(program, options, spare) if is_short else None
        if spans := [far] if far else near:
            write.remedy = "name flash that it never erases with --spare-flash; it may then write the other free pages"
            write.setting = Setting(SPARE_FLASH, [*spans], is_guess=True)


@contextmanager
def explaining_flash(program: Program, options: Options, plan: Plan) -> Iterator[None]:
    """Gives the passes' and the linker's refusals about flash their cause and their best remedy."""
    try:
        yield
    except RefusalError as first:
        for refusal in (first, *first.others):
            if isinstance(refusal, LackOfFlashError):
                _explain_lack(refusal, program, options, plan.target.spare)
            elif isinstance(refusal, FlashWriteError):
                _explain_write(refusal, program, options, plan.target.spare, plan.checks is not None)
        raise
