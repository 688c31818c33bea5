"""`make example-enclaves`: runs the worked example with the policy, commands and output that the manual prints."""

from __future__ import annotations

import re
import secrets
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from corpus.boards import run
from corpus.enclaves.system import link

_MANUAL = Path(__file__).resolve().parents[2] / "docs/enclaves.md"


def _casehard(line: str, folder: Path, status: int = 0) -> str:
    print(f"$ {line}", flush=True)
    command = [sys.executable, "-m", *shlex.split(line)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    print(done.stdout + done.stderr)
    if done.returncode != status:
        raise RuntimeError(f"it exits with status {done.returncode}, not {status}")
    return done.stdout


def run_example(folder: Path, board: str = "rv32") -> None:
    policy, building, expected, attesting, *_ = re.findall(r"```\w+\n(.*?)```", _MANUAL.read_text(), re.DOTALL)
    shutil.copy(link("app", board), folder / "app.elf")
    shutil.copy(link("vault", board, 1), folder / "vault.elf")
    (folder / "system.toml").write_text(policy)
    printed = "".join(_casehard(line, folder) for line in building.splitlines())
    attesting = attesting.strip().replace("$PUBLIC_KEY", re.findall(r"public key is (\w+)", printed)[0])

    done = run(folder / "system.elf", board, nonce := secrets.token_hex(32))
    print(done.output)
    report = re.search(r"report (\w+)\n", done.output)
    if done.status != 0 or not report or done.output.replace(report[0], "") != expected:
        raise RuntimeError("the firmware does not print what the manual says")
    (folder / "report.txt").write_text(report[1])
    _casehard(attesting.replace("$NONCE", nonce), folder)
    _casehard(attesting.replace("$NONCE", secrets.token_hex(32)), folder, status=1)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        run_example(Path(scratch))
    print("The example does what the manual says.")
