"""The machine that Unicorn emulates and that translated code runs on: its memory, registers and routines.

The firmware's RAM is at its own address. All else here is out of the firmware's reach, because
translated code looks each address up in the table of rights before it loads or stores, and jumps
only to what the dispatcher finds.
"""

from __future__ import annotations

from functools import cache

from casehard.isa.riscv import ecr
from casehard.isa.riscv.arithmetic import split
from casehard.isa.riscv.forms import forms_of
from casehard.isa.riscv.registers import ZERO

# The routines lie where `jalr` reaches them from the zero register. An empty entry of the table leads to MISS.
MISS, LEAVE, STOP, DISPATCH, ENTER = 0, 0x10, 0x100, 0x200, 0x300
CODE, CODE_SIZE = 0x100_0000, 16 << 20
TABLE, TABLE_PC_BITS = 0x400_0000, 21
TABLE_SIZE = 8 << TABLE_PC_BITS  # for each halfword: pc, mask, length and the translation's address
RIGHTS = 0x1000_0000

# The words that Python shares with translated code lie just below RIGHTS. The firmware's registers come first.
SHARED_SIZE = 2048
PC, MASK, STEPS, RESUME, LEFT_FROM = range(64, 69)

# The firmware's registers of these numbers, and the mask registers, live in the shared words.
A, B, C, D, BUDGET, BASE = 3, 4, 28, 29, 30, 31
RESIDENT = frozenset(range(32)) - {A, B, C, D, BUDGET, BASE}


def table_offset(pc: int) -> int:
    """Where the dispatcher's table has the entry for this pc."""
    return pc % (1 << TABLE_PC_BITS) * 8


@cache
def _opcodes() -> dict[str, int]:
    return {form.name: form.value for form in forms_of(ecr.CORE)}


class Code(list[int]):
    """Words of RV32IM. The general encoder goes through text, which would take most of a run's time."""

    def registers(self, name: str, d: int, n: int, m: int) -> None:
        self.append(_opcodes()[name] | d << 7 | n << 15 | m << 20)

    def immediate(self, name: str, d: int, n: int, imm: int) -> None:
        self.append(_opcodes()[name] | d << 7 | n << 15 | (imm & 0xFFF) << 20)

    def store(self, name: str, m: int, n: int, imm: int) -> None:
        self.append(_opcodes()[name] | (imm & 31) << 7 | n << 15 | m << 20 | (imm >> 5 & 127) << 25)

    def skip(self, name: str, n: int, m: int, words: int) -> None:
        """Branches over the next `words` instructions, of which there are few."""
        distance = 4 + 4 * words
        self.append(_opcodes()[name] | (distance & 30) << 7 | n << 15 | m << 20 | distance >> 5 << 25)

    def constant(self, d: int, value: int) -> None:
        high, low = split(value)
        self.append(_opcodes()["lui"] | d << 7 | high & 0xFFFF_F000)
        if low:
            self.immediate("addi", d, d, low)

    def get(self, d: int, shared: int) -> None:
        """Loads register `d` from a shared word."""
        self.immediate("lw", d, BASE, 4 * shared - SHARED_SIZE)

    def put(self, m: int, shared: int) -> None:
        """Stores register `m` to a shared word."""
        self.store("sw", m, BASE, 4 * shared - SHARED_SIZE)

    def go(self, routine: int, link: int = ZERO) -> None:
        self.immediate("jalr", link, ZERO, routine)


def routines() -> dict[int, Code]:
    """The code that enters, leaves and dispatches between translations, by its address."""
    miss, leave, dispatch, enter = Code(), Code(), Code(), Code()

    # There is no translation of pc A with mask B, or it is longer than the budget.
    miss.put(A, PC)
    miss.put(B, MASK)
    miss.constant(C, 0)
    miss.go(LEAVE)

    # C is the address that a translation left from.
    leave.put(C, LEFT_FROM)
    leave.put(BUDGET, STEPS)
    enter.constant(BASE, RIGHTS)
    for register in sorted(RESIDENT - {ZERO}):
        leave.put(register, register)
        enter.get(register, register)
    leave.go(STOP)
    enter.get(BUDGET, STEPS)
    enter.get(D, RESUME)
    enter.immediate("jalr", ZERO, D, 0)

    # Goes on at pc A with mask B.
    dispatch.immediate("slli", C, A, 32 - TABLE_PC_BITS)
    dispatch.immediate("srli", C, C, 32 - TABLE_PC_BITS - 3)
    dispatch.constant(D, TABLE)
    dispatch.registers("add", C, C, D)
    for offset, passes, register in ((0, "beq", A), (4, "beq", B), (8, "bgeu", BUDGET)):
        dispatch.immediate("lw", D, C, offset)
        dispatch.skip(passes, register, D, 1)
        dispatch.go(MISS)
    dispatch.immediate("lw", D, C, 12)
    dispatch.immediate("jalr", ZERO, D, 0)
    return {MISS: miss, LEAVE: leave, DISPATCH: dispatch, ENTER: enter}
