"""Prints the extra instructions for the seven cases of Safer Sloth's Table II, in each mode."""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path

import casehard
from bench.domains.trace import trace
from casehard.image.files import load
from casehard.isa.thumb.encode import encode
from casehard.model.domains import MODES
from corpus.domains.build import build
from corpus.domains.policy import policy_text

# With the paper's cycles: unprotected, and what its three modes add.
CASES = {
    "ActivateTask, no dispatch": (7, 0, 71, 34),
    "ActivateTask, dispatch": (39, 118, 207, 180),
    "TerminateTask, dispatch": (27, 148, 174, 162),
    "ChainTask, dispatch": (57, 254, 333, 309),
    "GetResource": (19, 20, 80, 35),
    "ReleaseResource, no dispatch": (20, 21, 70, 35),
    "ReleaseResource, dispatch": (49, 126, 207, 180),
}
MOST_IN_MPU_MODE = 99
# In the other cases, a dispatch preempts the service that asks for it.
_CHAIN = list(CASES).index("ChainTask, dispatch")
_ROWS = {**CASES, "ChainTask, above a task in its own code": CASES["ChainTask, dispatch"]}


def instructions(image: Path) -> list[int]:
    """Counts the instructions of each case, from its MARK in cases.c to the next MARK(0)."""
    loaded, executed = load(image), trace(image)
    codes = {encode(f"movw ip, #{0xCA50 + number}").code: number for number in range(len(CASES) + 1)}
    marks = [codes.get(loaded.read(address, 4)) for address in executed]
    return [marks.index(0, start) - start - 1 for start in map(marks.index, range(1, len(CASES) + 1))]


def _measure(folder: Path, flags: str) -> tuple[list[int], dict[str, list[int]]]:
    original, extra = build("cases", flags=flags), dict[str, list[int]]()
    before = instructions(original)
    for mode in MODES:
        policy, output = folder / f"{mode}.toml", folder / f"{mode}.elf"
        policy.write_text(policy_text("cases", mode))
        casehard.harden(original, output, policy=policy)
        extra[mode] = [after - plain for after, plain in zip(instructions(output), before, strict=True)]
    return before, extra


def measure(folder: Path) -> tuple[list[int], dict[str, list[int]]]:
    """Returns the instructions of the original, and those that each mode adds."""
    (before, extra), (plain, in_own_code) = _measure(folder, "-O2"), _measure(folder, "-O2 -DOWN_CODE")
    return [*before, plain[_CHAIN]], {mode: [*extra[mode], in_own_code[mode][_CHAIN]] for mode in MODES}


def table(before: list[int], extra: dict[str, list[int]]) -> str:
    lines = [f"| Case | Original | {' | '.join(f'`{mode}`' for mode in MODES)} |", "|---|---:|---:|---:|---:|"]
    for at, (case, (plain, *added)) in enumerate(_ROWS.items()):
        cells = (f"+{extra[mode][at]} (+{theirs})" for mode, theirs in zip(MODES, added, strict=True))
        lines.append(f"| {case} | {before[at]} ({plain}) | {' | '.join(cells)} |")
    return "\n".join(lines)


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        before, extra = measure(Path(folder))
    print("Instructions on a Cortex-M3 under QEMU, with the paper's cycles in brackets.\n")
    print(table(before, extra))
    return int(max(extra["mpu"]) > MOST_IN_MPU_MODE)


if __name__ == "__main__":
    sys.exit(main())
