"""`make sweep`: random Csmith programs must print the same after hardening."""

from __future__ import annotations

import argparse
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from math import gcd, lcm
from pathlib import Path

import casehard
from bench.masking import mask, run_on_model, seeded_key
from casehard.model.options import ISOLATIONS, VARIANTS
from corpus.boards import BOARDS, run
from corpus.build import build
from corpus.options import options_for

_BUILDS = [(compiler, level) for compiler in ("gcc", "clang") for level in ("-O0", "-O1", "-O2", "-O3", "-Os")]
_BOARDS = ("m3", "m4f", "m33")
_MASKED_BOARDS = ("rv32im", "rv32")
_SECONDS = 3  # Csmith does not promise that a program ends
_MOST_REFUSED = 0.01
_START_UP, _SLOWDOWN = 10_000_000, 4  # the model's limit on steps, from QEMU's count for main


@dataclass(frozen=True)
class Plan:
    boards: Sequence[str]
    isolation: str | None = None
    variants: Sequence[str] = ()  # of masking, instead of the default passes
    seal: bool = False

    def choice(self, seed: int) -> tuple[str, tuple[str, str], str | None]:
        """Chooses the settings for a seed, so that each board meets each build, and each such pair each variant."""
        # Where two counts share a factor, a shift keeps them from running in step.
        boards, variants = self.boards, self.variants or (None,)
        shift = seed // lcm(len(boards), len(_BUILDS)) % gcd(len(boards), len(_BUILDS))
        pairs = len(boards) * len(_BUILDS)
        variant = variants[(seed + seed // lcm(pairs, len(variants))) % len(variants)]
        return boards[(seed + shift) % len(boards)], _BUILDS[seed % len(_BUILDS)], variant


def try_seed(plan: Plan, seed: int) -> str:
    board, how, variant = plan.choice(seed)
    name = f"seed {seed}, {' '.join(filter(None, (board, *how, variant)))}"
    original = build(f"csmith-{seed}", board, *how)
    before = run(original, board, seconds=_SECONDS)
    if before.status != 0:
        return "unfinished"
    with tempfile.TemporaryDirectory() as folder:
        output, key = Path(folder, "hardened.elf"), seeded_key(Path(folder), seed) if variant else None
        try:
            if key:
                mask(original, output, board, key, masking=variant, seal=plan.seal)
            else:
                casehard.harden(original, output, options_for(board, isolation=plan.isolation))
        except casehard.RefusalError as refusal:
            print(f"{name}: {refusal}", flush=True)
            return "refused"
        steps = _START_UP + _SLOWDOWN * (before.instructions or 0)
        after = run_on_model(output, key, steps=steps) if key else run(output, board, seconds=20 * _SECONDS)
    if (after.status, after.output) == (0, before.output):
        return "same"
    print(f"{name}: ends with {after.status} after {after.output[-80:]!r}", flush=True)
    return "broken"


def sweep(plan: Plan, wanted: int, seed: int) -> int:
    outcomes: Counter[str] = Counter()
    with ProcessPoolExecutor() as pool:
        while missing := wanted - (outcomes.total() - outcomes["unfinished"]):
            outcomes.update(pool.map(partial(try_seed, plan), range(seed, seed + missing)))
            seed += missing
    print(f"{outcomes['same']} the same, {outcomes['refused']} refused, {outcomes['broken']} broken", end="")
    print(f"; {outcomes['unfinished']} more left out, since the original did not finish")
    return 1 if outcomes["broken"] or outcomes["refused"] > _MOST_REFUSED * wanted else 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.sweep", description=__doc__)
    usual = f"default: {' '.join(_BOARDS)}, or with --masking {' '.join(_MASKED_BOARDS)}"
    parser.add_argument("boards", nargs="*", metavar="BOARD", help=usual)
    parser.add_argument("--isolation", choices=ISOLATIONS, help="default: each board's usual one")
    parser.add_argument("--masking", choices=(*VARIANTS, "all"), help="mask instead, and run on the model")
    parser.add_argument("--seal", action="store_true", help="seal the masked images")
    parser.add_argument("--count", type=int, default=200, help="programs in all, shared among the boards")
    parser.add_argument("--first-seed", type=int, default=1)
    given = parser.parse_args()
    if unknown := [board for board in given.boards if board not in BOARDS]:
        parser.error(f"there is no board {unknown[0]}; there are {', '.join(BOARDS)}")
    if given.count < 1:
        parser.error("--count must be at least 1")
    if given.seal and not given.masking:
        parser.error("--seal needs --masking")
    if given.masking and (given.isolation or not set(given.boards) <= set(_MASKED_BOARDS)):
        parser.error(f"--masking takes no --isolation, and only the boards {' and '.join(_MASKED_BOARDS)}")
    variants = VARIANTS if given.masking == "all" else [given.masking] if given.masking else []
    plan = Plan(given.boards or (_MASKED_BOARDS if variants else _BOARDS), given.isolation, variants, given.seal)
    return sweep(plan, given.count, given.first_seed)


if __name__ == "__main__":
    sys.exit(main())
