"""`make bench-rtos` and `make soak`: what protected context switches cost, and whether they hold up under load."""

from __future__ import annotations

import os
import re
import sys
import tempfile
from bisect import bisect_right
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import casehard
from casehard.image.files import load
from casehard.model import manifest
from corpus.boards import run
from corpus.build import build
from corpus.measure import options_for

_BOARDS = ("m3", "m4f", "m33", "m0", "rv32", "rv64")
_ROUNDS, _SWITCHES, _TRACED_SWITCHES = 2000, 1_000_000, 200_000
_MOST_FOR_SWITCH, _MOST_FOR_COREMARK = 0.5, 0.04
_DISPATCHER = ("enter", "leave", "restart", "switch", "task_start")
_TRACE = ("-singlestep", "-d", "exec,nochain,trace:nvic_set_pending", "-D")
_PC = rb"/([0-9a-f]{8})/\w{8}/\w{8}\] \n"
_EXECUTED, _LANDED = re.compile(_PC), re.compile(_PC + rb"nvic_set_pending NVIC set pending irq (?:15|24) ")


def _harden(program: str, board: str, folder: Path) -> tuple[Path, Path]:
    original, output = build(program, board), folder / f"{program}-{board}.elf"
    casehard.harden(original, output, options_for(board))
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


def _read_trace(path: Path) -> tuple[set[int], set[int]]:
    """The instructions that ran, and those behind which a timer raised its interrupt."""
    executed, landed, tail = set[bytes](), set[bytes](), b""
    with path.open("rb") as trace:
        while chunk := trace.read(1 << 20):
            text = tail + chunk
            executed.update(_EXECUTED.findall(text))
            landed.update(_LANDED.findall(text))
            tail = text[-256:]
    return {int(pc, 16) for pc in executed}, {int(pc, 16) for pc in landed}


def landings(folder: Path) -> bool:
    image = _harden("rtos", "m3", folder)[1]
    os.mkfifo(pipe := folder / "trace")
    with ThreadPoolExecutor(1) as reader:
        reading = reader.submit(_read_trace, pipe)
        done = run(image, "m3", f"soak@{_TRACED_SWITCHES}", seconds=3600, extra=(*_TRACE, str(pipe)))
    note = load(image).section(manifest.SECTION)
    hints = manifest.Manifest.from_bytes(note.data if note else b"")
    owners = {span.start: "" for span in hints.functions} | {found.address: found.name for found in hints.routines}
    starts = sorted(owners)
    executed, landed = reading.result()
    dispatcher = {
        pc for pc in executed if pc >= starts[0] and owners[starts[bisect_right(starts, pc) - 1]] in _DISPATCHER
    }
    missed = sorted(dispatcher - landed)
    print(f"interrupts landed on {len(dispatcher & landed)} of the {len(dispatcher)} dispatcher instructions that ran")
    if missed:
        print("missed:", *map(hex, missed))
    return done.status == 0 and bool(dispatcher) and not missed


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
