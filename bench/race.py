"""`casehard gadgets` beside ROPgadget and rp++, on the three U-Boots."""

from __future__ import annotations

import shutil
import statistics
import sys
from collections.abc import Iterator

from bench.peers import U_BOOTS, ropgadget_command
from bench.stopwatch import Cost, measure
from casehard.model.gadgets import DEFAULT_DEPTH

OURS = ("casehard", "casehard, JSON")
_REPEATS = 5
_MOST_BEHIND = 1.0  # CPU seconds, on one image
_MEMORY_LIMIT = 300  # MB

Costs = dict[str, dict[str, Cost]]  # by tool, then by instruction set


def commands(isa: str) -> dict[str, list[str]]:
    """Returns each tool's command.

    rp++ has no package, so it takes part only if it is on PATH. It does not know RISC-V.
    """
    image = U_BOOTS[isa]
    ours = [sys.executable, "-m", "casehard", "gadgets", str(image)]
    tools = {OURS[0]: ours, OURS[1]: [*ours, "--format", "json"], "ROPgadget": ropgadget_command(image)}
    if (rp := shutil.which("rp-lin") or shutil.which("rp++")) and isa != "rv64":
        tools["rp++"] = [rp, "--file", str(image), "--rop", str(DEFAULT_DEPTH)]
    return tools


def run() -> Costs:
    """Returns the medians. The tools take turns, so that a change in load falls on all of them."""
    costs: Costs = {}
    for isa in U_BOOTS:
        tools = commands(isa)
        rounds = [{tool: measure(command) for tool, command in tools.items()} for _ in range(_REPEATS)]
        for tool in tools:
            figures = zip(*(each[tool] for each in rounds), strict=True)
            costs.setdefault(tool, {})[isa] = Cost(*map(statistics.median, figures))
    return costs


def _total(costs: dict[str, Cost]) -> float:
    return sum(cost.cpu_seconds for cost in costs.values())


def _cell(cost: Cost | None) -> str:
    return f"{cost.cpu_seconds:8.2f} s{cost.megabytes:5.0f} MB" if cost else f"{'unsupported':>18}"


def table(costs: Costs) -> Iterator[str]:
    yield f"{'gadgets: CPU, memory':20}" + "".join(f"{'U-Boot ' + isa:>18}" for isa in U_BOOTS) + "   all three"
    for tool, row in costs.items():
        total = f"{_total(row):10.2f} s" if row.keys() == U_BOOTS.keys() else ""
        yield f"{tool:20}" + "".join(_cell(row.get(isa)) for isa in U_BOOTS) + total
    if "rp++" not in costs:
        yield f"{'rp++':20}{'not installed':>18}"


def missed_limits(costs: Costs) -> list[str]:
    theirs, missed = costs["ROPgadget"], []
    for tool in OURS:
        if _total(costs[tool]) >= _total(theirs):
            missed.append(f"{tool} takes no less CPU time than ROPgadget over all three U-Boots")
        for isa, cost in costs[tool].items():
            if cost.cpu_seconds > theirs[isa].cpu_seconds + _MOST_BEHIND:
                missed.append(f"{tool} takes over {_MOST_BEHIND:g} s more than ROPgadget on U-Boot {isa}")
            if cost.megabytes > _MEMORY_LIMIT:
                missed.append(f"{tool} takes over {_MEMORY_LIMIT} MB on U-Boot {isa}")
    return missed
