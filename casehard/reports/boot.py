"""The boot test's outcome, in words."""

from __future__ import annotations

from casehard.model.boot import BootSummary
from casehard.reports.escaping import as_lines, hex_address
from casehard.reports.overview import counted
from casehard.reports.results import BootTest


def how_far(summary: BootSummary) -> tuple[str, str]:
    """What was compared, and how it ended."""
    ran = [f"{counted(summary.functions, 'function')} run", f"{counted(summary.interrupts, 'interrupt')} served"]
    if summary.tasks:
        ran.append(f"{counted(summary.tasks, 'task')} started")
    accesses = f"{summary.accesses:,} {'access' if summary.accesses == 1 else 'accesses'}"
    counts = f"{accesses} with {counted(summary.seeds, 'seed')}; {', '.join(ran)}"
    return counts, f"it ENDED EARLY: {summary.ending}" if summary.ended_early else summary.ending


def boot_test_text(result: BootTest) -> str:
    lines = [f"{result.hardened} {'boots like' if result.passed else 'does NOT boot like'} {result.original}"]
    if difference := result.summary.difference:
        lines.append(f"  with seed {difference.seed}, at {hex_address(difference.address)}, {difference.text}")
    counts, ending = how_far(result.summary)
    lines += [f"  the same in {counts}", f"  {ending}"]
    return as_lines(lines)
