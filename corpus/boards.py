"""The QEMU boards that the corpus runs on."""

from __future__ import annotations

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from casehard.model.part import Mirror, Part
from casehard.model.ranges import Range

MIB = 1 << 20


class Machine(NamedTuple):
    """What QEMU 7.2 gives a machine. tests/threat_model/test_boards.py measures it."""

    flash_size: int
    ram_size: int
    regions: int
    interrupts: int | None = None  # of a Cortex-M
    flash_mirrors: tuple[int, ...] = ()
    ram_mirrors: tuple[int, ...] = ()


_MPS2 = Machine(4 * MIB, 4 * MIB, 8, 32, (0x40_0000,), (0x2040_0000,))
MACHINES = {
    "mps2-an385": _MPS2,
    "mps2-an386": _MPS2,
    "mps2-an505": Machine(4 * MIB, 4 * MIB, 16, 124, (0, 0x40_0000, 0x1040_0000), (0x2800_0000,)),
    "netduinoplus2": Machine(MIB, 192 << 10, 8, 96, (0,)),
    "virt": Machine(2 * MIB, 16 * MIB, 16),  # both are a share of its one bank of RAM
}


@dataclass(frozen=True)
class Board:
    machine: str
    flags: str
    clang_target: str
    flash: int = 0
    ram: int = 0x2000_0000
    ram_size: int = MIB  # what the firmware is linked for
    stack_size: int = 32 << 10
    counter: int = 0x4002_8018  # a free-running timer
    counter_step: int = 40  # instructions for each of its ticks, under -icount
    newlib: bool = False  # with the start-up code of a vendor's SDK; otherwise picolibc
    cpu: str = ""  # QEMU's -cpu, where the machine does not settle it
    arch: str | None = None  # what to harden for, where that is more than the code was built for

    @property
    def is_riscv(self) -> bool:
        return self.clang_target.startswith("riscv")

    @property
    def part(self) -> Part:
        """Returns the machine as a part."""
        core = self.clang_target.partition("-")[0].partition(".")[0].replace("thumb", "arm").replace("riscv", "rv")
        machine = MACHINES[self.machine]
        mirrors = [Mirror(Range(at, at + machine.flash_size), self.flash) for at in machine.flash_mirrors]
        mirrors += [Mirror(Range(at, at + machine.ram_size), self.ram) for at in machine.ram_mirrors]
        return Part(
            name=self.machine,
            arch=self.arch or core,
            flash=(Range(self.flash, self.flash + machine.flash_size),),
            ram=(Range(self.ram, self.ram + machine.ram_size),),
            mirrors=tuple(mirrors),
            regions=machine.regions,
            interrupts=machine.interrupts,
            priority_levels=None if self.is_riscv else 256,  # QEMU keeps all eight bits
        )

    def tool(self, name: str) -> str:
        """Returns the cross version of gcc, or of one of binutils."""
        return f"riscv64-unknown-elf-{name}" if self.is_riscv else f"arm-none-eabi-{name}"

    def emulator(self, cpu_properties: str = "") -> list[str]:
        if not self.is_riscv:
            if cpu_properties:
                raise ValueError(f"the core of {self.machine} is fixed, and cannot take {cpu_properties}")
            return ["qemu-system-arm", "-M", self.machine]
        cpu = ",".join(filter(None, (self.cpu, cpu_properties)))
        return [f"qemu-system-{self.clang_target.partition('-')[0]}", "-M", self.machine, "-cpu", cpu, "-bios", "none"]


def _virt(xlen: int, flags: str, lacks: str = "") -> Board:
    return Board(
        "virt",
        flags,
        f"riscv{xlen}-unknown-elf",
        flash=0x8000_0000,
        ram=0x8020_0000,
        counter=0x0200_BFF8,
        counter_step=100,
        cpu=f"rv{xlen}" + "".join(f",{letter}=false" for letter in lacks),
    )


_M4F = "-mcpu=cortex-m4 -mfloat-abi=hard -mfpu=fpv4-sp-d16"
BOARDS = {
    "m3": Board("mps2-an385", "-mcpu=cortex-m3", "thumbv7m-none-eabi"),
    "m4f": Board("mps2-an386", _M4F, "thumbv7em-none-eabihf"),
    "m33": Board(
        "mps2-an505",
        "-mcpu=cortex-m33 -mfloat-abi=soft",
        "thumbv8m.main-none-eabi",
        flash=0x1000_0000,
        ram=0x3800_0000,
        counter=0x5030_2018,
        counter_step=50,
    ),
    # The machine's core is a Cortex-M3, which runs all of ARMv6-M.
    "m0": Board("mps2-an385", "-mcpu=cortex-m0", "thumbv6m-none-eabi"),
    # Thumb-1 code on a Cortex-M3, as when a vendor ships one library for all its parts.
    "m0-on-m3": Board("mps2-an385", "-mcpu=cortex-m0", "thumbv6m-none-eabi", arch="armv7m"),
    "stm32": Board(
        "netduinoplus2",
        _M4F,
        "thumbv7em-none-eabihf",
        flash=0x0800_0000,
        ram_size=128 << 10,
        stack_size=4 << 10,
        counter=0x4000_0024,
        counter_step=6,
        newlib=True,
    ),
    "rv32": _virt(32, "-march=rv32imac -mabi=ilp32", lacks="fd"),
    "rv32im": _virt(32, "-march=rv32im -mabi=ilp32", lacks="acfd"),
    "rv32-zb": _virt(32, "-march=rv32imac_zba_zbb_zbs -mabi=ilp32", lacks="fd"),
    "rv64": _virt(64, "-march=rv64imafdc -mabi=lp64d -mcmodel=medany"),
}


@dataclass(frozen=True)
class Run:
    status: int | None  # None if it did not finish
    output: str
    instructions: int | None


def run(
    image: Path,
    board_name: str,
    argument: str = "none",
    seconds: float = 30,
    extra: tuple[str, ...] = (),
    cpu: str = "",
    address: int | None = None,
) -> Run:
    """Runs what a programmer would write to flash, and nothing else that the ELF file holds.

    `extra` holds more of QEMU's options, and `cpu` more properties of a RISC-V core, such as "pmp=false".
    `address` is where the image goes, if that is not the start of flash.
    """
    board, raw = BOARDS[board_name], image.with_suffix(".bin")
    if not raw.exists() or raw.stat().st_mtime_ns < image.stat().st_mtime_ns:
        subprocess.run([board.tool("objcopy"), "-O", "binary", image, raw], check=True)
    command = [*board.emulator(cpu), "-display", "none", "-serial", "none", "-monitor", "none"]
    command += ["-nic", "none", "-icount", "shift=0,sleep=off", "-chardev", "stdio,id=console", *extra]
    command += ["-semihosting-config", f"enable=on,chardev=console,arg={argument}"]
    command += (
        ["-kernel", str(raw)]
        if board.newlib
        else ["-device", f"loader,file={raw},addr={address or board.flash:#x},force-raw=on"]
    )
    status: int | None
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=seconds, check=False)
        status, printed = done.returncode, done.stdout
    except subprocess.TimeoutExpired as expired:
        status, printed = None, expired.stdout or b""
    output = printed.decode(errors="replace")
    ticks = re.search(r"ticks (\d+) x (\d+)\n", output)
    return (
        Run(status, output.replace(ticks[0], ""), int(ticks[1]) * int(ticks[2])) if ticks else Run(status, output, None)
    )
