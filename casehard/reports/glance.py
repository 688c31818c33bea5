"""The lines that open the report of `harden`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from casehard.model.findings import Status
from casehard.model.options import MASKING
from casehard.reports.boot import how_far
from casehard.reports.results import Hardening


def _share(used: int, size: int | None) -> str:
    return f"{used:,} of {size:,} bytes ({used / size:.0%})" if size else f"{used:,} bytes, of an unknown size"


def _verdict(result: Hardening) -> str:
    claimed = Counter(verdict.status for verdict in result.verification.properties if verdict.claimed)
    unclaimed = sum(not verdict.claimed for verdict in result.verification.properties)
    counts = {"hold": claimed[Status.HOLDS], "conditional": claimed[Status.CONDITIONAL], "not claimed": unclaimed}
    return ", ".join(f"{count} {word}" for word, count in counts.items() if count)


def at_a_glance(result: Hardening) -> Iterator[tuple[str, str]]:
    """The title and text of each line that opens the report."""
    if result.passes:
        yield "properties", _verdict(result)
    isolation = f", isolation {result.isolation}" if result.isolation else ""
    yield "part", f"{result.part or 'not named'} ({result.arch}){isolation}"
    growth, usage = result.flash_after - result.flash_before, result.usage
    added = f"hardening adds {growth:,} ({growth / result.flash_before:+.1%})"
    if usage is None:
        yield "size", f"{result.flash_after:,} bytes; {added}"
        return
    yield "flash", f"{_share(usage.flash_used, usage.flash_size)}; {added}"
    yield "RAM", f"{_share(usage.ram_used, usage.ram_size)}, without the heap; hardening takes {result.cost.ram:,}"
    if result.cost.boot_instructions:
        yield "start-up", f"at most {result.cost.boot_instructions:,} instructions run before the firmware's first"
    if result.boot_test:
        counts, ending = how_far(result.boot_test)
        yield "boot test", f"no difference in {counts}"
        yield "", ending
    else:
        yield "boot test", "NOT run: masked code runs under `casehard run`" if MASKING in result.passes else "NOT run"
