"""`make bench-rtos` and `make soak`: what protected context switches cost, and whether they hold up under load."""

from __future__ import annotations

import re
import sys
import tempfile
from bisect import bisect_right
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import casehard
from casehard.image.files import load
from casehard.isa.thumb.encode import encode
from casehard.model import manifest
from corpus.boards import run
from corpus.build import build
from corpus.options import options_for

_BOARDS = ("m3", "m4f", "m33", "m0", "rv32", "rv64")
_ROUNDS, _SWITCHES, _TRACED_SWITCHES = 2000, 1_000_000, 400_000
_FEW_ROWS = 20  # so that the table of tasks is often full
_MOST_FOR_SWITCH, _MOST_FOR_COREMARK = 0.5, 0.04
_DISPATCHER = ("enter", "leave", "switch", "task_start")

Place = tuple[str, int]  # a routine, and an offset in it


def _harden(program: str, board: str, folder: Path, rows: int | None = None) -> tuple[Path, Path]:
    original, output = build(program, board), folder / f"{program}-{board}.elf"
    casehard.harden(original, output, options_for(board, tasks=casehard.TaskRules(most=rows)))
    return original, output


def _instructions(image: Path, board: str, scenario: str) -> int:
    done = run(image, board, scenario, seconds=300)
    if done.status != 0 or not done.instructions:
        raise RuntimeError(f"{image.name} ended {scenario} with status {done.status}")
    return done.instructions


def bench(folder: Path) -> bool:
    print("board  switch loop  queue transfer  instructions for an interrupt  CoreMark in tasks")
    within = True
    for board in _BOARDS:
        images = _harden("rtos", board, folder)
        counts = {
            scenario: [_instructions(image, board, scenario) for image in images]
            for scenario in ("switch", "queue", f"interrupts@{_ROUNDS}", "interrupts@0")
        }
        counts["coremark"] = [_instructions(image, board, "none") for image in _harden("rtos_coremark", board, folder)]
        extra = {scenario: after / before - 1 for scenario, (before, after) in counts.items()}
        pairs = zip(counts[f"interrupts@{_ROUNDS}"], counts["interrupts@0"], strict=True)
        before, after = ((many - none) / _ROUNDS for many, none in pairs)
        interrupt = f"{before:.0f} to {after:.0f}"
        print(
            f"{board:5}  {extra['switch']:+11.1%}  {extra['queue']:+14.1%}  {interrupt:>29}  {extra['coremark']:+17.2%}"
        )
        within &= board != "m3" or (extra["switch"] <= _MOST_FOR_SWITCH and extra["coremark"] <= _MOST_FOR_COREMARK)
    return within


def _traced(image: Path, log: Path, pattern: bytes, *options: str) -> set[int]:
    """Returns the addresses that QEMU logs in a soak. Runs repeat exactly, as time is counted in instructions."""
    done = run(image, "m3", f"soak@{_TRACED_SWITCHES}", seconds=3600, extra=("-singlestep", *options, "-D", str(log)))
    if done.status != 0:
        raise RuntimeError(f"the soak ended with status {done.status}")
    return {int(address, 16) for address in set(re.findall(pattern, log.read_bytes()))}


def _landings(program: str, folder: Path) -> tuple[set[Place], set[Place]]:
    """Finds where nested interrupts land.

    At one instruction of `enter`, r10 holds the pc that such an interrupt has stacked.
    """
    output = _harden(program, "m3", folder, _FEW_ROWS)[1]
    image = load(output)
    note = image.section(manifest.SECTION)
    hints = manifest.Manifest.from_bytes(note.data if note else b"")
    owners = {span.start: "" for span in hints.functions} | {found.address: found.name for found in hints.routines}
    starts = sorted(owners)

    def owner(address: int) -> str:
        return owners[starts[bisect_right(starts, address) - 1]] if address >= starts[0] else ""

    probe = next(at for at in image.occurrences(encode("ubfx r6, r11, #0, #9").code) if owner(at) == "enter")
    with ThreadPoolExecutor() as pool:
        ran = pool.submit(_traced, output, folder / "ran", rb"\n0x(\w{8}):", "-d", "in_asm")
        landed = _traced(output, folder / "landed", rb"R10=(\w{8})", "-d", "cpu", "-dfilter", f"{probe:#x}+2")

    def places(addresses: set[int]) -> set[Place]:
        inside = (address for address in addresses if owner(address) in _DISPATCHER)
        return {(owner(address), address - starts[bisect_right(starts, address) - 1]) for address in inside}

    return places(ran.result()), places(landed)


def landings(folder: Path) -> bool:
    """Checks that a nested interrupt lands on each instruction of the dispatcher that either kernel runs."""
    (ran, landed), (also_ran, also_landed) = (_landings(program, folder) for program in ("rtos", "microkernel"))
    missed = sorted((ran | also_ran) - landed - also_landed)
    print(f"{len(ran | also_ran)} instructions of the dispatcher ran, and no interrupt landed on {len(missed)}")
    print(*(f"{name}+{offset:#x}" for name, offset in missed))
    return not missed


def soak(folder: Path, boards: Sequence[str]) -> bool:
    intact = True
    for board in boards:
        for program in ("rtos", "microkernel"):
            done = run(_harden(program, board, folder)[1], board, f"soak@{_SWITCHES}", seconds=1800)
            print(f"{program} on {board}: status {done.status},", *done.output.splitlines()[1:2], flush=True)
            intact &= done.status == 0 and "interrupted, intact" in done.output
    return intact


def main(folder: Path, job: str = "bench", *boards: str) -> bool:
    if job == "soak":
        return soak(folder, boards or _BOARDS)
    return landings(folder) if job == "landings" else bench(folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(0 if main(Path(scratch), *sys.argv[1:]) else 1)
