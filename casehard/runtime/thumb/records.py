"""The records that the Cortex-M routines keep, as offsets in bytes."""

from __future__ import annotations

from enum import IntEnum

from casehard.model.memory import MemoryMap
from casehard.runtime.tasks import REACH, TableLayout

LABEL_BASE = 0xDE00_DE00  # two `udf`, whose shared number makes the label


class Scb(IntEnum):
    """The core's registers in the system control block (DDI 0403, B3.2.2 and B3.5.4)."""

    BASE = 0xE000_ED00
    VTOR = 0x08
    AIRCR = 0x0C
    CCR = 0x14
    CFSR = 0x28
    HFSR = 0x2C
    BFAR = 0x38
    ID_MMFR0 = 0x50
    CPACR = 0x88
    MPU_TYPE = 0x90
    MPU_CTRL = 0x94
    MPU_RNR = 0x98
    MPU_RASR = 0xA0  # MPU_RLAR on ARMv8-M
    MPU_MAIR0 = 0xC0


class Watchdog(IntEnum):
    """The registers of a Kinetis K's watchdog."""

    BASE = 0x4005_2000
    WINL = 0x0A  # of the window, which is off after a reset
    UNLOCK = 0x0E


WATCHDOG_WAIT = 128  # rounds of a loop that takes at least three cycles


class Frame(IntEnum):
    """What the core pushes when it takes an exception: r0 to r3, ip, lr, pc and xPSR."""

    R0 = 0
    IP = 16
    LR = 20
    PC = 24
    XPSR = 28
    SIZE = 32
    FLOATING_POINT_SIZE = 72  # what an extended frame adds


class Copy(IntEnum):
    """The protected copy of a frame, behind the address of that frame."""

    ADDRESS = 0
    FRAME = 4
    SIZE = FRAME + Frame.SIZE


class Header(IntEnum):
    """The start of the records. The first word of a record is its exception, so THREAD_MODE serves as the outermost."""

    FREE = 0  # the first free byte
    CURRENT = 4  # the record of the running handler
    THREAD_MODE = 8  # always zero
    SIZE = 12


class Record(IntEnum):
    """What `enter` keeps of one exception. A Copy follows for each frame that it protects, its own first."""

    STACK_LIMIT = -4  # only with tasks: that of the interrupted stack
    EXCEPTION = 0
    PREVIOUS = 4
    END = 8
    R4 = 12
    R8 = 28
    EXC_RETURN = 44
    COPIES = 48
    SP = COPIES + Copy.ADDRESS  # this and the rest lie in the first copy
    R0 = COPIES + Copy.FRAME
    IP = R0 + Frame.IP
    LR = R0 + Frame.LR
    PC = R0 + Frame.PC
    XPSR = R0 + Frame.XPSR
    SIZE = COPIES + Copy.SIZE  # with that copy alone


class Table(IntEnum):
    """The header of the table of tasks. The stash holds what the kernel has loaded, while `leave` switches."""

    CURRENT = 4  # the row of the running task
    STACK_LIMIT = 8  # of the running code
    STARTS = 12  # how many tasks have started
    STASH = STASHED_EXC_RETURN = 16
    STASHED_SP = 20
    STASHED_R4 = 24
    STASHED_R8 = 40
    IS_STALE = 56  # not zero from a reset until the first switch
    ROWS = 64


class Row(IntEnum):
    """One task: the Record of its last suspension, and then these. The last word is the next row's STACK_LIMIT."""

    TOP = Record.SIZE  # zero if the row is free
    STACK_LIMIT = TOP + 4
    FLOOR = TOP + 8
    HINT = TOP + 12  # four times the row's number
    SERIAL = TOP + 16  # Table.STARTS, as this task started
    SIZE = TOP + 24


LAYOUT = TableLayout(4, Table.ROWS, Row.SIZE, Table.STACK_LIMIT)


def first_words(memory: MemoryMap) -> dict[int, int]:
    """Returns what the boot stub must write to the records and to the table of tasks."""
    if not memory.records:
        return {}
    free, current, thread_mode = (memory.records.start + at for at in (Header.FREE, Header.CURRENT, Header.THREAD_MODE))
    words = {free: memory.records.start + Header.SIZE, current: thread_mode, thread_mode: 0}
    if plan := memory.tasks:
        table, row, main = plan.table.start, plan.table.start + Table.ROWS, plan.main_stack.shifted(REACH)
        words |= {table + Table.CURRENT: row, table + Table.STACK_LIMIT: main.start}
        words |= {row + Row.TOP: main.end, row + Row.STACK_LIMIT: main.start, row + Row.FLOOR: main.start}
    return words
