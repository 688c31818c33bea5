"""Links kernels and enclaves for QEMU's `virt`, each at its own place, and joins them. places.h has the same map."""

from __future__ import annotations

import json
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import casehard
from casehard.runtime.enclaves.shipped import FOLDER as MONITOR
from corpus import kernels, recipes
from corpus.boards import BOARDS, Board
from corpus.build import firmware_stamp
from corpus.cache import made_once, stamp_of
from corpus.toolchain import compile_command, defines, link_command, link_options

PROGRAMS = Path(__file__).resolve().parent / "programs"
SHARED = "0x80380000:4K"
_RAM_SIZE = 64 << 10
_HEAD = """version = 1
[enclaves]
monitor-flash = "0x80100000:32K"
monitor-ram = "0x80300000:32K"
semihosting = true
"""


def _placed(board: Board, number: int) -> Board:
    flash, ram = 0x8010_0000 + 0x20000 * number, 0x8030_0000 + _RAM_SIZE * number
    return replace(board, flash=flash, ram=ram, ram_size=_RAM_SIZE, stack_size=8 << 10) if number else board


def _recipe(name: str, board: Board, tick_rate: int) -> kernels.Recipe:
    files, flags = [PROGRAMS / f"{name}.c"], list[str]()
    if name in ("host", "app"):
        more, flags = kernels.freertos(board, "timers", "portable/MemMang/heap_4")
        files += [*more, recipes.FIRMWARE / "count.c"]
        flags += [f"-I{kernels.FOLDER}", f"-DconfigTICK_RATE_HZ={tick_rate}"]
    if name in ("host", "coremark"):
        more, settings = recipes.sources_of("coremark", recipes.CACHE)
        files += [*more, PROGRAMS / "timed.c"]
        flags += [*settings, "-DHAS_PRINTF=0", "-DHAS_FLOAT=0", "-include", str(kernels.FOLDER / "coremark_output.h")]
    return files, flags


def link(name: str, board_name: str, number: int = 0, tick_rate: int = 1000) -> Path:
    """Builds a stripped program of programs/, as the kernel or as the enclave with that number."""
    board = _placed(BOARDS[board_name], number)

    def make(folder: Path) -> None:
        files, flags = _recipe(name, board, tick_rate)
        flags += ["-O2", "-w", "-ffunction-sections", f"-I{recipes.FIRMWARE}", f"-I{MONITOR / 'include'}"]
        objects = [folder / f"{source.name}.o" for source in files]
        for source, output in zip(files, objects, strict=True):
            renamed = ["-Dmain=coremark_main"] if source.name == "core_main.c" else []
            command = [*compile_command(board, "gcc"), *flags, *renamed, *defines(board)]
            subprocess.run([*command, "-c", source, "-o", output], check=True)
        options = [*link_options(board), "--crt0=hosted", "-s", "-Wl,-z,noexecstack,--no-warn-rwx-segments"]
        subprocess.run([*link_command(board, ""), *options, *objects, "-o", folder / "stripped.elf"], check=True)

    own = stamp_of([Path(__file__), *PROGRAMS.iterdir(), *MONITOR.rglob("*.h")])
    folder = recipes.CACHE / f"enclaves-{firmware_stamp(with_kernels=True)}{own}"
    return made_once(folder / f"{name}-{board_name}-{number}-{tick_rate}", make) / "stripped.elf"


def policy_for(
    board: str, tasks: Sequence[tuple[str, Mapping[str, object]]], settings: str = "", sharing: Sequence[int] = ()
) -> str:
    """Returns a system's policy. `tasks` are programs and their keys, and get the names e1, e2 and so on."""
    lines = [_HEAD + settings, "[enclaves.kernel]", 'ram = "0x80200000:1M"', 'devices = ["0x02000000:4"]']
    for number, (program, keys) in enumerate(tasks, 1):
        image, ram = str(link(program, board, number)), f"{_placed(BOARDS[board], number).ram:#x}:64K"
        lines += [f"[enclaves.tasks.e{number}]"]
        lines += [f"{key} = {json.dumps(value)}" for key, value in {"image": image, "ram": ram, **keys}.items()]
    between = json.dumps([f"e{number}" for number in sharing])
    lines += ["[enclaves.buffers.shared]", f'ram = "{SHARED}"', f"between = {between}"] if sharing else []
    return "\n".join([*lines, ""])


def join(kernel: Path, policy: str, folder: Path) -> Path:
    """Joins a kernel and its enclaves into one image. The policy and the key lie beside it."""
    (folder / "system.toml").write_text(policy)
    casehard.enclave(kernel, folder / "system.elf", folder / "system.toml", key=folder / "device.key")
    return folder / "system.elf"
