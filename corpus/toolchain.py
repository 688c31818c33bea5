"""The commands and flags that compile and link firmware for a board, with Debian's cross compilers."""

from __future__ import annotations

from corpus.boards import MIB, Board
from corpus.recipes import FIRMWARE

VENDOR = FIRMWARE / "vendor"


def compile_command(board: Board, compiler: str) -> list[str]:
    if compiler == "gcc":
        # Version 2.2 of the RISC-V manual counts the CSR instructions as part of the base.
        dialect = "-misa-spec=2.2" if board.is_riscv else "-mthumb"
        return [board.tool("gcc"), dialect, *board.flags.split(), *([] if board.newlib else ["--specs=picolibc.specs"])]
    triple = board.tool("").removesuffix("-")
    headers = "/usr/include/newlib" if board.newlib else f"/usr/lib/picolibc/{triple}/include"
    dialect = "-mno-relax" if board.is_riscv else "-fshort-enums"
    return ["clang", f"--target={board.clang_target}", *board.flags.split(), "-isystem", headers, dialect]


def link_command(board: Board, flags: str) -> list[str]:
    """Returns the linker's command. GCC finds RISC-V libraries only by an ISA string that has no named extensions."""
    words = [*board.flags.split(), *flags.split()] if board.is_riscv else []
    chosen = [word.partition("_")[0] for word in words if word.startswith(("-march=", "-mabi="))]
    return [*compile_command(board, "gcc"), *chosen]


def defines(board: Board) -> list[str]:
    spare = 0 if board.newlib else MIB  # the other boards have more memory than is linked
    addresses = {
        "FLASH_START": board.flash,
        "FLASH_END": board.flash + MIB + (spare if board.is_riscv else 0),
        "RAM_START": board.ram,
        "LINKED_RAM_END": board.ram + board.ram_size,
        "RAM_END": board.ram + board.ram_size + spare,
        "STACK_SIZE": board.stack_size,
        "SPRAY_SIZE": 8 * board.stack_size,
        "COUNTER": board.counter,
    }
    vendor = ["-DVENDOR", f"-I{VENDOR}"] if board.newlib else []
    return [
        *(f"-D{name}={value:#x}ul" for name, value in addresses.items()),
        f"-DCOUNTER_STEP={board.counter_step}",
        *vendor,
    ]


def link_options(board: Board) -> list[str]:
    if board.newlib:
        return ["--specs=nosys.specs", f"-T{VENDOR / 'stm32f405.ld'}", "-Wl,--gc-sections"]
    layout = {
        "__flash": board.flash,
        "__flash_size": 2 * MIB,
        "__ram": board.ram,
        "__ram_size": board.ram_size,
        "__stack_size": board.stack_size,
        "__heap_end": board.ram + board.ram_size - board.stack_size,
    }
    unused = ("unused_set_sp", "unused_pmp_disable") if board.is_riscv else ("unused_set_psp", "unused_mpu_disable")
    return [
        "--oslib=semihost",
        *(f"-Wl,--undefined={name}" for name in unused),
        *(f"-Wl,--defsym={name}={value:#x}" for name, value in layout.items()),
    ]
