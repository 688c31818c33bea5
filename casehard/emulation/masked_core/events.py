"""What keeps an instruction from retiring."""

from __future__ import annotations

from enum import IntEnum


class Cause(IntEnum):
    """The exception codes of mcause."""

    MISALIGNED_JUMP = 0
    FETCH_ACCESS_FAULT = 1
    ILLEGAL_INSTRUCTION = 2
    BREAKPOINT = 3
    MISALIGNED_LOAD = 4
    LOAD_ACCESS_FAULT = 5
    MISALIGNED_STORE = 6
    STORE_ACCESS_FAULT = 7
    USER_ECALL = 8
    MACHINE_ECALL = 11

    @property
    def text(self) -> str:
        return self.name.lower().replace("_", " ")


class TrapError(Exception):
    """An exception that the firmware's handler gets. `value` goes to mtval."""

    def __init__(self, cause: Cause, value: int = 0) -> None:
        self.cause, self.value = cause, value


class ViolationError(Exception):
    """The core halts. The message holds no mask, key or unmasked word."""


class StalledError(Exception):
    """The firmware waits for something that never comes."""
