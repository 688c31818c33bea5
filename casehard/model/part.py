"""A microcontroller, as far as hardening needs to know it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from casehard.model.ranges import Range


class Mirror(NamedTuple):
    """`span` shows the same memory as the addresses from `of` onwards."""

    span: Range
    of: int


@dataclass(frozen=True, kw_only=True)
class Part:
    name: str
    arch: str
    flash: tuple[Range, ...] = ()
    ram: tuple[Range, ...] = ()  # each bank once, without its mirrors
    mirrors: tuple[Mirror, ...] = ()
    regions: int = 0  # of the MPU or PMP; 0 where there is none, or none is known
    interrupts: int | None = None
    devices: tuple[Range, ...] = ()  # on a Cortex-M, the peripherals outside 0x40000000 to 0x5FFFFFFF
    rom: tuple[Range, ...] = ()  # code in ROM that firmware may call
