"""What an A64 instruction does to the general registers, to memory and to control."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

from casehard.isa.instruction import Flow

LINK, SP, ZERO = 30, 31, 32  # an encoding's 31 means one of the last two
NONE = -1


def bit(register: int) -> int:
    """A register's bit in a mask. The zero register and NONE have none."""
    return 1 << register if 0 <= register <= SP else 0


def field(word: int, low: int, width: int) -> int:
    """The `width` bits of an instruction from bit `low` up."""
    return word >> low & (1 << width) - 1


def signed(word: int, low: int, width: int) -> int:
    """The same field, with its sign extended."""
    return (field(word, low, width) ^ 1 << width - 1) - (1 << width - 1)


def or_zero(word: int, low: int) -> int:
    """The register in a field where 31 is the zero register."""
    number = word >> low & 31
    return ZERO if number == 31 else number


class Form(Enum):
    """Which offsets an access can take."""

    SINGLE = auto()
    PAIR = auto()
    NEAR = auto()  # nine bits, and no more
    STRUCTURES = auto()  # none, but it can write back
    BARE = auto()
    EXCLUSIVE = auto()  # none; it may fail without a fault, and tolerates no store before its partner


@dataclass(frozen=True, slots=True)
class Access:
    """The address of a load or store: base + offset, or base + (extended index << shift)."""

    form: Form
    base: int
    size: int  # of one register, in bytes
    offset: int = 0
    step: int | None = None  # what is written back to the base
    step_register: int = NONE
    index: int = NONE
    extension: int = 3  # of the index: the field `option`, where 3 and 7 take all 64 bits
    shift: int = 0

    @property
    def writes_back(self) -> bool:
        return self.step is not None or self.step_register != NONE


class Value(Enum):
    """How the result of a 64-bit operation comes about, where that tells something of an address."""

    OTHER = auto()
    SMALL = auto()  # of fewer than `amount` bits, with either sign
    OFFSET = auto()  # first + amount
    SUM = auto()  # first + (second << amount); a `second` of NONE is some 32-bit number
    DIFFERENCE = auto()
    EITHER = auto()  # first or second
    TOP = auto()  # `amount` in the top sixteen bits, and zeros
    NEW_TOP = auto()  # those bits replaced
    NEW_LOW = auto()  # only lower bits replaced


@dataclass(frozen=True, slots=True)
class Operation:
    """A decoded instruction. Registers come as masks.

    Confinement changes a pointer's bits from 48 up, so it matters who looks at those. Of the registers in `reads`, the
    instruction depends on those bits of the `whole` ones, and passes them on to its result from the `carried` ones.
    """

    word: int
    flow: Flow = Flow.NEXT
    reads: int = 0
    writes: int = 0  # but for a base that is written back
    whole: int = 0
    carried: int = 0
    access: Access | None = None
    distance: int | None = None  # to the target of a branch, an `adr` or a literal load
    literal: int = 0  # the size of that load
    value: Value = Value.OTHER
    result: int = NONE
    first: int = NONE  # also the register that an indirect branch goes to
    second: int = NONE
    amount: int = 0
    unfit: str = ""  # what it is, if it is no ordinary instruction; its other effects are then unknown

    @property
    def changes(self) -> int:
        """Every register that it writes, with a base that is written back."""
        return self.writes | (bit(self.access.base) if self.access and self.access.writes_back else 0)

    @property
    def is_adr(self) -> bool:
        return self.word & 0x9F00_0000 == 0x1000_0000

    @property
    def is_return(self) -> bool:
        return self.flow is Flow.INDIRECT_JUMP and (self.word >> 21 & 15 == 2 or self.first == LINK)


UNKNOWN, SYSTEM, TAGGING = "an unknown instruction", "a system instruction", "a memory-tag instruction"
