"""Splits a jump through a table into one path for each case, and one for every index that is left."""

from __future__ import annotations

from collections.abc import Callable
from itertools import count
from typing import NamedTuple

from casehard.proving.hints import Hints
from casehard.proving.leader import End
from casehard.proving.path import Path, is_below
from casehard.proving.solver import NoModel, Solver
from casehard.proving.terms import WORD, Term, Value, add, make, split, substitute, subterms

_MOST_CASES = 4096


class Cases(NamedTuple):
    """The paths of a switch: one for each case, and one for all other indexes."""

    paths: list[Path]
    rest: Path | None  # None where the original's own bound leaves nothing


def _table_load(end: End) -> int | None:
    """The position of the event that loaded the jump's target."""
    parts = subterms([end.target])
    loads = [n for n, event in enumerate(end.path.events) if event.kind.startswith("load") and event.result in parts]
    return loads[-1] if loads else None


def cases_of(end: End, hints: Hints, solver: Solver, is_scaled: bool) -> Cases | None:
    """Splits a jump through a table into its cases, or gives None if it is no such jump.

    `is_scaled` says that the hardened code works from the index after its shift.
    """
    if (position := _table_load(end)) is None:
        return None
    path = end.path.fork()
    load = path.events[position]
    address, size, entry = load.operands[0], int(load.kind.split()[-1]), load.result
    if (offset := split(address)[0]) is None or not isinstance(entry, Term):
        return None
    shift = offset.args[1] if offset.op == "shl" and isinstance(offset.args[1], int) else 0
    index: Term = offset.args[0] if shift else offset
    variable, scale = (offset, shift) if is_scaled else (index, 0)
    tests = path.tests
    is_compared = any(substitute(test, {index: 0x4000_0000}) == 0 for test in tests)
    excuse_helper(path, position)

    def case(number: int) -> Path | None:
        """The path on which the index has this value, or None if the table has no such case."""
        given: dict[Term, Value] = {index: number & WORD}
        at = substitute(address, given)
        if any(substitute(test, given) == 0 for test in tests) or not isinstance(at, int):
            return None
        if (value := path.image.number(at, size)) is None:
            return None
        target = substitute(end.target, {**given, entry: value}, fixing=True)
        if not isinstance(target, int) or not any(target & ~1 in span for span in hints.map.old_code):
            return None
        has_index = [*tests, make("eq", index, number & WORD)]
        if not is_compared and (target & ~1 not in hints.moved or solver.is_impossible(has_index)):
            return None
        forked = path.fork()
        forked.known |= {variable: number << scale & WORD, entry: path.literal(at, size)}
        forked.constants.append((at, size))
        return forked

    first = _first_case(case, index, tests, solver)
    paths: list[Path] = []
    for number in count(first):
        if len(paths) == _MOST_CASES or (found := case(number)) is None:
            break
        paths.append(found)
    within = make("ltu", add(variable, -(first << scale)), len(paths) << scale)
    if not paths or not isinstance(within, Term):
        return None
    if path.known.get(within) == 1:
        return Cases(paths, None)
    path.known[within] = 0
    return Cases(paths, None if solver.is_impossible(path.tests) else path)


def _first_case(case: Callable[[int], Path | None], index: Term, tests: list[Value], solver: Solver) -> int:
    """The lowest index. It is not 0 where the subtraction of the lowest label has merged with the table's address."""
    if case(0) or isinstance(model := solver.model(tests), NoModel) or index not in model:
        return 0
    first = model[index]
    while first > model[index] - _MOST_CASES and case(first - 1):
        first -= 1
    return first


def excuse_helper(path: Path, load: int | None = None) -> None:
    """Makes optional the `load` from the old table, and what a switch's helper pushed and popped.

    The hardened code has a table of its own, and needs neither.
    """
    for position, event in enumerate(path.events):
        is_store = event.kind.startswith("store")
        slot = path.stack_slot(event.operands[0]) if is_store else None
        if position == load or (slot and is_below(slot, 4, path.registers[path.sp])):
            path.events[position] = event._replace(is_optional=True)
