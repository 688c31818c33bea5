"""The time and memory of `harden`: beside angr's CFGFast, and from a small image to a large one."""

from __future__ import annotations

import sys
from pathlib import Path

from bench.stopwatch import Cost, measure
from casehard.model.options import protection_unit
from corpus.boards import BOARDS
from corpus.build import build
from corpus.options import options_for

_RACED = (("coremark", "m3"), ("codec", "m3"), ("codec", "rv32"), ("script", "m3"))
_SMALL, _LARGE, _MOST_GROWTH = "codec", "database", 1.5
_CFG_FAST = """
import logging, sys, time, angr
logging.disable()
project = angr.Project(sys.argv[1], auto_load_libs=False, **({"arch": "ARMCortexM"} if sys.argv[2] == "m3" else {}))
start = time.process_time()
project.analyses.CFGFast()
open(sys.argv[3], "w").write(str(time.process_time() - start))
"""


def _harden(program: str, board: str, folder: Path) -> Cost:
    memories = [word for name in ("flash", "ram") for word in (f"--{name}", str(getattr(options_for(board), name)[0]))]
    return measure(
        [
            sys.executable,
            "-m",
            "casehard",
            "harden",
            str(build(program, board)),
            "-o",
            str(folder / "out.elf"),
            *memories,
            "--no-boot-test",  # its time is bounded, and `make boot` measures it
            "--stack",
            "32K",
            "--isolation",
            protection_unit(BOARDS[board].part.arch) or "checks",
        ]
    )


def _kilobytes(program: str, board: str) -> float:
    return build(program, board).with_suffix(".bin").stat().st_size / 1024


def race(folder: Path) -> list[str]:
    """angr's import and loading are not counted. Ours are."""
    missed = []
    for program, board in _RACED:
        ours = _harden(program, board, folder)
        theirs = measure([sys.executable, "-c", _CFG_FAST, str(build(program, board)), board, str(folder / "seconds")])
        seconds = float((folder / "seconds").read_text())
        print(
            f"{program} {board}, {_kilobytes(program, board):.0f} KB: harden {ours.cpu_seconds:.1f} s, "
            f"{ours.megabytes:.0f} MB; CFGFast {seconds:.1f} s, {theirs.megabytes:.0f} MB"
        )
        if seconds <= ours.cpu_seconds:
            missed.append(f"CFGFast is quicker than harden on {program} for {board}")
    return missed


def scaling(folder: Path) -> list[str]:
    rates = []
    for program in (_SMALL, _LARGE):
        cost, size = _harden(program, "m3", folder), _kilobytes(program, "m3")
        rates.append((cost.cpu_seconds / size, cost.megabytes / size))
        each = f"{1000 * rates[-1][0]:.0f} ms and {rates[-1][1]:.2f} MB for each KB"
        print(f"{program}, {size:.0f} KB: {cost.cpu_seconds:.1f} s, {cost.megabytes:.0f} MB; {each}")
    grown = any(large > _MOST_GROWTH * small for small, large in zip(*rates, strict=True))
    return ["time or memory for each kilobyte grows by more than half"] if grown else []
