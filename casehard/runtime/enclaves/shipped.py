"""The prebuilt first stage and monitor. The verifier knows those of each release by their digest."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from casehard.image.image import Image
from casehard.isa.riscv.core import Core
from casehard.isa.riscv.decode import decode
from casehard.model.ranges import Range

FOLDER = Path(__file__).parent / "monitor"
ALIGNMENT = 16
# The words of `struct csrs`, in which the kernel finds its CSRs.
KERNEL_CSRS = ("mstatus", "mepc", "mcause", "mtval", "mscratch", "mtvec", "attention")
KERNEL_CSRS_SIZE = 64
_SIZES, _SETTINGS = struct.Struct("<4x3I"), struct.Struct("<4I")


class Settings(NamedTuple):
    """All that the first stage relies on, so that it takes nothing from the monitor that it measures."""

    ram: int
    measured_end: int
    key: int
    key_size: int

    @property
    def key_span(self) -> Range:
        return Range(self.key, self.key + self.key_size)


@dataclass(frozen=True)
class Monitor:
    code: bytes

    @property
    def first_stage_size(self) -> int:
        return int(_SIZES.unpack_from(self.code)[0])

    def ram_size(self, parties: int) -> int:
        _, fixed, each = _SIZES.unpack_from(self.code)
        return int(fixed + each * parties)

    def with_settings(self, settings: Settings) -> bytes:
        return self.code[: _SIZES.size] + _SETTINGS.pack(*settings) + self.code[_SIZES.size + _SETTINGS.size :]

    @property
    def settings(self) -> Settings:
        return Settings(*_SETTINGS.unpack_from(self.code, _SIZES.size))

    @property
    def as_shipped(self) -> bytes:
        """The code without its settings, which is the same in every image."""
        return self.with_settings(Settings(0, 0, 0, 0))


@cache
def shipped(arch: str) -> Monitor:
    """Returns the first stage and the monitor that this release puts into an image."""
    return Monitor((FOLDER / f"{arch}.bin").read_bytes())


def jump_at(image: Image, address: int) -> tuple[Range, int] | None:
    """Returns the bytes and the target of a `jal`, or of an `auipc` and a `jalr`."""
    core = Core.least(int((image.arch or "")[2:]), compressed=True)
    first, second = (decode(image.read(address + offset, 4), core) for offset in (0, 4))
    if first and first.name == "jal":
        return Range(address, address + first.size), address + (first.imm or 0)
    if first and second and (first.name, second.name, second.n) == ("auipc", "jalr", first.d) and first.d:
        target = address + (first.imm or 0) + (second.imm or 0)
        return Range(address, address + 4 + second.size), target & (1 << core.xlen) - 2
    return None
