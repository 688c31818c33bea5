"""Compares the verifier with an emulator: `python -m bench.soundness --programs 1000000 --manifests 6000`."""

from __future__ import annotations

import argparse
import gc
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import casehard
from bench.soundness import comparison, manifests
from bench.soundness.cores import CORES, Core

ORIGINALS = Path(__file__).parents[2] / "tests" / "released" / "0.1" / "originals"
_IMAGES = ("bare-m0", "bare-m3", "bare-rv32")
_BATCH = 5000  # accepted programs; each batch has a fresh emulator
_NUMBERS_OF_A_BATCH = 20_000  # it needs about half of them


def _programs(core: Core, accepted: int, first: int) -> tuple[str, list[str]]:
    gc.set_threshold(100_000)  # a program makes many small objects, and few cycles
    start = time.process_time()
    tally = comparison.compare(core, accepted, first, most_differences=3)
    cost = 1000 * (time.process_time() - start) / tally.accepted
    row = f"{core}: programs from {first}: {tally.accepted} of {tally.generated} accepted, {tally.steps} steps"
    found = [f"{one.text} (--show {core} {one.number}; accepted as number {one.accepted})" for one in tally.differences]
    return f"{row}, {cost:.1f} ms each", found


def _manifests(name: str, count: int) -> tuple[str, list[str]]:
    with TemporaryDirectory() as folder:
        output = Path(folder) / "hardened.elf"
        casehard.harden(ORIGINALS / f"{name}.elf", output, casehard.Options(isolation="checks", boot_test=False))
        tally = manifests.compare(output, range(count))
    return f"{name}: {tally.accepted} of {tally.edited} edited manifests accepted", tally.differences


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=0, help="how many accepted programs to run, over all cores")
    parser.add_argument("--manifests", type=int, default=0, help="how many edits to make, over all images")
    parser.add_argument("--first", type=int, default=0, help="the number of the first program")
    parser.add_argument("--jobs", type=int, help="how many processes to use")
    parser.add_argument("--show", nargs=2, metavar=("CORE", "NUMBER"), help="print one program")
    arguments = parser.parse_args()
    if arguments.show:
        name, number = arguments.show
        print(*comparison.listing({str(core): core for core in CORES}[name], int(number)), sep="\n")
        return 0
    each, differences = -(-arguments.programs // len(CORES)), 0
    with ProcessPoolExecutor(arguments.jobs) as pool:
        jobs = [
            pool.submit(_manifests, name, arguments.manifests // len(_IMAGES))
            for name in _IMAGES
            if arguments.manifests
        ]
        for batch, done in enumerate(range(0, each, _BATCH)):
            first = arguments.first + batch * _NUMBERS_OF_A_BATCH
            jobs += [pool.submit(_programs, core, min(_BATCH, each - done), first) for core in CORES]
        for job in jobs:
            row, found = job.result()
            print(row, *found, sep="\n    ", flush=True)
            differences += len(found)
    print(f"{differences} differences")
    return 1 if differences else 0


if __name__ == "__main__":
    sys.exit(main())
