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
            if _is_about(scenario, line):
                found.setdefault(line, []).append(scenario)
    return found


def findings_without(line: Line, scenarios: Sequence[Scenario]) -> Iterator[BrokenError]:
    for scenario in scenarios:
        findings = scenario.explore(Version(deleted=line), stops_at=lambda _: True).findings
        yield from (finding for finding in findings if finding.broken != UNFINISHED)


UNCAUGHT: dict[str, str] = {}
