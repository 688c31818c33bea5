"""`make prove`: the share of blocks proved in each image, and whether seeded changes are refuted.

`PROOFS="corpus mutants vendor"` picks the parts.
"""

from __future__ import annotations

import sys
import time
from collections import Counter
from pathlib import Path

import casehard
from bench.field import outcome_of
from bench.mutants import KINDS, mutants
from bench.prebuilt import download, read_table
from bench.recovery import rtos_demo
from bench.steps import run_named
from casehard.image.files import load
from casehard.model.proofs import ProofStatus
from corpus.boards import run
from corpus.build import build
from corpus.options import options_for
from corpus.recipes import FIRMWARE

_ON_BOTH = ("coremark", "codec", "idioms", "pointers", "storm", "siege", "victim")
_PROGRAMS = {"m3": (*_ON_BOTH, "drivers", "handwritten", "script"), "rv32": (*_ON_BOTH, "riscv_idioms", "script")}
_LEAST_SHARE, _MOST_SECONDS, _MUTANTS = 0.99, 120, 100
_POLICIES = FIRMWARE.with_name("policies")
_MICROPYTHON = Path("/usr/share/firmware-microbit-micropython/firmware.hex")
_HANG = 2  # seconds; CoreMark takes a small part of one


def _refutations(proof: casehard.Proof) -> int:
    return sum(one.standing is ProofStatus.REFUTED for one in proof.unproved)


def _prove(title: str, original: Path, hardened: Path, second_opinion: bool = False) -> tuple[casehard.Proof, float]:
    start = time.monotonic()
    proof = casehard.prove(original, hardened, second_opinion=second_opinion)
    seconds, share = time.monotonic() - start, proof.proved / proof.blocks
    print(
        f"{title:44}{proof.blocks:7} blocks{share:9.2%} proved{_refutations(proof):4} refuted{seconds:6.0f} s",
        flush=True,
    )
    return proof, seconds


def corpus(folder: Path) -> bool:
    passed, output = True, folder / "hardened.elf"
    for board, programs in _PROGRAMS.items():
        for program in programs:
            casehard.harden(original := build(program, board), output, options_for(board))
            proof, seconds = _prove(f"{program} on {board}", original, output, second_opinion=program == "coremark")
            is_late = program == "coremark" and seconds > _MOST_SECONDS
            passed &= proof.passed and proof.proved >= _LEAST_SHARE * proof.blocks and not is_late
    return passed


def _behaviour(image: Path, board: str) -> object:
    done = run(image, board, seconds=_HANG)
    return None if done.status is None else (done.status, done.output)


def seeded_changes(folder: Path) -> bool:
    """Has the prover judge changed outputs. A change counts only if QEMU shows that it alters CoreMark's run."""
    refuted, tried = Counter[str](), Counter[str]()
    for board in _PROGRAMS:
        casehard.harden(original := build("coremark", board), hardened := folder / "hardened.elf", options_for(board))
        image, expected = load(hardened), _behaviour(hardened, board)
        if expected is None or not casehard.prove(original, hardened, second_opinion=False).passed:
            sys.exit(f"the image without a change does not run or prove on {board}")
        streams = {kind: mutants(hardened, kind, seed=0) for kind in KINDS}
        for number in range(_MUTANTS // len(_PROGRAMS)):
            kind, output = KINDS[number % len(KINDS)], folder / "mutant.elf"
            mutant = next(one for one in streams[kind] if _behaviour(one.write(image, output), board) != expected)
            tried[kind] += 1
            if _refutations(casehard.prove(original, output, second_opinion=False)):
                refuted[kind] += 1
            else:
                print(f"not refuted on {board}: {kind}, {mutant.code.hex()} at {mutant.address:#010x}", flush=True)
    print("\n".join(f"{kind:20}{refuted[kind]:3} of {tried[kind]} refuted" for kind in KINDS))
    return refuted == tried


def vendor(folder: Path) -> bool:
    passed = True
    for image in read_table():
        if output := outcome_of(image, folder).output:
            passed &= _prove(image.name, download(image), output)[0].passed
    for original, policy in ((rtos_demo(32), "rtos-demo"), (_MICROPYTHON, "micropython")):
        output = folder / "hardened.elf"
        casehard.harden(original, output, policy=_POLICIES / f"{policy}.toml")
        passed &= _prove(f"{original.name}, with {policy}.toml", original, output)[0].passed
    return passed


if __name__ == "__main__":
    run_named({"corpus": corpus, "mutants": seeded_changes, "vendor": vendor})
