"""`make sweep`: random Csmith programs must print the same after hardening. Arguments: COUNT [FIRST-SEED]."""

from __future__ import annotations

import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import casehard
from corpus.boards import run
from corpus.build import build
from corpus.measure import options_for

_BUILDS = [(compiler, level) for compiler in ("gcc", "clang") for level in ("-O0", "-O1", "-O2", "-O3", "-Os")]
_BOARDS = ("m3", "m4f", "m33")
_SECONDS = 3  # Csmith does not promise that a program ends
_MOST_REFUSED = 0.01


def _try(seed: int) -> str:
    board, how = _BOARDS[seed % len(_BOARDS)], _BUILDS[seed % len(_BUILDS)]
    original = build(f"csmith-{seed}", board, *how)
    before = run(original, board, seconds=_SECONDS)
    if before.status != 0:
        return "unfinished"
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "hardened.elf")
        try:
            casehard.harden(original, output, options_for(board))
        except casehard.RefusalError as refusal:
            print(f"seed {seed}, {board} {' '.join(how)}: {refusal}", flush=True)
            return "refused"
        after = run(output, board, seconds=20 * _SECONDS)
    if (after.status, after.output) == (0, before.output):
        return "same"
    print(f"seed {seed}, {board} {' '.join(how)}: ends with {after.status} after {after.output[-80:]!r}", flush=True)
    return "broken"


def main(wanted: int = 200, seed: int = 1) -> int:
    outcomes: Counter[str] = Counter()
    with ProcessPoolExecutor() as pool:
        while missing := wanted - (outcomes.total() - outcomes["unfinished"]):
            outcomes.update(pool.map(_try, range(seed, seed + missing)))
            seed += missing
    print(f"{outcomes['same']} the same, {outcomes['refused']} refused, {outcomes['broken']} broken", end="")
    print(f"; {outcomes['unfinished']} more left out, since the original did not finish")
    return 1 if outcomes["broken"] or outcomes["refused"] > _MOST_REFUSED * wanted else 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
