"""The tables through which the trusted routines pass control to the firmware: for calls, and for longjmp."""

from __future__ import annotations

from collections import Counter

from casehard.model.manifest import Routine
from casehard.model.ranges import Range, covered, merged
from casehard.runtime.contract import COOKIE_CALL_BITS, COOKIE_FUNCTION, LookupRow, SetjmpRow
from casehard.runtime.listing import Role
from casehard.verify import rules
from casehard.verify.context import Context

_ALIGNMENT_GAP = 64  # between two segments; a programmer fills it with one byte value, which is no label


def holds_only_image(context: Context, span: Range) -> bool:
    """Returns whether the image has every byte in which a check looks for labels."""
    return covered(span, merged(context.image.loaded, _ALIGNMENT_GAP))


def looked_up_entries(context: Context, lookup: Routine | None) -> set[int]:
    """Returns where the routine that searches the lookup table may lead."""
    if lookup is None:
        return set()
    if not lookup.parameters.get("enforced"):
        context.report(rules.UNCHECKED_CALL, lookup.address, "a call goes ahead although its target has no label")
    rows = context.table_rows("lookup_table", len(LookupRow._fields), lookup.parameters.get("count", 0))
    return {new & ~1 for _, (_, new) in rows}


def _setjmp_rows(context: Context) -> list[tuple[int, list[int]]]:
    return context.table_rows("resume_table", len(SetjmpRow._fields)) if context.facts.routine(Role.LONGJMP) else []


def shares_cookies(context: Context) -> bool:
    """Returns whether one cookie lets a longjmp go to two calls of setjmp."""
    cookies = [cookie for _, (_, _, cookie) in context.table_rows("resume_table", len(SetjmpRow._fields))]
    return len(set(cookies)) < len(cookies)


def read_setjmp_sites(context: Context) -> None:
    for row, (site, offset, cookie) in _setjmp_rows(context):
        if context.facts.setjmp_sites.setdefault(site & ~1, (offset, cookie)) != (offset, cookie):
            context.report(rules.SETJMP_TOKEN, row, "a setjmp site has two rows")


def check_setjmp_sites(context: Context) -> None:
    """Reports each row whose site the walks have not reached, or not in just the functions that store its cookie.

    Where one function has several rows, each needs a bit of its own.
    """
    rows, armed_by = _setjmp_rows(context), context.facts.armed_by
    rows_with = Counter(cookie for _, (_, _, cookie) in rows)
    rows_of_function = Counter(cookie & COOKIE_FUNCTION for _, (_, _, cookie) in rows)
    cookies_of = Counter(function for functions in armed_by.values() for function in functions)
    for row, (site, _, cookie) in rows:
        bare, bit = cookie & COOKIE_FUNCTION, cookie & ~COOKIE_FUNCTION
        if not (functions := context.facts.resumed_by[site & ~1]):
            context.report(rules.SETJMP_TOKEN, row, "the row names no call")
        elif armed_by[bare] != functions or (bit and any(cookies_of[function] > 1 for function in functions)):
            context.report(rules.SETJMP_TOKEN, row, "one cookie stands for two different frames")
        elif rows_of_function[bare] > 1 and (bit not in COOKIE_CALL_BITS or rows_with[cookie] > 1):
            context.report(rules.SETJMP_TOKEN, row, "the cookie does not show that this call of setjmp was made")
