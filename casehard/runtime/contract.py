"""What the routines of every core share with the passes and the verifier: causes, actions, and the rows of tables.

Firmware and stored images hold these numbers, so none may change. Each field of a row is a word of four bytes.
"""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

from casehard.isa.layout import Address

THUMB_CAUSES = ("store", "call", "jump", "stack", "context", "longjmp", "mpu", "trap", "tasks")  # numbered from 1
RISC_V_CAUSES = tuple(cause.replace("mpu", "pmp") for cause in THUMB_CAUSES)
MOST_WINDOWS = 256
# The low half of a setjmp cookie names a function. If that has several calls of `setjmp`, each has one of these bits.
COOKIE_FUNCTION = 0xFFFF
COOKIE_CALL_BITS = tuple(1 << bit for bit in range(16, 31))


class Action(IntEnum):
    HALT, RESET, SEMIHOST, HOOK = range(4)


class LookupRow(NamedTuple):
    """A function without a label, in lookup_table, which is sorted."""

    old: int
    new: Address


class SetjmpRow(NamedTuple):
    """A call of `setjmp`, in resume_table, which ends with a zero."""

    site: Address
    cookie_offset: int  # from sp
    cookie: int  # with this call's bit, if it has one


class TrapRow(NamedTuple):
    """A RISC-V handler, in trap_table, which ends with a zero."""

    handler: Address
    vector: int  # what the firmware's mtvec comes to


class LastViolation(NamedTuple):
    """What the violation routine leaves behind the records, where it survives a reset."""

    cause: int
    place: int
    magic: int
