"""The records that the RISC-V routines keep. Offsets count registers, of 4 or 8 bytes."""

from __future__ import annotations

from casehard.isa.riscv import registers
from casehard.runtime.contract import RISC_V_CAUSES
from casehard.runtime.listing import Words
from casehard.runtime.tasks import TableLayout

NO_PMP = RISC_V_CAUSES.index("pmp") + 1
SAVED_REGISTERS = {name: number for name, number in registers.NUMBERS.items() if name not in ("zero", "sp")}


class Header(Words):
    """The start of the records."""

    FREE = 0  # the first free byte
    MTVEC = 1  # what the firmware takes for these two
    MSCRATCH = 2
    SIZE = 4


class Record(Words):
    """What `enter` keeps of one trap: mepc, each register at its number, mcause and mstatus."""

    PC, RA, SP, GP, TP, T0, T1, T2, S0, S1, A0, A1, A2, A3, A4, A5 = range(16)
    CAUSE = 32
    STATUS = 33
    SIZE = 34
    STACK_LIMIT = SIZE  # only with tasks: that of the interrupted stack, once a handler has left that stack
    SIZE_WITH_TASKS = SIZE + 1


class Table(Words):
    """The header of the table of tasks."""

    CURRENT = 1  # the row of the running task
    STACK_LIMIT = 2  # of the running code
    STARTS = 3  # how many tasks have started
    MIE = 4  # these two, while the kernel's sp is unchecked
    DROPPED_SP = 6
    MTVEC = 5  # our own
    TRAP_TOP = 7  # where handlers start on the main stack
    INCOMING = 8  # a Record of what the kernel has loaded
    ROWS = INCOMING + Record.SIZE_WITH_TASKS + 1


class Row(Words):
    """One task: the Record of its last suspension, and then these."""

    TOP = Record.SIZE_WITH_TASKS  # zero if the row is free
    STACK_LIMIT = TOP + 1
    FLOOR = TOP + 2
    HINT = TOP + 3  # four times the row's number
    WITNESS = TOP + 4  # the word that lay below its sp
    SERIAL = TOP + 5  # Table.STARTS, as this task started
    SIZE = TOP + 6


def record_words(has_tasks: bool) -> int:
    return Record.SIZE_WITH_TASKS if has_tasks else Record.SIZE


def layout(xlen: int) -> TableLayout:
    word = xlen // 8
    return TableLayout(word, word * Table.ROWS, word * Row.SIZE, word * Table.STACK_LIMIT)
