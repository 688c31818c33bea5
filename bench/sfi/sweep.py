"""`make sweep-sfi`: objects of both compilers, at each level, must print the same when confined."""

from __future__ import annotations

import argparse
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from itertools import product

import casehard
from bench.sfi.compare import run_confined, run_plain

BUILDS = list(product(("gcc", "clang"), ("-O0", "-O1", "-O2", "-O3", "-Os")))
PROGRAMS = ("coremark", "stb", "xxhash", "idioms")
_LINKERS = ("ld", "lld")
_SECONDS = 3  # Csmith does not promise that a program ends


def try_build(program: str, number: int) -> str:
    (compiler, level), linker = BUILDS[number % len(BUILDS)], _LINKERS[(number + number // len(BUILDS)) % 2]
    name, is_random = f"{program} {compiler} {level} {linker}", program.startswith("csmith")
    before = run_plain(program, compiler, level, _SECONDS if is_random else 60)
    if before.status != 0:
        return "unfinished" if is_random else "broken"
    try:
        after = run_confined(program, compiler, level, linker)
    except casehard.RefusalError as refusal:
        print(f"{name}: {refusal}", flush=True)
        return "refused"
    if (after.status, after.output) == (0, before.output):
        return "same"
    print(f"{name}: ends with {after.status} after {after.output[-200:]!r}", flush=True)
    return "broken"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.sfi.sweep", description=__doc__)
    parser.add_argument("programs", nargs="*", default=PROGRAMS, metavar="PROGRAM")
    parser.add_argument("--count", type=int, default=50, help="Csmith programs")
    parser.add_argument("--first-seed", type=int, default=1)
    given = parser.parse_args()
    random, seed = Counter[str](), given.first_seed
    with ProcessPoolExecutor() as pool:
        named = Counter(pool.map(try_build, *zip(*product(given.programs, range(len(BUILDS))), strict=True)))
        while missing := given.count - (random.total() - random["unfinished"]):
            seeds = range(seed, seed + missing)
            random.update(pool.map(try_build, [f"csmith-{number}" for number in seeds], seeds))
            seed += missing
    for title, outcomes in (("builds of the corpus", named), ("Csmith programs", random)):
        print(f"{title}: {outcomes['same']} the same, {outcomes['refused']} refused, {outcomes['broken']} broken")
    return 1 if set(named + random) - {"same", "unfinished"} else 0


if __name__ == "__main__":
    sys.exit(main())
