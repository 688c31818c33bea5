"""Sources and flags of the programs that run a kernel. The kernels come from crates, and are never committed."""

from __future__ import annotations

from pathlib import Path

from corpus import recipes
from corpus.boards import Board
from corpus.recipes import CACHE, FIRMWARE, crate

FOLDER = FIRMWARE / "rtos"
_FREERTOS_PORTS = {
    "thumbv6m-none-eabi": "ARM_CM0",
    "thumbv7m-none-eabi": "ARM_CM3",
    "thumbv7em-none-eabihf": "ARM_CM4F",
    "thumbv8m.main-none-eabi": "ARM_CM33_NTZ/non_secure",
}
_FREERTOS_HANDLERS = {
    "svc": ("vPortSVCHandler", "SVC_Handler"),
    "pendsv": ("xPortPendSVHandler", "PendSV_Handler"),
    "systick": ("xPortSysTickHandler", "SysTick_Handler"),
}

Recipe = tuple[list[Path], list[str]]


def freertos(board: Board, *modules: str) -> Recipe:
    root = crate("freertos-next", "0.12.0") / "FreeRTOS-Kernel"
    port = root / "portable/GCC" / ("RISC-V" if board.is_riscv else _FREERTOS_PORTS[board.clang_target])
    files = [*(root / f"{name}.c" for name in ("tasks", "queue", "list", *modules)), *sorted(port.glob("port*.[cS]"))]
    includes = [root / "include", port, port / "chip_specific_extensions/RISCV_MTIME_CLINT_no_extensions"]
    handlers = [f"-D{name}=arm_{slot}_isr" for slot, names in _FREERTOS_HANDLERS.items() for name in names]
    return files, [*(f"-I{folder}" for folder in includes), *handlers]


def _coremark_in_tasks(variant: str) -> Recipe:
    files, flags = recipes.sources_of("coremark", CACHE)
    # QEMU runs a thousand million instructions a second. "80mhz" ticks as often, by instructions, as such a core.
    rate = 12_500 if variant == "80mhz" else 1000
    output = ["-DHAS_PRINTF=0", "-DHAS_FLOAT=0", "-include", str(FOLDER / "coremark_output.h")]
    return files, [*flags, *output, "-Dmain=coremark_main", f"-DconfigTICK_RATE_HZ={rate}"]


def has(program: str) -> bool:
    return (FOLDER / f"{program.partition('-')[0]}.c").exists()


def sources_of(program: str, board: Board) -> Recipe:
    """Returns the sources and flags of a file in firmware/rtos/, `rtos_static-jumps` or `rtos_coremark-80mhz`."""
    name, _, variant = program.partition("-")
    vectors = [] if board.is_riscv else [FOLDER / "parts/vectors.c"]
    parts: list[Recipe] = [([FOLDER / f"{name}.c", *vectors], [f"-I{FOLDER}", f"-DCASE_{variant}"])]
    if name == "microkernel":
        parts.append(([FOLDER / "parts/switch.S"], []))
    elif name == "rtos_static":
        parts += [freertos(board), ([FOLDER / "parts/stacks.S"], ["-DSTATIC_TASKS"])]
    elif name != "handover":
        parts.append(freertos(board, "timers", "portable/MemMang/heap_4"))
    if name == "rtos_coremark":
        parts.append(_coremark_in_tasks(variant))
    return [file for files, _ in parts for file in files], [flag for _, flags in parts for flag in flags]
