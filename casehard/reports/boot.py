"""The boot test's outcome, in words."""

from __future__ import annotations

from casehard.model.boot import BootSummary
from casehard.reports.escaping import hex_address, printable
from casehard.reports.overview import counted
from casehard.reports.results import BootTest


def how_far(summary: BootSummary) -> list[str]:
    ran = [counted(summary.functions, "function"), counted(summary.interrupts, "interrupt")]
    if summary.tasks:
        ran.append(counted(summary.tasks, "task"))
    lines = [f"{', '.join(ran)} and {summary.accesses:,} equal accesses, with {counted(summary.seeds, 'seed')}"]
    if summary.ended_early:
        return [*lines, f"every run ended early: {summary.ending}"]
    return [*lines, summary.ending]


def boot_test_text(result: BootTest) -> str:
    lines = [f"{result.hardened} {'boots like' if result.passed else 'does NOT boot like'} {result.original}"]
    if difference := result.summary.difference:
        lines.append(f"  with seed {difference.seed}, at {hex_address(difference.address)}, {difference.text}")
    lines += [f"  {text}" for text in how_far(result.summary)]
    return "".join(f"{printable(line)}\n" for line in lines)
