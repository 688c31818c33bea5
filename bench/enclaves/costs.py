"""`make bench-enclaves`: the instructions that enclaves add, under QEMU."""

from __future__ import annotations

import re
import tempfile
from pathlib import Path

from corpus.boards import run
from corpus.enclaves.system import join, link, policy_for

_ROUND_TRIPS = 1000
_TICK_RATES = {"1,000,000": 1000, "80,000": 12_500}  # QEMU runs a thousand million instructions a second
WAYS = ("mailbox@4", "mailbox@512", "waiting@4", "waiting@512", "shared")


def _timed(image: Path, board: str, argument: str = "none") -> tuple[int, str]:
    """Returns the instructions, and the rest of the output."""
    done = run(image, board, argument, seconds=120)
    if done.status != 0 or not (took := re.search(r"took (\d+)\n", done.output)):
        raise RuntimeError(f"{argument} on {board} ends with {done.status}: {done.output[-200:]}")
    return int(took[1]), done.output.replace(took[0], "")


def coremark(board: str, folder: Path, tick_rate: int) -> tuple[int, int, int]:
    """Measures CoreMark with no kernel, as a FreeRTOS task, and in an enclave that such a task runs."""
    kernel = link("host", board, tick_rate=tick_rate)
    joined = join(kernel, policy_for(board, [("coremark", {"start": "kernel"})]), folder)
    runs = _timed(link("coremark", board), board), _timed(kernel, board, "own-coremark"), _timed(joined, board)
    if len({output for _, output in runs}) > 1:
        raise RuntimeError("CoreMark prints something else in an enclave")
    return runs[0][0], runs[1][0], runs[2][0]


def round_trips(board: str, folder: Path) -> dict[str, float]:
    """Instructions for each. "queue" is FreeRTOS in machine mode."""
    tasks = [("ping", {"start": "kernel", "trusts": [other]}) for other in ("e2", "e1")]
    joined = join(kernel := link("host", board), policy_for(board, tasks, sharing=(1, 2)), folder)
    totals = {"queue": _timed(kernel, board, "own-queue"), **{way: _timed(joined, board, way) for way in WAYS}}
    return {way: total / _ROUND_TRIPS for way, (total, _) in totals.items()}


def main() -> None:
    for board in ("rv32", "rv64"):
        with tempfile.TemporaryDirectory() as scratch:
            for period, rate in _TICK_RATES.items():
                bare, task, enclave = coremark(board, Path(scratch), rate)
                print(f"| {board} | a tick each {period} | {enclave / task - 1:+.2%} | {enclave / bare - 1:+.2%} |")
            costs = round_trips(board, Path(scratch))
            for way, cost in costs.items():
                print(f"| {board} | {way} | {cost:,.0f} | {cost / costs['queue']:.2f} |")


if __name__ == "__main__":
    main()
