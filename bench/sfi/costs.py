"""`make bench-sfi`: the instructions that confinement adds, under QEMU."""

from __future__ import annotations

import sys
from statistics import geometric_mean

from bench.sfi.compare import run_confined, run_plain
from bench.sfi.crossing import crossing_costs, driver_instructions

_PROGRAMS = ("coremark", "stb", "xxhash")


def ratio(program: str, compiler: str) -> float:
    before, after = run_plain(program, compiler, "-O2"), run_confined(program, compiler, "-O2")
    if (after.status, after.output) != (0, before.output) or not (before.instructions and after.instructions):
        raise RuntimeError(f"{program} does not run the same: {after.output[-200:]}")
    return after.instructions / before.instructions


def main() -> int:
    print(f"| -O2 | {' | '.join(_PROGRAMS)} | Geometric mean |")
    for compiler in ("gcc", "clang"):
        ratios = [ratio(program, compiler) for program in _PROGRAMS]
        print(f"| {compiler} | {' | '.join(f'{one - 1:+.1%}' for one in (*ratios, geometric_mean(ratios)))} |")
    for name, extra in crossing_costs().items():
        print(f"| {name} | {extra} |")
    for name, (plain, confined) in driver_instructions().items():
        print(f"| {name} | {plain:,} | {confined - plain:,} ({confined / plain - 1:+.0%}) |")
    return 0


if __name__ == "__main__":
    sys.exit(main())
