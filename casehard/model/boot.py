"""How far the boot test got, and what it found."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class BootDifference:
    """The first thing that the hardened image did otherwise."""

    seed: int
    address: int  # in the original, where the image's address map tells
    text: str
    violation: str | None = None  # its cause, if that is what the image did


@dataclass(frozen=True)
class BootSummary:
    """How far the boot test got.

    The counts are of the original, over all seeds, and `ending` is of the run that got furthest.
    """

    seeds: int
    functions: int
    interrupts: int
    tasks: int
    accesses: int  # of devices, and semihosting calls, that were compared
    ending: str
    ended_early: bool  # the original crashed in every run, or that run could not be compared to its end
    difference: BootDifference | None = None
