"""What hardening has cost an image."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class FunctionGrowth:
    """A function's size in bytes, with its literals, before and after. The address is the original's."""

    address: int
    name: str
    before: int
    after: int


@dataclass(frozen=True)
class Cost:
    """The RAM, flash and time at boot that hardening takes, for the report."""

    ram: int = 0  # the bytes of guard, shadow stack and records
    added_routines: int = 0  # bytes of flash
    grown_most: tuple[FunctionGrowth, ...] = ()
    ram_in_use: int = 0  # `ram`, the variables and the stack, but no heap
    boot_instructions: int | None = None  # the most that run before the firmware's first; None with no boot stub


@dataclass(frozen=True)
class Usage:
    """Bytes that the output uses, and that the part has. A size is None where neither a part nor a memory is given."""

    flash_used: int
    flash_size: int | None
    ram_used: int
    ram_size: int | None
