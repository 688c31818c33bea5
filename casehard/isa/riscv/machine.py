"""Machine mode, after "The RISC-V Instruction Set Manual, Volume II": its CSRs, and the PMP."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from casehard.isa.instruction import Instruction
from casehard.isa.riscv.registers import ZERO
from casehard.model.ranges import ADDRESS_SPACE, Range, align_down, merged, without

SATP, MSTATUS, MEDELEG, MIDELEG, MTVEC, MSCRATCH, MEPC = 0x180, 0x300, 0x302, 0x303, 0x305, 0x340, 0x341
MPP, MPRV = 3 << 11, 1 << 17
FREE_STATUS_BITS = 0x1_E7AA  # the interrupt enables and the state of the extensions
PMP_REGISTERS = range(0x3A0, 0x3F0)
ONLY_CLEARED = (SATP, MEDELEG, MIDELEG)  # other values would translate stores, or take traps past the dispatcher
# Writing these cannot move a store, a trap or a return.
_HARMLESS = (
    range(0x001, 0x004),  # floating-point flags and rounding
    (0x104, 0x106, 0x140, 0x144, 0x304, 0x306, 0x314),  # interrupt enables, counter enables, sscratch
    range(0x320, 0x340),  # what the counters count
    range(MEPC, 0x345),  # mepc, which the dispatcher compares; mcause, mtval and mip
    range(0xB00, 0xBA0),  # the counters
    range(0xC00, 0x1000),  # read-only, so a write only traps
)

TRAP = b"\xff\xff"  # starts no instruction on any core, and no handler may step over it

READ, WRITE, EXECUTE, TOP_OF_RANGE, LOCKED = 1, 2, 4, 8, 0x80
MOST_PMP_ENTRIES = 16
LAST_PMP_ADDRESS = ADDRESS_SPACE - 0x1000  # 4 GB itself needs a bit that cores with 32-bit addresses lack
_BANK = 256 << 20


class PmpEntry(NamedTuple):
    """A PMP entry in top-of-range mode."""

    end: int  # it starts where the one before ends
    config: int


def written_csr(instruction: Instruction) -> int | None:
    """The CSR that an instruction writes, if any. Setting or clearing no bit only reads."""
    name = instruction.name
    if not name.startswith("csrr"):
        return None
    is_empty = instruction.imm == 0 if name.endswith("i") else instruction.n == ZERO
    return None if is_empty and name[4] != "w" else instruction.operands["c"]


def is_harmless(csr: int) -> bool:
    """Whether firmware may write this CSR as it likes."""
    return any(csr in group for group in _HARMLESS)


def usual_devices(memories: Iterable[Range]) -> list[Range]:
    """The addresses that are taken for peripherals: all but the 256 MB around each memory.

    RISC-V fixes no place for peripherals, and aliases of a memory usually lie near it.
    """
    banks = (Range(align_down(span.start, _BANK), align_down(span.end - 1, _BANK) + _BANK) for span in memories)
    return without([Range(0, LAST_PMP_ADDRESS)], banks)


def granting(entries: Sequence[PmpEntry], permission: int) -> list[Range]:
    """Where user-mode accesses have the permission. A range that runs backwards matches nothing."""
    granted, decided, start = list[Range](), list[Range](), 0
    for end, config in entries:
        if config & permission:
            granted += without([Range(start, end)], decided)
        decided.append(Range(start, end))
        start = end
    return merged(granted)


def guard_budget(guard_size: int) -> int:
    """How far sp may be below the last stack address known to be good, at a call."""
    return guard_size // 2
