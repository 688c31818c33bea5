"""`make boot`: whether the boot test passes good outputs, catches broken ones, and what time it takes.

`BOOT="good broken time"` picks the parts.
"""

from __future__ import annotations

import itertools
import sys
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import casehard
from bench.mutants import KINDS, mutants
from bench.steps import run_named
from casehard.emulation.boot_test.original import SEEDS
from casehard.image.files import load
from corpus.boards import BOARDS, run
from corpus.build import build
from corpus.options import options_for

_BOARDS = ("m3", "m4f", "m33", "m0", "stm32", "rv32", "rv32im", "rv32-zb", "rv64")
_PROGRAMS = ("idioms", "pointers", "storm", "codec", "siege", "victim", "csmith-1", "csmith-2", "rtos", "microkernel")
_UNFIT = (("rv32-zb", "rtos"), ("rv64", "pointers"))  # GCC 12 crashes on the one, and the other holds RV32 code
_BUILDS = (("gcc", "-O2"), ("clang", "-Oz"), ("gcc", "-O0"))
_TO_BREAK = (
    ("idioms", "m3", "mpu"), ("pointers", "m4f", "checks"), ("codec", "m33", "mpu"), ("rtos", "m3", "checks"),
    ("csmith-1", "m0", "checks"), ("coremark", "m3", "mpu"), ("idioms", "rv32", "pmp"), ("codec", "rv32", "checks"),
    ("csmith-2", "rv32", "pmp"), ("rtos", "rv32", "pmp"),
)  # fmt: skip
_MUTANTS, _LEAST_CAUGHT, _MOST_SECONDS = 50, 45, 5
_HANG = 3  # seconds


def _boot_test(original: Path, hardened: Path, options: casehard.Options) -> casehard.BootTest:
    """Runs the boot test as long as `harden` does, with the argument that the program gets under QEMU."""
    return casehard.boot_test(original, hardened, options, arguments=["none"], seeds=SEEDS, length=1)


def _hardened(original: Path, options: casehard.Options, folder: Path) -> Path:
    casehard.harden(original, output := folder / "hardened.elf", replace(options, boot_test=False))
    return output


def good_outputs(folder: Path) -> bool:
    """Boots each program on each board, with compilers and isolations taking turns."""
    passed = rejected = 0
    for number, (board, program) in enumerate(itertools.product(_BOARDS, _PROGRAMS)):
        is_kernel = program in ("rtos", "microkernel")
        if BOARDS[board].newlib and (is_kernel or program in ("codec", "siege", "victim")):
            continue  # they need more RAM
        if (board, program) in _UNFIT:
            continue
        compiler, level = _BUILDS[0 if is_kernel else number % len(_BUILDS)]
        options = options_for(board, isolation="checks" if (number + number // len(_PROGRAMS)) % 2 else None)
        if BOARDS[board].newlib:
            options = replace(options, part="STM32F405RG")
        original = build(program, board, compiler, level)
        result = _boot_test(original, _hardened(original, options, folder), options)
        if result.passed:
            passed += 1
        else:
            rejected += 1
        print(f"{program} {board} {compiler} {level} {options.isolation or ''}: {result.summary}", flush=True)
    print(f"{rejected} of {passed + rejected} good outputs rejected")
    return not rejected


def _behaviour(image: Path, board: str) -> object:
    done = run(image, board, seconds=_HANG)
    return None if done.status is None else (done.status, done.output)


def broken_outputs(folder: Path) -> bool:
    """Boots outputs with one bit changed. A change counts only if QEMU shows that it alters the run."""
    caught, kinds = Counter[str](), itertools.cycle(KINDS)
    for program, board, isolation in _TO_BREAK:
        original, options = build(program, board), options_for(board, isolation=isolation)
        hardened, output = _hardened(original, options, folder), folder / "mutant.elf"
        image, expected = load(hardened), _behaviour(hardened, board)
        if expected is None or not _boot_test(original, hardened, options).passed:
            sys.exit(f"{program} on {board} does not run or boot, even with no change")
        for kind in itertools.islice(kinds, _MUTANTS // len(_TO_BREAK)):
            changes = mutants(hardened, kind, seed=0)
            mutant = next(one for one in changes if _behaviour(one.write(image, output), board) != expected)
            difference = _boot_test(original, output, options).summary.difference
            caught[program] += difference is not None
            print(f"{program} {board}, {kind} at {mutant.address:#x}: {difference.text if difference else 'MISSED'}")
    print(f"{caught.total()} of {_MUTANTS} broken outputs caught")
    return caught.total() >= _LEAST_CAUGHT


def added_time(folder: Path) -> bool:
    """Times the boot test on programs that never come to rest, so that it takes all the time that it may."""
    longest = 0.0
    for program, board in (("codec", "m3"), ("codec", "rv32"), ("storm", "rv32"), ("script", "m3")):
        original, options = build(program, board), options_for(board)
        hardened, start = _hardened(original, options, folder), time.process_time()
        _boot_test(original, hardened, options)
        seconds, size = time.process_time() - start, sum(span.size for span in load(original).loaded)
        print(f"{program} on {board}, {size >> 10} KB: {seconds:.1f} s of CPU", flush=True)
        longest = max(longest, seconds)
    return longest <= _MOST_SECONDS


if __name__ == "__main__":
    run_named({"good": good_outputs, "broken": broken_outputs, "time": added_time})
