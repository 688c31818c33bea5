"""`make rust`: builds Rust firmware, hardens it and compares the runs.

Debian has no `core` for bare-metal targets, so cargo builds it from source. That is too slow for `make test`.
"""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import casehard
from corpus.boards import BOARDS, run
from corpus.options import options_for
from corpus.recipes import CACHE

_CRATE = Path(__file__).parents[1] / "corpus/languages/crate"
_TOOLCHAIN, _OUTPUT = CACHE / "rust", CACHE / "rust-firmware"
_PACKAGES = ("rustc-web", "cargo-web", "rust-web-src", "libstd-rust-web-dev")
_TARGETS = {"m3": "thumbv7m-none-eabi", "m0": "thumbv6m-none-eabi", "rv32": "riscv32imac-unknown-none-elf"}
_PROFILES = {"release": "release", "small": "small", "dev": "debug"}  # each one's folder
_REGIONS = {"TEXT": "FLASH", "RODATA": "FLASH", "DATA": "RAM", "BSS": "RAM", "HEAP": "RAM", "STACK": "RAM"}


def _fetch_toolchain() -> None:
    """Unpacks the packages into the cache: installing them would displace another Rust."""
    plan = ["apt-get", "install", "--simulate", "--no-install-recommends", *_PACKAGES]
    missing = re.findall(r"^Inst (\S+)", subprocess.check_output(plan, text=True), re.MULTILINE)
    depends = subprocess.check_output(["apt-cache", "depends", _PACKAGES[-1]], text=True)
    wanted = {*_PACKAGES, *missing, *re.findall(r"Depends: (libstd-rust\S+)", depends)}
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        subprocess.run(["apt-get", "download", "-q", *sorted(wanted)], check=True, cwd=scratch)
        for package in Path(scratch).glob("*.deb"):
            subprocess.run(["dpkg", "-x", package, Path(scratch, "rust")], check=True)
        Path(scratch, "rust").rename(_TOOLCHAIN)


def build(board_name: str, profile: str) -> Path:
    """Returns the stripped ELF file."""
    if not _TOOLCHAIN.exists():
        _fetch_toolchain()
    board, target, tools = BOARDS[board_name], _TARGETS[board_name], _TOOLCHAIN / "usr"
    (folder := _OUTPUT / target).mkdir(parents=True, exist_ok=True)
    memory = f"FLASH : ORIGIN = {board.flash}, LENGTH = 1M\nRAM : ORIGIN = {board.ram}, LENGTH = {board.ram_size}"
    aliases = "".join(f'REGION_ALIAS("REGION_{name}", {region});\n' for name, region in _REGIONS.items())
    (folder / "memory.x").write_text(f"MEMORY {{\n{memory}\n}}\n{aliases if board.is_riscv else ''}")
    memory_script = ["-Clink-arg=-Tmemory.x"] if board.is_riscv else []
    flags = ["-Clinker=ld.lld", f"-L{folder}", *memory_script, "-Clink-arg=-Tlink.x"]
    environment = {
        "RUSTC": str(tools / "bin/rustc"),
        "RUSTC_BOOTSTRAP": "1",  # for build-std
        "LD_LIBRARY_PATH": ":".join(map(str, tools.glob("lib/*-linux-gnu"))),
        "CARGO_ENCODED_RUSTFLAGS": "\x1f".join(flags),
    }
    command = [str(tools / "bin/cargo"), "build", "-q", "-Zbuild-std=core", f"--target={target}"]
    command += [f"--profile={profile}", f"--target-dir={_OUTPUT}"]
    crate = shutil.copytree(_CRATE, _OUTPUT / "crate", dirs_exist_ok=True)  # cargo writes beside the sources
    subprocess.run(command, check=True, cwd=crate, env=os.environ | environment)
    full = folder / _PROFILES[profile] / "firmware"
    subprocess.run([board.tool("strip"), full, "-o", full.with_name("stripped.elf")], check=True)
    return full.with_name("stripped.elf")


def _runs_the_same(board: str, profile: str) -> bool:
    original = build(board, profile)
    output = original.with_name("hardened.elf")
    try:
        casehard.harden(original, output, options_for(board))
    except casehard.CasehardError as error:
        print(f"{board} {profile}: {error}")
        return False
    before, after = run(original, board), run(output, board)
    same = before.status == 0 and "index out of bounds" in before.output and before == after
    print(f"{board} {profile}: hardened, verified and {'runs the same' if same else f'DIFFERS: {before} {after}'}")
    return same


if __name__ == "__main__":
    outcomes = [_runs_the_same(board, profile) for profile in sys.argv[1:] or _PROFILES for board in _TARGETS]
    sys.exit(0 if all(outcomes) else 1)
