"""Builds, hardens, checks and runs the worked example of docs/domains.md, in each mode."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from pathlib import Path

from casehard.model.domains import MODES
from corpus.boards import run
from corpus.domains.build import build
from corpus.domains.policy import policy_text

FAULTS = {
    "domain": "another task's domain",
    "stack": "a preempted task's stack",
    "kernel": "the kernel's state",
    "mpu": "the MPU",
}
STOPPED = 86, "casehard: violation: store"


def _casehard(*words: str | Path) -> None:
    subprocess.run([sys.executable, "-m", "casehard", *words], check=True, stdout=subprocess.DEVNULL)


def _outcome(image: Path, scenario: str) -> tuple[int | None, str]:
    done = run(image, "m3", scenario)
    return done.status, done.output.strip().rpartition("\n")[2]


def _shows(original: Path, output: Path) -> bool:
    before, after = run(original, "m3"), run(output, "m3")
    is_right = before.status == 0 and after == before
    print(f"  with no fault, the output is {'the same' if is_right else 'DIFFERENT'}")
    for scenario, target in FAULTS.items():
        was, now = _outcome(original, scenario), _outcome(output, scenario)
        print(f"  the sensor writes {target:<26} before: {was[1]:<8} after: {now[1]}")
        is_right &= (was, now) == ((0, "WRITTEN"), STOPPED)
    return is_right


def main() -> int:
    original, is_right = build("plant"), True
    with tempfile.TemporaryDirectory() as folder:
        for mode in MODES:
            policy, output = Path(folder, f"{mode}.toml"), Path(folder, f"{mode}.elf")
            policy.write_text(policy_text("plant", mode))
            _casehard("harden", original, "-o", output, "--policy", policy)
            _casehard("check", output, "--policy", policy)
            print(f"{mode}: hardened, and check passes")
            is_right &= _shows(original, output)
    return int(not is_right)


if __name__ == "__main__":
    sys.exit(main())
