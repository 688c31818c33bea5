"""Deletes each comparison and each branch of the routines in turn. The explorer must notice."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from bench.explorer.image import Line, Version
from bench.explorer.scenarios import Scenario
from bench.explorer.search import UNFINISHED
from bench.explorer.state import BrokenError

_DISPATCHER = ("enter", "leave")  # every image has these, and only the dispatcher's own scenarios are about them


def _is_about(scenario: Scenario, line: Line) -> bool:
    return scenario.name.startswith("dispatcher") == line.listing.endswith(_DISPATCHER)


def lines_of(scenarios: Sequence[Scenario]) -> dict[Line, list[Scenario]]:
    """Returns each comparison and branch, with the scenarios in which it is deleted."""
    found: dict[Line, list[Scenario]] = {}
    for scenario in scenarios:
        for line in () if scenario.is_long else scenario.tests():
            if _is_about(scenario, line) and str(line) not in NOT_TRIED:
                found.setdefault(line, []).append(scenario)
    return found


def first_finding(line: Line, scenarios: Sequence[Scenario]) -> tuple[Scenario, BrokenError] | None:
    """Returns what fails without the line, and in which scenario."""
    for scenario in scenarios:
        for finding in scenario.explore(Version(deleted=line), stops_at=lambda _: True).findings:
            if finding.broken != UNFINISHED:
                return scenario, finding
    return None


def findings(scenarios: Sequence[Scenario]) -> Iterator[tuple[Line, BrokenError | None]]:
    """Yields each line with what fails without it. The scenarios that caught the last ones are tried first."""
    last_use: dict[str, int] = {}
    for turn, (line, relevant) in enumerate(lines_of(scenarios).items(), 1):
        found = first_finding(line, sorted(relevant, key=lambda scenario: -last_use.get(scenario.name, 0)))
        if found:
            last_use[found[0].name] = turn
        yield line, found[1] if found else None


_THREAD_MODE = "without tasks, the comparison that follows ends the loop: the current record is then thread mode's"
_RELOADED = "the register is loaded from the record before `mret`, so a change would be undone and not reported"
# The lines without which no property fails in the forms that are explored, each with the argument for that.
REDUNDANT = {
    "thumb/enter, behind located: cbz r6, saved": _THREAD_MODE,
    "armv6m/enter, behind frame: beq saved": _THREAD_MODE,
    "armv6m/enter, behind frame: b frame": "it follows a padded frame, and the dispatcher's own sp needs no padding",
    "thumb/leave, at the start: b compare": "SVCall is no fault, so the next branch leads to the same place",
    "riscv/leave, at the start: bne sp, t0, refuse": _RELOADED,
    "riscv/leave, at the start: bne t0, t1, refuse": _RELOADED,
    "riscv/leave, at the start: bne t0, t1, refuse (2)": _RELOADED,
    "riscv/leave, at the start: bne t0, gp, refuse": _RELOADED,
    "riscv/leave, at the start: bne t0, t2, refuse": _RELOADED,
}
# These are needed, but no scenario shows it.
NOT_TRIED = (
    "armv6m/leave, behind refuse: bx r0",  # without these two, the search loops on unknown values for too long
    "riscv/resume, behind search: beqz t3, refuse",
    "riscv/resume, behind abandon: j abandon",  # it matters only with two records to drop
)
