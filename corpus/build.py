"""Builds corpus programs with Debian's cross compilers. `python -m corpus.build FILE` builds the demo's sample."""

from __future__ import annotations

import hashlib
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

from corpus.boards import BOARDS, MIB, Board
from corpus.recipes import CACHE, FIRMWARE, sources_of

_VENDOR = FIRMWARE / "vendor"
_GCC = "arm-none-eabi-gcc"


@cache
def _stamp() -> str:
    inputs = [
        *(FIRMWARE.parent / name for name in ("boards.py", "build.py", "recipes.py")),
        *sorted(FIRMWARE.rglob("*.*")),
    ]
    return hashlib.sha256(b"".join(path.read_bytes() for path in inputs)).hexdigest()[:8]


def _compiler(board: Board, compiler: str) -> list[str]:
    if compiler == "gcc":
        return [_GCC, "-mthumb", *board.flags.split(), *([] if board.newlib else ["--specs=picolibc.specs"])]
    headers = "/usr/include/newlib" if board.newlib else "/usr/lib/picolibc/arm-none-eabi/include"
    return ["clang", f"--target={board.clang_target}", *board.flags.split(), "-isystem", headers, "-fshort-enums"]


def _defines(board: Board) -> list[str]:
    spare = 0 if board.newlib else MIB  # the MPS2 boards have more RAM than is linked
    addresses = {
        "FLASH_START": board.flash,
        "FLASH_END": board.flash + MIB,
        "RAM_START": board.ram,
        "LINKED_RAM_END": board.ram + board.ram_size,
        "RAM_END": board.ram + board.ram_size + spare,
        "STACK_SIZE": board.stack_size,
        "SPRAY_SIZE": 8 * board.stack_size,
        "COUNTER": board.counter,
    }
    vendor = ["-DVENDOR", f"-I{_VENDOR}"] if board.newlib else []
    return [
        *(f"-D{name}={value:#x}ul" for name, value in addresses.items()),
        f"-DCOUNTER_STEP={board.counter_step}",
        *vendor,
    ]


def _link_options(board: Board) -> list[str]:
    if board.newlib:
        return ["--specs=nosys.specs", f"-T{_VENDOR / 'stm32f405.ld'}", "-Wl,--gc-sections"]
    layout = {
        "__flash": board.flash,
        "__flash_size": 2 * MIB,
        "__ram": board.ram,
        "__ram_size": board.ram_size,
        "__stack_size": board.stack_size,
        "__heap_end": board.ram + board.ram_size - board.stack_size,
    }
    return [
        "--oslib=semihost",
        "-Wl,--undefined=unused_set_psp,--undefined=unused_mpu_disable",
        *(f"-Wl,--defsym={name}={value:#x}" for name, value in layout.items()),
    ]


def _build_in(folder: Path, program: str, board: Board, compiler: str, flags: str) -> None:
    sources, extra = sources_of(program, folder)
    sources += [FIRMWARE / "count.c", *([_VENDOR / "startup.S", _VENDOR / "platform.c"] if board.newlib else [])]
    options = ["-w", f"-I{FIRMWARE}", "-ffunction-sections", "-fdata-sections", *_defines(board), *extra]
    options += flags.split()
    objects = [folder / f"{source.name}.o" for source in sources]
    for source, output in zip(sources, objects, strict=True):
        command = _compiler(board, "gcc" if source.suffix == ".S" else compiler)
        subprocess.run([*command, *options, "-c", source, "-o", output], check=True)
    link = [*_compiler(board, "gcc"), *_link_options(board), "-Wl,--wrap=main,-z,noexecstack,--no-warn-rwx-segments"]
    linked = subprocess.run(
        [*link, *objects, "-lm", "-o", folder / "full.elf"], capture_output=True, text=True, check=False
    )
    if linked.returncode:
        raise RuntimeError(linked.stderr)
    subprocess.run(["arm-none-eabi-strip", folder / "full.elf", "-o", folder / "stripped.elf"], check=True)
    subprocess.run(
        ["arm-none-eabi-objcopy", "-O", "binary", folder / "stripped.elf", folder / "stripped.bin"], check=True
    )
    for output in objects:
        output.unlink()


def build(program: str, board: str = "m3", compiler: str = "gcc", flags: str = "-O2") -> Path:
    """Returns the stripped ELF file. Its twin with symbols, for ground truth, is full.elf beside it."""
    folder = CACHE / _stamp() / f"{program}-{board}-{compiler}{flags.replace(' ', '')}"
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            (work := Path(scratch, "work")).mkdir()
            _build_in(work, program, BOARDS[board], compiler, flags)
            with suppress(OSError):  # another process got there first
                work.rename(folder)
    return folder / "stripped.elf"


def build_sample(output: Path) -> None:
    options = ["-mthumb", "-mcpu=cortex-m4", "-O1", "-nostdlib", "-ffreestanding", "-fno-ident", "-s", f"-I{_VENDOR}"]
    link = [f"-T{_VENDOR / 'stm32f405.ld'}", "-Wl,--entry=reset,-n,-z,noexecstack,--no-warn-rwx-segments"]
    subprocess.run([_GCC, *options, *link, FIRMWARE / "sample.c", "-o", output], check=True)
    output.chmod(0o644)


if __name__ == "__main__":
    build_sample(Path(sys.argv[1]))
