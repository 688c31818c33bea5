"""`make bench-mbedtls`: what hardening costs the self-tests of mbedTLS, on each board and under each isolation."""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path

import casehard
from bench.ground_truth import code_bytes
from corpus.boards import run
from corpus.mbedtls.build import build
from corpus.options import options_for

_TARGETS = (("m3", "mpu"), ("rv32", "pmp"), ("m3", "checks"), ("m0", "checks"), ("rv32", "checks"))
_SECONDS = 600  # for one run under QEMU


def _print_cost(board: str, isolation: str, output: Path) -> None:
    original = build(board)
    casehard.harden(original, output, options_for(board, isolation=isolation))
    before, after = run(original, board, seconds=_SECONDS), run(output, board, seconds=_SECONDS)
    if before.status != 0 or not before.instructions:
        sys.exit(f"the original fails on {board}:\n{before.output}")
    if after.status != 0 or after.output != before.output or not after.instructions:
        sys.exit(f"the self-tests do not run the same after hardening for {board}, {isolation}:\n{after.output}")
    code = code_bytes(original)
    grown = output.with_suffix(".bin").stat().st_size - original.with_suffix(".bin").stat().st_size
    slowdown = after.instructions / before.instructions - 1
    print(f"{board:6}{isolation:10}{code:11}{slowdown:+14.2%}{grown / code:+9.1%}", flush=True)


def main() -> None:
    print("board isolation  code bytes  instructions    flash")
    with tempfile.TemporaryDirectory() as folder:
        for board, isolation in _TARGETS:
            _print_cost(board, isolation, Path(folder, "hardened.elf"))


if __name__ == "__main__":
    main()
