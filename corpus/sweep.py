"""`make sweep`: random Csmith programs must print the same after hardening."""

from __future__ import annotations

import argparse
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from math import gcd, lcm
from pathlib import Path

import casehard
from casehard.model.options import ISOLATIONS
from corpus.boards import BOARDS, run
from corpus.build import build
from corpus.measure import options_for

_BUILDS = [(compiler, level) for compiler in ("gcc", "clang") for level in ("-O0", "-O1", "-O2", "-O3", "-Os")]
_BOARDS = ("m3", "m4f", "m33")
_SECONDS = 3  # Csmith does not promise that a program ends
_MOST_REFUSED = 0.01


def _try(boards: Sequence[str], isolation: str | None, seed: int) -> str:
    # Where the two counts share a factor, the shift lets every board still meet every build.
    shift = seed // lcm(len(boards), len(_BUILDS)) % gcd(len(boards), len(_BUILDS))
    board, how = boards[(seed + shift) % len(boards)], _BUILDS[seed % len(_BUILDS)]
    original = build(f"csmith-{seed}", board, *how)
    before = run(original, board, seconds=_SECONDS)
    if before.status != 0:
        return "unfinished"
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "hardened.elf")
        try:
            casehard.harden(original, output, options_for(board, isolation=isolation))
        except casehard.RefusalError as refusal:
            print(f"seed {seed}, {board} {' '.join(how)}: {refusal}", flush=True)
            return "refused"
        after = run(output, board, seconds=20 * _SECONDS)
    if (after.status, after.output) == (0, before.output):
        return "same"
    print(f"seed {seed}, {board} {' '.join(how)}: ends with {after.status} after {after.output[-80:]!r}", flush=True)
    return "broken"


def sweep(boards: Sequence[str], isolation: str | None, wanted: int, seed: int) -> int:
    outcomes: Counter[str] = Counter()
    with ProcessPoolExecutor() as pool:
        while missing := wanted - (outcomes.total() - outcomes["unfinished"]):
            outcomes.update(pool.map(partial(_try, boards, isolation), range(seed, seed + missing)))
            seed += missing
    print(f"{outcomes['same']} the same, {outcomes['refused']} refused, {outcomes['broken']} broken", end="")
    print(f"; {outcomes['unfinished']} more left out, since the original did not finish")
    return 1 if outcomes["broken"] or outcomes["refused"] > _MOST_REFUSED * wanted else 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m corpus.sweep", description=__doc__)
    parser.add_argument("boards", nargs="*", default=_BOARDS, metavar="BOARD", help=f"default: {' '.join(_BOARDS)}")
    parser.add_argument("--isolation", choices=ISOLATIONS, help="default: each board's usual one")
    parser.add_argument("--count", type=int, default=200, help="programs in all, shared among the boards")
    parser.add_argument("--first-seed", type=int, default=1)
    given = parser.parse_args()
    if unknown := [board for board in given.boards if board not in BOARDS]:
        parser.error(f"there is no board {unknown[0]}; there are {', '.join(BOARDS)}")
    if given.count < 1:
        parser.error("--count must be at least 1")
    return sweep(given.boards, given.isolation, given.count, given.first_seed)


if __name__ == "__main__":
    sys.exit(main())
