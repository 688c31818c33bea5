"""`make monitor`: builds the first stage and the monitor that casehard ships."""

from __future__ import annotations

import re
import subprocess
import tempfile
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from shutil import copytree

from casehard.runtime.enclaves.shipped import FOLDER

_GCC = "riscv64-unknown-elf-gcc"
_TARGETS = {"rv32": ["-march=rv32im_zicsr", "-mabi=ilp32"], "rv64": ["-march=rv64im_zicsr", "-mabi=lp64"]}
_FLAGS = [
    "-O2", "-Wall", "-Wextra", "-Werror", "-ffreestanding", "-mcmodel=medany", "-mstrict-align", "-msmall-data-limit=0",
    "-fno-jump-tables", "-fno-tree-switch-conversion", "-fno-strict-aliasing", "-fno-tree-loop-distribute-patterns",
    "-fno-delete-null-pointer-checks", "-fcallgraph-info=su",
]  # fmt: skip


def _deepest_stack(graphs: str) -> int:
    frames = {name: int(size) for name, size in re.findall(r'title: "([^"]+)" label: "[^"]*?(\d+) bytes', graphs)}
    calls = re.findall(r'sourcename: "([^"]+)" targetname: "([^"]+)"', graphs)

    @cache
    def depth(name: str) -> int:
        return frames.get(name, 0) + max((depth(callee) for caller, callee in calls if caller == name), default=0)

    return max(map(depth, frames))


def _compile_as_one(sources: list[Path], output: Path, arch: str, *flags: str) -> Path:
    unit = output.with_suffix(".c")
    unit.write_text("".join(f'#include "{source}"\n' for source in sorted(sources)))
    subprocess.run([_GCC, *_TARGETS[arch], *_FLAGS, *flags, "-c", unit, "-o", output], check=True)
    return output


def _link(parts: list[Path], script: Path, arch: str, address: int) -> bytes:
    linked, raw = parts[0].with_name("monitor.elf"), parts[0].with_name("monitor.bin")
    placement = ["-T", str(script), f"-Wl,--section-start=.image={address:#x},--entry=start"]
    subprocess.run([_GCC, *_TARGETS[arch], "-nostdlib", *placement, *parts, "-o", linked], check=True)
    subprocess.run(["riscv64-unknown-elf-objcopy", "-O", "binary", linked, raw], check=True)
    return raw.read_bytes()


def build_monitor(arch: str, changes: Mapping[str, tuple[str, str]] | None = None) -> bytes:
    """Builds the monitor. `changes` replace one text in some sources, so that a test can take a check out."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        sources = Path(copytree(FOLDER, folder / "sources"))
        for name, (old, new) in (changes or {}).items():
            if (text := (sources / name).read_text()).count(old) != 1:
                raise ValueError(f"{name} does not hold {old!r} once")
            (sources / name).write_text(text.replace(old, new))
        lenient = ["-w"] if changes else []
        parts = [
            _compile_as_one([*sources.glob("first_stage/*.c")], folder / "first_stage.o", arch, *lenient),
            _compile_as_one([*sources.glob("*.c")], folder / "monitor.o", arch, "-fwhole-program", *lenient),
            *sorted(sources.rglob("*.S")),
        ]
        room = int(re.findall(r"STACK_SIZE (\d+)", (sources / "layout.h").read_text())[0])
        if (needed := _deepest_stack("".join(path.read_text() for path in folder.glob("*.ci")))) > room:
            raise RuntimeError(f"the monitor needs {needed} bytes of stack, and layout.h gives it {room}")
        here, there = (_link(parts, sources / "monitor.ld", arch, address) for address in (0x1000_0000, 0x2345_6780))
    if here != there:
        raise RuntimeError("the monitor depends on its address")
    return here


if __name__ == "__main__":
    for name in _TARGETS:
        (FOLDER / f"{name}.bin").write_bytes(code := build_monitor(name))
        print(f"{name}: {len(code):,} bytes")
