"""`make bench`: what hardening costs the firmware, how long the tool takes, and how its audit compares."""

from __future__ import annotations

import compileall
import statistics
import sys
import tempfile
from itertools import islice
from pathlib import Path

import casehard
from casehard.model.gadgets import GadgetCounts
from corpus import race
from corpus.boards import run
from corpus.build import build
from corpus.measure import code_bytes, options_for, recall_and_precision
from corpus.peers import U_BOOTS, compare
from corpus.stopwatch import measure

_TIME_LIMITS = {"idioms": 4, "script": 30}  # seconds
_MEMORY_LIMIT = 1024  # MB
_REACHABLE_LIMIT = 0.02  # of the gadgets in the original CoreMark
_COSTED = (("m3", "mpu"), ("m3", "checks"), ("m0", "checks"), ("rv32", "pmp"), ("rv32", "checks"))
_REPEATS = 3
_MOST_SHOWN = 10


def _gadget_columns(before: GadgetCounts, after: GadgetCounts) -> str:
    counts = f"{before.reachable:16}{after.reachable:17}{after.reachable / before.reachable:7.2%}"
    return f"{counts}{after.unconfined_store:19}{after.return_site:14}{after.reachable + after.return_site:16}"


def _cost(output: Path, board: str, isolation: str) -> list[str]:
    gadgets = "gadgets before  reachable after  share  unconfined stores  return sites  Kage's measure"
    print(f"{board}, {isolation}\nprogram    code bytes  instructions    flash  {gadgets}")
    ratios, missed = [], []
    for program in ("coremark", "codec", "script"):
        original = build(program, board)
        result = casehard.harden(original, output, options_for(board, isolation=isolation))
        before, after = run(original, board), run(output, board)
        if after.output != before.output or not after.instructions or not before.instructions:
            sys.exit(f"{program} does not run the same after hardening")
        ratios.append(after.instructions / before.instructions)
        grown = output.with_suffix(".bin").stat().st_size - original.with_suffix(".bin").stat().st_size
        code, left = code_bytes(original), result.gadgets_after
        counts = _gadget_columns(result.gadgets_before, left)
        print(f"{program:9}{code:12}{ratios[-1] - 1:+14.2%}{grown / code:+9.1%}{counts}")
        if program == "coremark" and left.reachable > _REACHABLE_LIMIT * result.gadgets_before.reachable:
            missed.append(f"{program} keeps more than {_REACHABLE_LIMIT:.0%} of its gadgets reachable")
        if left.unconfined_store:
            missed.append(f"{program} keeps a reachable gadget with an unconfined store")
    print(f"geometric mean{statistics.geometric_mean(ratios) - 1:+21.2%}\n")
    return missed


def _discovery(family: str, programs: list[tuple[str, str]]) -> None:
    builds = [("gcc", "-O2"), ("gcc", "-O0"), ("clang", "-Oz")]
    scores = [recall_and_precision(build(*program, *how)) for program in programs for how in builds]
    recalls, precisions = zip(*scores, strict=True)
    print(f"{family}, worst of {len(scores)} images: recall {min(recalls):.3f}, precision {min(precisions):.3f}\n")


def _speed(output: Path) -> list[str]:
    missed = []
    for program, limit in _TIME_LIMITS.items():
        original = build(program)
        command = [sys.executable, "-m", "casehard", "harden", str(original), "-o", str(output)]
        seconds, _, memory = sorted(measure(command) for _ in range(_REPEATS))[_REPEATS // 2]
        print(
            f"harden {program}, {code_bytes(original)} bytes of code: {seconds:.1f} s (limit {limit}), {memory:.0f} MB"
        )
        if seconds > limit or memory > _MEMORY_LIMIT:
            missed.append(f"hardening {program} takes more than {limit} s or {_MEMORY_LIMIT} MB")
    print()
    return missed


def _audit_speed() -> list[str]:
    costs = race.run()
    print(*race.table(costs), "", sep="\n")
    return race.missed_limits(costs)


def _audit_coverage() -> list[str]:
    images = {**U_BOOTS, "thumb": build("coremark")}
    columns, missed = [], []
    for isa, image in images.items():
        comparison = compare(image, isa)
        columns.append(comparison.counts())
        for address, text in islice(comparison.unclassified().items(), _MOST_SHOWN):
            missed.append(f"only ROPgadget finds {address:#x} in {image}: {text}")
    titles = (f"U-Boot {isa}" if isa in U_BOOTS else "CoreMark" for isa in images)
    print(f"{'start addresses':20}" + "".join(f"{title:>13}" for title in titles))
    for name in columns[0]:
        print(f"{name:20}" + "".join(f"{column[name]:13}" for column in columns))
    return missed


def main() -> int:
    compileall.compile_dir(casehard.__path__[0], quiet=1)  # as installing does
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "hardened.elf")
        missed = _speed(output)
        for board, isolation in _COSTED:
            missed += _cost(output, board, isolation)
    both_libraries = [(program, board) for program in ("idioms", "coremark") for board in ("m3", "stm32")]
    _discovery("Cortex-M functions", [("codec", "m3"), *both_libraries])
    _discovery("RV32 functions", [(program, "rv32") for program in ("codec", "riscv_idioms", "coremark")])
    missed += [*_audit_speed(), *_audit_coverage()]
    for limit in missed:
        print(f"MISSED: {limit}", file=sys.stderr)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
