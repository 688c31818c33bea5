"""Reads a jump table by running its dispatch for each index. Toolchains differ most in these, on ARMv6-M."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from casehard.image.image import Image
from casehard.isa.instruction import Flow, Instruction, bits
from casehard.isa.thumb.registers import ARGUMENTS, LR, PC, SP
from casehard.model.ranges import Range, align_up
from casehard.rewriter.lifting.walk import MOST_CASES
from casehard.rewriter.program import Table
from casehard.rewriter.thumb.evaluation import Evaluator, constants_in, straight_line
from casehard.rewriter.thumb.tables import Earlier, bound_of, read_rows
from casehard.rewriter.values import State

_LONGEST_HELPER, _LONGEST_DISPATCH = 24, 6  # instructions
_SOME_SP = 0x2000_0000
_BEYOND_ANY_TABLE = 0x0100_0000
_MOST_CASES_WITH_DEFAULT = 255  # what `cmp` takes on every core
_GENERAL_REGISTERS = 0x7FFF


class _Case(NamedTuple):
    target: int
    row: Range


Dispatch = Callable[[int], _Case | None]


def _case(evaluator: Evaluator, target: int | None) -> _Case | None:
    return _Case(target & ~1, evaluator.reads[-1]) if target is not None and evaluator.reads else None


def _table(image: Image, site: int, index: int, dispatch: Dispatch, count: int | None) -> Table | None:
    """Returns the table, if the index picks one row after another of one that lies behind the jump."""
    first, second = dispatch(0), dispatch(1)
    if first is None or second is None or first.row.end != second.row.start or first.row.start < site:
        return None
    start, width = first.row.start, first.row.size
    targets = read_rows(image, start, width, count, lambda row: case.target if (case := dispatch(row)) else None)
    return Table(index, targets, Range(start, align_up(start + width * len(targets), 2))) if targets else None


def _copies_link(image: Image, callee: int) -> bool:
    first = (instruction for _, instruction in straight_line(image, callee, 3))
    return any(instruction.reads >> LR & 1 and instruction.d >= 0 for instruction in first)


def _through_helper(image: Image, site: int, callee: int, index: int) -> Dispatch:
    def dispatch(number: int) -> _Case | None:
        evaluator = Evaluator(image, {index: number, LR: site + 5, SP: _SOME_SP})
        target = evaluator.run(callee, _LONGEST_HELPER)
        return _case(evaluator, target) if evaluator.registers.get(SP) == _SOME_SP else None

    return dispatch


def helper_table(image: Image, site: int, callee: int, earlier: Callable[[], Earlier]) -> Table | None:
    """Returns the table behind a call to a helper that returns to the case which an argument picks.

    libgcc's helpers leave the bound to their caller. Arm's reads it from the table, whose last row is the default.
    """
    for index in bits(ARGUMENTS) if _copies_link(image, callee) else ():
        dispatch = _through_helper(image, site, callee, index)
        if (first := dispatch(0)) is None:
            continue
        beyond = dispatch(_BEYOND_ANY_TABLE)
        cases = (beyond.row.start - first.row.start) // first.row.size if beyond else MOST_CASES
        if not 0 < cases <= _MOST_CASES_WITH_DEFAULT:
            return _table(image, site, index, dispatch, bound_of(index, earlier(), site))
        if (table := _table(image, site, index, dispatch, cases + 1)) and len(table.targets) == cases + 1:
            return replace(table, data=Range(site + 4, table.data.end), has_default=True)
    return None


def _in_line(image: Image, steps: Earlier, index: int, bases: dict[int, dict[int, int]]) -> Dispatch:
    def dispatch(number: int) -> _Case | None:
        evaluator = Evaluator(image, {index: number})
        for address, instruction in reversed(steps):
            evaluator.registers |= bases.get(address, {})
            evaluator.execute(address, instruction)
        return _case(evaluator, evaluator.registers.get(PC))

    return dispatch


def add_pc_table(
    image: Image, site: int, jump: Instruction, earlier: Earlier, state_at: Callable[[int], State | None]
) -> Table | None:
    """Returns the table from which `add pc, rN` gets its distance. The instructions that work that out are absorbed.

    They are gathered backwards, until one register that they read picks the rows.
    """
    steps, needed = [(site, jump)], {jump.m}
    bases: dict[int, dict[int, int]] = {}  # by instruction, the register that holds the table's address
    used_meanwhile = 0
    for position, (address, instruction) in enumerate(earlier):
        if instruction.flow is not Flow.NEXT or len(steps) > _LONGEST_DISPATCH:
            break
        written = set(bits(instruction.writes & _GENERAL_REGISTERS))
        if not written & needed:
            used_meanwhile |= instruction.reads | instruction.writes
            continue
        sources, state = set(bits(instruction.reads & _GENERAL_REGISTERS)), state_at(address)
        held = constants_in(state) if state and len(sources) == 2 else {}
        bases[address] = {source: held[source] for source in sources if held.get(source, 0) > site}
        steps.append((address, instruction))
        needed = needed - written | sources - bases[address].keys()
        if any(used_meanwhile >> register & 1 for register in written | needed):
            break
        if len(needed) == 1:
            (index,) = needed
            count = bound_of(index, earlier[position + 1 :], address)
            if table := _table(image, site, index, _in_line(image, steps, index, bases), count):
                return replace(table, absorbed=tuple(address for address, _ in steps[1:]))
    return None
