"""What one run did that can be seen from outside the core, and how it ended."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple


class Kind(Enum):
    READ = auto()  # of a device
    WRITE = auto()  # to a device, or to flash
    HOST_CALL = auto()  # by semihosting
    OUTSIDE_CALL = auto()  # to a ROM or to other external code
    WAKE_FROM_SLEEP = auto()
    WAKE_FROM_LOOP = auto()  # the firmware went round a loop that changed nothing
    WAKE_FROM_COUNTING = auto()  # a variable, at `place`, reached `value`
    RESET = auto()


WAKES = (Kind.WAKE_FROM_SLEEP, Kind.WAKE_FROM_LOOP, Kind.WAKE_FROM_COUNTING)


class Event(NamedTuple):
    """Something that a run did, and that the hardened image must do too."""

    kind: Kind
    place: int = 0  # an address, or the number of a host call
    value: int | bytes = 0
    size: int = 0

    def __str__(self) -> str:
        if isinstance(self.value, bytes):
            return f"makes the semihosting call {self.place:#x} with {self.value[:60]!r}"
        return {
            Kind.READ: f"reads {self.place:#010x}",
            Kind.WRITE: f"writes {self.value:#0{2 + 2 * self.size}x} to {self.place:#010x}",
            Kind.OUTSIDE_CALL: f"calls {self.place:#010x}",
            Kind.RESET: "asks for a reset",
        }.get(self.kind, "waits for an interrupt")


class Outcome(Enum):
    FINISHED = auto()  # it exited, or asked for a reset
    WAITING = auto()  # for an interrupt that cannot come
    RUNNING = auto()  # the test's time was up
    CRASHED = auto()  # or came to something that is not modelled
    VIOLATION = auto()
    HUNG = auto()  # the event that the original made next is long overdue
    DEPARTED = auto()  # it made another event than the original


class Ending(NamedTuple):
    outcome: Outcome
    address: int
    text: str  # goes on from "it"
    violation: str | None = None  # its cause


@dataclass
class Trace:
    """The events of one run. `effort` is its cost, in rough microseconds that are the same on every machine."""

    events: list[Event] = field(default_factory=list)
    times: list[int] = field(default_factory=list)  # for each event, an upper bound on the instructions before it
    instructions: int = 0  # the same bound, for the whole run
    interrupts: int = 0
    effort: float = 0
    ending: Ending = field(default_factory=lambda: Ending(Outcome.RUNNING, 0, "has not started"))
