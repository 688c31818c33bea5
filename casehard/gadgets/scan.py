"""Finds the runs of instructions that end in an indirect transfer, in any instruction set."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from casehard.isa.instruction import Flow
from casehard.isa.summary import INDIRECT, Summary
from casehard.survey.architecture import Stretch

_NEXT = Flow.NEXT  # looking a member up in its enum is slow
_BARRIERS = (Flow.JUMP, Flow.CALL, Flow.TRAP)
_LONGEST_CLUSTER = 1 << 16  # bytes of starts that are kept in memory at once


class Run(NamedTuple):
    """The instructions of one gadget."""

    end: int  # the offset behind it
    length: int  # in instructions
    traits: int  # of all but the last
    last: Summary


class _Scanner:
    def __init__(self, stretch: Stretch, depth: int, checks: frozenset[int]) -> None:
        self._stretch, self._depth, self._checks = stretch, depth, checks
        self._reach = (depth - 1) * stretch.isa.longest
        self._settled = 0  # up to here, a later offset with no run has been tried

    def _ends(self, summary: Summary, offset: int) -> bool:
        """Whether a gadget ends here: at an indirect transfer, or at a branch to a check that makes one."""
        if summary.distance is None:
            return summary.flow in INDIRECT
        return self._stretch.start + offset + summary.distance in self._checks and summary.flow is not Flow.BRANCH

    def _endings(self) -> Iterator[int]:
        data, isa = self._stretch.data, self._stretch.isa
        for offset in sorted({*isa.endings(data), *isa.jumps(data)}) if self._checks else isa.endings(data):
            if (summary := isa.summarize(data[offset : offset + isa.longest])) and self._ends(summary, offset):
                yield offset

    def _clusters(self) -> Iterator[tuple[int, int]]:
        """The first and last offset of each group of possible starts."""
        first = last = -1
        for ending in self._endings():
            earliest = max(0, ending - self._reach)
            if last >= 0 and (earliest > last or last - first > _LONGEST_CLUSTER):
                yield first, last
                first = max(earliest, last + self._stretch.isa.alignment)
            elif last < 0:
                first = earliest
            last = ending
        if last >= 0:
            yield first, last

    def _run_from(self, offset: int, later: dict[int, Run]) -> Run | None:
        """Steps through one instruction, or a whole IT block, and joins the run that starts behind it."""
        length = traits = predicated = 0
        data, isa = self._stretch.data, self._stretch.isa
        while length < self._depth and (summary := isa.summarize(data[offset : offset + isa.longest])):
            length += 1
            if summary.flow is not _NEXT:
                if self._ends(summary, offset):
                    return Run(offset + summary.size, length, traits, summary)
                if summary.flow in _BARRIERS and not (summary.conditional or predicated):
                    return None
            traits, offset = traits | summary.traits, offset + summary.size
            if predicated := summary.predicates or (predicated and predicated - 1):
                continue
            if rest := later.get(offset):
                length += rest.length
                return Run(rest.end, length, traits | rest.traits, rest.last) if length <= self._depth else None
            if offset <= self._settled:
                return None
        return None

    def runs(self) -> Iterator[tuple[int, Run]]:
        """Each start's offset and run. A cluster is scanned backwards, so that a run can reuse the one behind it."""
        for first, last in self._clusters():
            self._settled, found = last, dict[int, Run]()
            for offset in range(last, first - 1, -self._stretch.isa.alignment):
                if run := self._run_from(offset, found):
                    found[offset] = run
            yield from reversed(found.items())


def scan(stretch: Stretch, depth: int, checks: frozenset[int] = frozenset()) -> Iterator[tuple[int, Run]]:
    """Each start's offset and run, in rising order. A branch to one of the `checks` stands for an indirect one."""
    return _Scanner(stretch, depth, checks).runs()
