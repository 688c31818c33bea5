"""`make bench`: what hardening costs the firmware, how long the tool takes, and how its audit compares."""

from __future__ import annotations

import compileall
import statistics
import sys
import tempfile
from itertools import islice
from pathlib import Path

import casehard
from bench import race, speed
from bench.chart import chart
from bench.ground_truth import code_bytes, recall_and_precision
from bench.peers import U_BOOTS, compare
from casehard.model.gadgets import GadgetCounts
from corpus.boards import run
from corpus.build import build
from corpus.options import options_for

_REACHABLE_LIMIT = 0.02  # of the gadgets in the original CoreMark
_COSTED = (("m3", "mpu"), ("m3", "checks"), ("m0", "checks"), ("rv32", "pmp"), ("rv32", "checks"))
_CHART = Path(__file__).parents[1] / "docs/cost.svg"
_TITLES = {"coremark": "CoreMark", "codec": "stb and xxHash", "script": "Duktape", "m3": "Cortex-M3", "rv32": "RV32"}
_MOST_FOR_COREMARK, _MOST_IN_THE_MEAN, _MOST_FLASH = 1.02, 1.045, {"m3": 0.10, "rv32": 0.14}  # with an MPU or PMP
_MOST_SHOWN = 10


def _gadget_columns(before: GadgetCounts, after: GadgetCounts) -> str:
    counts = f"{before.reachable:16}{after.reachable:17}{after.reachable / before.reachable:7.2%}"
    return f"{counts}{after.unconfined_store:19}{after.return_site:14}{after.reachable + after.return_site:16}"


def _cost(output: Path, board: str, isolation: str, bars: dict[str, float]) -> list[str]:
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
        if isolation != "checks":
            bars[f"{_TITLES[board]}, {_TITLES[program]}"] = 100 * (ratios[-1] - 1)
            if program == "script" and grown > _MOST_FLASH[board] * code:
                missed.append(f"script grows too much on {board}")
        if program == "coremark" and left.reachable > _REACHABLE_LIMIT * result.gadgets_before.reachable:
            missed.append(f"{program} keeps more than {_REACHABLE_LIMIT:.0%} of its gadgets reachable")
        if left.unconfined_store:
            missed.append(f"{program} keeps a reachable gadget with an unconfined store")
    print(f"geometric mean{statistics.geometric_mean(ratios) - 1:+21.2%}\n")
    is_slow = ratios[0] > _MOST_FOR_COREMARK or statistics.geometric_mean(ratios) > _MOST_IN_THE_MEAN
    if is_slow and isolation != "checks":
        missed.append(f"{board} runs too many more instructions")
    return missed


def _discovery(family: str, programs: list[tuple[str, str]]) -> None:
    builds = [("gcc", "-O2"), ("gcc", "-O0"), ("clang", "-Oz")]
    scores = [recall_and_precision(build(*program, *how)) for program in programs for how in builds]
    recalls, precisions = zip(*scores, strict=True)
    print(f"{family}, worst of {len(scores)} images: recall {min(recalls):.3f}, precision {min(precisions):.3f}\n")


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
        missed, bars = [*speed.race(Path(folder)), *speed.scaling(Path(folder))], dict[str, float]()
        for board, isolation in _COSTED:
            missed += _cost(Path(folder, "hardened.elf"), board, isolation, bars)
    _CHART.write_text(chart(bars))
    both_libraries = [(program, board) for program in ("idioms", "coremark") for board in ("m3", "stm32")]
    _discovery("Cortex-M functions", [("codec", "m3"), *both_libraries])
    _discovery("RV32 functions", [(program, "rv32") for program in ("codec", "riscv_idioms", "coremark")])
    missed += [*_audit_speed(), *_audit_coverage()]
    for limit in missed:
        print(f"MISSED: {limit}", file=sys.stderr)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
