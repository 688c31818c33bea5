"""Explores the routines, then deletes their comparisons and branches. Ends with status 1 on anything unexpected."""

from __future__ import annotations

import argparse
import gc
import sys
import time
from collections.abc import Sequence

from bench.explorer import deletions
from bench.explorer.image import Version
from bench.explorer.scenarios import SCENARIOS, Scenario


def _explore(scenarios: Sequence[Scenario], version: Version) -> bool:
    is_clean = True
    for scenario in scenarios:
        started, result = time.process_time(), scenario.explore(version)
        print(f"{scenario.name}: {result.states:,} states, {time.process_time() - started:.1f} s", flush=True)
        for finding in result.findings:
            print(f"  {finding}", *finding.story, sep="\n    ", flush=True)
            is_clean = False
    return is_clean


def _delete(scenarios: Sequence[Scenario]) -> bool:
    caught, unexplained, count = 0, 0, 0
    for line, finding in deletions.findings(scenarios):
        reason, count = deletions.REDUNDANT.get(str(line)), count + 1
        if finding:
            caught += 1
        elif not reason:
            unexplained += 1
        print(f"without {line}: {finding or reason or 'MISSED'}", flush=True)
    print(f"{caught} of {count} deletions are caught, and {unexplained} are missed with no known reason")
    return not unexplained


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.explorer", description=__doc__)
    parser.add_argument("words", nargs="*", help="take only the scenarios whose names contain all of these")
    parser.add_argument("--only", choices=("scenarios", "deletions"))
    parser.add_argument("--short", action="store_true", help="leave out the long scenarios")
    parser.add_argument("--first-release", action="store_true", help="explore the routines of release 0.1")
    arguments = parser.parse_args()
    chosen = [scenario for name, scenario in SCENARIOS.items() if all(word in name for word in arguments.words)]
    chosen = [scenario for scenario in chosen if not (arguments.short and scenario.is_long)]
    if not chosen:
        parser.error(f"no scenario has these words. There are: {'; '.join(SCENARIOS)}")
    gc.set_threshold(100_000)  # states are many, and form no cycles
    is_clean = arguments.only == "deletions" or _explore(chosen, Version(arguments.first_release))
    if is_clean and arguments.only != "scenarios" and not arguments.first_release:
        is_clean = _delete(chosen)
    return 0 if is_clean else 1


if __name__ == "__main__":
    sys.exit(main())
