"""`make bench`: what hardening costs the firmware, and how long the tool takes."""

from __future__ import annotations

import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import casehard
from corpus.boards import run
from corpus.build import build
from corpus.measure import code_bytes, options_for, recall_and_precision

_TIME_LIMITS = {"idioms": 4, "script": 30}  # seconds
_MEMORY_LIMIT = 1024  # MB
_REPEATS = 3


def _cost(output: Path) -> None:
    print("program    code bytes  instructions    flash  gadgets before  reachable after  return sites")
    ratios = []
    for program in ("coremark", "codec", "script"):
        original = build(program)
        result = casehard.harden(original, output, options_for("m3"))
        before, after = run(original, "m3"), run(output, "m3")
        if after.output != before.output or not after.instructions or not before.instructions:
            sys.exit(f"{program} does not run the same after hardening")
        ratios.append(after.instructions / before.instructions)
        grown = output.with_suffix(".bin").stat().st_size - original.with_suffix(".bin").stat().st_size
        code, gadgets = code_bytes(original), result.gadgets_after
        counts = f"{result.gadgets_before.reachable:16}{gadgets.reachable:17}{gadgets.return_site:14}"
        print(f"{program:9}{code:12}{ratios[-1] - 1:+14.2%}{grown / code:+9.1%}{counts}")
    print(f"geometric mean{statistics.geometric_mean(ratios) - 1:+21.2%}\n")


def _discovery() -> None:
    programs = [("codec", "m3"), *((program, board) for program in ("idioms", "coremark") for board in ("m3", "stm32"))]
    builds = [("gcc", "-O2"), ("gcc", "-O0"), ("clang", "-Oz")]
    scores = [recall_and_precision(build(*program, *how)) for program in programs for how in builds]
    recalls, precisions = zip(*scores, strict=True)
    print(f"functions, worst of {len(scores)} images: recall {min(recalls):.3f}, precision {min(precisions):.3f}\n")


def _timed(command: list[str]) -> tuple[float, float]:
    """Seconds on the clock, and peak memory in MB."""
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def _speed(output: Path) -> bool:
    compileall.compile_dir(casehard.__path__[0], quiet=1)  # as installing does
    met = True
    for program, limit in _TIME_LIMITS.items():
        original = build(program)
        command = [sys.executable, "-m", "casehard", "harden", str(original), "-o", str(output)]
        seconds, memory = sorted(_timed(command) for _ in range(_REPEATS))[_REPEATS // 2]
        print(
            f"harden {program}, {code_bytes(original)} bytes of code: {seconds:.1f} s (limit {limit}), {memory:.0f} MB"
        )
        met = met and seconds <= limit and memory <= _MEMORY_LIMIT
    return met


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "hardened.elf")
        met = _speed(output)  # first, since a child's peak memory starts from its parent's
        print()
        _cost(output)
        _discovery()
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
