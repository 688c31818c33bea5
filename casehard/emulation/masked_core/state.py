"""All that a running machine remembers, apart from its registers and its memory."""

from __future__ import annotations

from copy import copy
from dataclasses import dataclass, field
from typing import NamedTuple

WORD = 0xFFFF_FFFF
USER, MACHINE = 0, 3
INSTRUCTIONS_PER_TICK = 100  # as under QEMU's -icount shift=0, where an instruction takes a nanosecond


class TakenTrap(NamedTuple):
    text: str
    address: int
    retired: int
    is_interrupt: bool


class OpenFile(NamedTuple):
    content: bytes | None  # None for the console
    position: int = 0


@dataclass
class State:
    pc: int
    mask: int
    privilege: int = MACHINE
    retired: int = 0
    slept: int = 0  # the nanoseconds that `wfi` skipped
    csrs: dict[int, int] = field(default_factory=dict)
    counter_offsets: dict[int, int] = field(default_factory=dict)
    reservation: tuple[int, int] | None = None  # the address of the last `lr.w`, and what it read
    last_trap: TakenTrap | None = None
    msip: int = 0
    mtimecmp: int = 0
    mtime_offset: int = 0
    device_bytes: dict[int, int] = field(default_factory=dict)
    files: dict[int, OpenFile] = field(default_factory=dict)
    errno: int = 0
    exit_status: int | None = None

    @property
    def nanoseconds(self) -> int:
        return self.retired + self.slept

    @property
    def mtime(self) -> int:
        return (self.nanoseconds // INSTRUCTIONS_PER_TICK + self.mtime_offset) % (1 << 64)

    @property
    def until_timer(self) -> int:
        """The nanoseconds until mtime reaches mtimecmp, or 0 if it has."""
        return max(0, (self.mtimecmp - self.mtime) * INSTRUCTIONS_PER_TICK - self.nanoseconds % INSTRUCTIONS_PER_TICK)

    def become(self, other: State) -> None:
        """Takes over a copy of another state, in place, since the parts of the core all refer to this object."""
        vars(self).update({name: copy(value) for name, value in vars(other).items()})
