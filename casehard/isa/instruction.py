"""A decoded instruction, as every instruction set describes it."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

NO_REGISTER = -1


class EncodingError(ValueError):
    """No encoding holds these operands."""


class Flow(Enum):
    """Where control goes after an instruction."""

    NEXT = auto()
    BRANCH = auto()  # to a fixed address, or to the next instruction
    JUMP = auto()
    CALL = auto()
    INDIRECT_JUMP = auto()  # returns too
    INDIRECT_CALL = auto()
    TABLE = auto()
    SYSTEM_CALL = auto()
    TRAP = auto()


@dataclass(frozen=True, slots=True)
class Access:
    """A load or store of `size` bytes at base + offset + (index << shift)."""

    store: bool
    base: int
    offset: int
    size: int
    registers: tuple[int, ...]  # in address order
    index: int = NO_REGISTER
    shift: int = 0
    writeback: int = 0  # added to the base afterwards
    floating: bool = False  # `registers` then numbers 32-bit floating-point registers
    unprivileged: bool = False
    exclusive: bool = False

    @property
    def width(self) -> int:
        """The bytes that each register moves."""
        return self.size // len(self.registers)


@dataclass(frozen=True, slots=True, eq=False)
class Instruction:
    """A decoded instruction. It does not depend on its address: a branch's `imm` counts from the instruction itself."""

    name: str
    size: int
    code: bytes
    syntax: str  # with a {field} for each operand
    operands: dict[str, int]
    sets_flags: bool
    flow: Flow
    access: Access | None
    reads: int  # one bit for each register and each flag
    writes: int
    d: int  # destination
    n: int  # first source, or base
    m: int  # second source
    imm: int | None


def bits(mask: int) -> list[int]:
    """The positions of the bits that are set."""
    return [position for position in range(mask.bit_length()) if mask >> position & 1]
