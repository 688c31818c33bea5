"""Builds the programs in firmware/, as `corpus.build` does the others, into a cache of their own."""

from __future__ import annotations

import subprocess
from dataclasses import replace
from functools import cache
from pathlib import Path

from corpus import kernels
from corpus.boards import BOARDS
from corpus.build import firmware_stamp
from corpus.cache import made_once, stamp_of
from corpus.recipes import CACHE, FIRMWARE
from corpus.toolchain import compile_command, defines, link_options

FOLDER = Path(__file__).with_name("firmware")
STACK_SIZE = 4096


@cache
def _own_stamp() -> str:
    return firmware_stamp(with_kernels=True) + stamp_of([Path(__file__), *FOLDER.iterdir()])


def _build_in(folder: Path, program: str, board_name: str, compiler: str, flags: str) -> None:
    board = replace(BOARDS[board_name], stack_size=STACK_SIZE)
    sources, extra = [FOLDER / "osek.c"], list[str]()
    if program in ("threads", "alarms"):
        has_timers = program == "alarms"
        sources, extra = kernels.freertos(board, "timers") if has_timers else kernels.freertos(board)
        extra += ["-DconfigUSE_TIMERS=1"] if has_timers else []
        sources, extra = (
            [*sources, kernels.FOLDER / "parts/vectors.c"],
            [*extra, f"-I{kernels.FOLDER}", "-DSTATIC_TASKS"],
        )
    sources = [FOLDER / f"{program}.c", FOLDER / "trial.c", *sources]
    options = [
        "-w",
        f"-I{FIRMWARE}",
        "-ffunction-sections",
        "-fdata-sections",
        *defines(board),
        *extra,
        *flags.split(),
    ]
    subprocess.run([*compile_command(board, compiler), *options, "-c", *sources], cwd=folder, check=True)
    objects = [folder / f"{source.stem}.o" for source in sources]
    link = [*compile_command(board, "gcc"), *link_options(board), "-DPICOLIBC_INTEGER_PRINTF_SCANF"]
    link += ["-Wl,-z,noexecstack,--no-warn-rwx-segments,--no-enum-size-warning"]
    subprocess.run([*link, *objects, "-o", folder / "full.elf"], check=True)
    subprocess.run([board.tool("strip"), folder / "full.elf", "-o", folder / "stripped.elf"], check=True)
    for name in ("full", "stripped"):  # so that no two runs race to make them
        subprocess.run([board.tool("objcopy"), "-O", "binary", f"{name}.elf", f"{name}.bin"], cwd=folder, check=True)
    for output in objects:
        output.unlink()


def build(program: str, board: str = "m3", compiler: str = "gcc", flags: str = "-O2") -> Path:
    """Returns the ELF file with symbols. stripped.elf lies beside it."""
    folder = CACHE / f"domains-{_own_stamp()}" / f"{program}-{board}-{compiler}{flags.replace(' ', '')}"
    return made_once(folder, lambda work: _build_in(work, program, board, compiler, flags)) / "full.elf"
