"""Stores what a release makes of firmware/: `python -m tests.released.store CHECKOUT FOLDER`. See README.md."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from corpus.boards import BOARDS, run

FIRMWARE = Path(__file__).resolve().parent / "firmware"
KEY, NONCE = "device.key", bytes(range(32)).hex()
GATED = ["originals/kernel-m3.elf", "kernel-m3-mpu.elf", "bare-m3.hex", "kernel-rv32-checks.elf"]
_ENCLAVE_FLASH, _ENCLAVE_RAM = 0x8001_0000, 0x8021_0000


@dataclass(frozen=True)
class Case:
    program: str
    board: str
    output: str
    options: str = ""
    policy: str = ""


def _isolations(board):
    return ["checks"] if board == "m0" else ["pmp" if BOARDS[board].is_riscv else "mpu", "checks"]


CASES = [
    *(
        Case(program, board, f"{program}-{board}-{isolation}.elf", f"--isolation {isolation}")
        for program in ("bare", "kernel")
        for board in ("m0", "m3", "m4f", "m33", "rv32", "rv64")
        for isolation in _isolations(board)
        if (program, board, isolation) != ("kernel", "rv64", "checks")  # 0.1 refuses it
    ),
    Case("bare", "m3", "bare-m3.hex"),
    Case("bare", "m3", "bare-m3-cfi.elf", "--pass cfi"),
    Case("bare", "m3", "bare-m3-reset.elf", "--on-violation reset"),
    Case("bare", "m3", "bare-m3-semihost.elf", "--on-violation semihost"),
    Case("bare", "rv32", "bare-rv32-hook.elf", "--on-violation stop"),
    Case("kernel", "m3", "kernel-m3-listed.elf", policy="tasks.toml"),
    Case("kernel", "rv32", "kernel-rv32-listed.elf", policy="tasks.toml"),
    Case("bare", "rv32", "bare-rv32-masked.elf", f"--pass instruction-masking --key {KEY}"),
    Case("bare", "rv32", "bare-rv32-sealed.elf", f"--pass instruction-masking --seal --key {KEY}"),
    *(Case("domains", "m3", f"domains-m3-{mode}.elf", policy=f"domains-{mode}.toml") for mode in ("mpu", "traps")),
    Case("domains", "m33", "domains-m33-mpu.elf", policy="domains-mpu.toml"),
]


class Release:
    """Runs the casehard of a checkout, in the folder that is being filled."""

    def __init__(self, checkout, folder):
        self.checkout, self.folder = checkout, folder

    def __call__(self, *words, status=0):
        command = [sys.executable, "-m", "casehard", *words]
        environment = {**os.environ, "PYTHONPATH": str(self.checkout)}
        done = subprocess.run(command, cwd=self.folder, env=environment, stdout=subprocess.PIPE, check=False)
        assert done.returncode == status, words
        return done.stdout

    def link(self, program, board_name, flash=None, ram=None, layout=None):
        board, name = BOARDS[board_name], f"originals/{layout or program}-{board_name}.elf"
        flags = ["-misa-spec=2.2", "-mno-relax"] if board.is_riscv else [f"-ffixed-r{n}" for n in range(8, 12)]
        flags += ["-O1", "-w", "-nostdlib", "-ffreestanding", "-fno-ident"]
        flags += [
            f"-I{self.checkout}/casehard/runtime/enclaves/monitor/include",
            f"-T{FIRMWARE}/{layout or 'board'}.ld",
        ]
        flags += [f"-Wl,-n,--defsym=FLASH_AT={flash or board.flash},--defsym=RAM_AT={ram or board.ram}"]
        command = [board.tool("gcc"), *board.flags.split(), *flags, FIRMWARE / f"{program}.c", "-o", name]
        subprocess.run(command, cwd=self.folder, check=True)
        (self.folder / name).chmod(0o644)
        return name

    def printed(self, image, board):
        """Returns what the image prints under QEMU."""
        done = run(self.folder / image, board, seconds=10)
        (self.folder / image).with_suffix(".bin").unlink()
        assert done.status == 0, (image, done)
        return done.output

    def record(self, original, output, policy, **more):
        given = [*(["--policy", policy] if policy else []), *(["--key", KEY] if more.get("masked") else [])]
        verdict = json.loads(self("verify", output, *given, "--format", "json"))
        properties = {entry["name"]: entry["status"] for entry in verdict["properties"]}
        return {"image": output, "original": original, "policy": policy, "properties": properties, **more}


def _harden(release, case):
    original, board = release.link(case.program, case.board), BOARDS[case.board]
    memory = ["--flash", f"{board.flash}:64K", "--ram", f"{board.ram}:64K", "--stack", "2K"]
    policy = ["--policy", case.policy] if case.policy else []
    release("harden", original, "-o", case.output, *memory, *policy, *case.options.split())
    printed, masked = release.printed(original, case.board), "masking" in case.options
    if not masked:
        assert release.printed(case.output.replace(".hex", ".hex.elf"), case.board) == printed
    runs = masked or (case.board == "rv32" and "checks" in case.options)
    return release.record(original, case.output, case.policy, masked=masked, prints=printed if runs else None)


def _join_enclaves(release):
    kernel = release.link("host", "rv32")
    release.link("enclave", "rv32", _ENCLAVE_FLASH, _ENCLAVE_RAM)
    release("enclave", kernel, "-o", "enclaves-rv32.elf", "--policy", "enclaves.toml", "--key", KEY)
    square, report = release.printed("enclaves-rv32.elf", "rv32").split()
    assert int(square, 16) == 49
    (release.folder / "attestation.txt").write_text(report + "\n")
    return release.record(kernel, "enclaves-rv32.elf", "enclaves.toml")


def _confine(release):
    original = "originals/extension.o"
    command = ["aarch64-linux-gnu-gcc", "-O1", "-fno-ident", "-c", FIRMWARE / "extension.c", "-o", original]
    subprocess.run(command, cwd=release.folder, check=True)
    release("harden", original, "-o", "extension.o", "--policy", "sfi")
    return release.record(original, "extension.o", "sfi")


def _harden_with_gaps(release):
    original = release.link("bare", "rv32", layout="gaps")
    release("harden", original, "-o", "gaps-rv32.elf", "--ram", f"{BOARDS['rv32'].ram}:64K")


def store(checkout, folder):
    release = Release(checkout.resolve(), folder.resolve())
    (folder / "originals").mkdir(exist_ok=True)
    records = [*(_harden(release, case) for case in CASES), _join_enclaves(release), _confine(release)]
    _harden_with_gaps(release)
    (folder / "verdicts.json").write_text(json.dumps(records, indent=1) + "\n")
    release("check", *GATED, "--policy", "strict.toml", "--report", "baseline.json", status=1)


if __name__ == "__main__":
    store(*map(Path, sys.argv[1:]))
