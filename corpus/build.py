"""Builds corpus programs with Debian's cross compilers. `python -m corpus.build FILE` builds the demo's sample."""

from __future__ import annotations

import subprocess
import sys
from functools import cache
from pathlib import Path

from corpus import kernels
from corpus.boards import BOARDS, Board
from corpus.cache import made_once, stamp_of
from corpus.recipes import CACHE, FIRMWARE, sources_of
from corpus.toolchain import VENDOR, compile_command, defines, link_command, link_options


@cache
def firmware_stamp(with_kernels: bool = False) -> str:
    """Names the cache's folder. A change to the kernels' files rebuilds only the programs that use them."""
    modules = ["boards.py", "build.py", "recipes.py", "toolchain.py", *(["kernels.py"] if with_kernels else [])]
    firmware = [path for path in sorted(FIRMWARE.rglob("*.*")) if with_kernels or kernels.FOLDER not in path.parents]
    return stamp_of([*(FIRMWARE.parent / name for name in modules), *firmware])


def _build_in(folder: Path, program: str, board: Board, compiler: str, flags: str) -> None:
    sources, extra = kernels.sources_of(program, board) if kernels.has(program) else sources_of(program, folder)
    sources += [FIRMWARE / "count.c", *([VENDOR / "startup.S", VENDOR / "platform.c"] if board.newlib else [])]
    options = ["-w", f"-I{FIRMWARE}", "-ffunction-sections", "-fdata-sections", *defines(board), *extra]
    options += flags.split()
    objects = [folder / f"{source.name}.o" for source in sources]
    for source, output in zip(sources, objects, strict=True):
        command = compile_command(board, "gcc" if source.suffix == ".S" else compiler)
        subprocess.run([*command, *options, "-c", source, "-o", output], check=True)
    link = [*link_command(board, flags), *link_options(board), "-Wl,--wrap=main,-z,noexecstack,--no-warn-rwx-segments"]
    linked = subprocess.run(
        [*link, *objects, "-lm", "-o", folder / "full.elf"], capture_output=True, text=True, check=False
    )
    if linked.returncode:
        raise RuntimeError(linked.stderr)
    subprocess.run([board.tool("strip"), folder / "full.elf", "-o", folder / "stripped.elf"], check=True)
    subprocess.run(
        [board.tool("objcopy"), "-O", "binary", folder / "stripped.elf", folder / "stripped.bin"], check=True
    )
    for output in objects:
        output.unlink()


def build(program: str, board: str = "m3", compiler: str = "gcc", flags: str = "-O2") -> Path:
    """Returns the stripped ELF file. The unstripped build, for ground truth, is full.elf beside it."""
    folder = CACHE / firmware_stamp(kernels.has(program)) / f"{program}-{board}-{compiler}{flags.replace(' ', '')}"
    return made_once(folder, lambda work: _build_in(work, program, BOARDS[board], compiler, flags)) / "stripped.elf"


def build_for(program: str, board: Board, folder: Path) -> Path:
    """Builds a program for a board that is not in the table. The result is not cached."""
    _build_in(folder, program, board, "gcc", "-O2")
    return folder / "stripped.elf"


def build_sample(output: Path) -> None:
    options = ["-mthumb", "-mcpu=cortex-m4", "-O1", "-nostdlib", "-ffreestanding", "-fno-ident", "-s", f"-I{VENDOR}"]
    link = [f"-T{VENDOR / 'stm32f405.ld'}", "-Wl,--entry=reset,-n,-z,noexecstack,--no-warn-rwx-segments"]
    subprocess.run(["arm-none-eabi-gcc", *options, *link, FIRMWARE / "sample.c", "-o", output], check=True)
    output.chmod(0o644)


if __name__ == "__main__":
    build_sample(Path(sys.argv[1]))
