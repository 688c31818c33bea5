"""A microcontroller, as far as hardening needs to know it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from casehard.model.ranges import Range, common, merged


class Mirror(NamedTuple):
    """`span` shows the same memory as the addresses from `of` onwards."""

    span: Range
    of: int

    @property
    def shown(self) -> Range:
        """The memory that this mirror is a second address of."""
        return Range(self.of, self.of + self.span.size)


class Sectors(NamedTuple):
    """Flash that is erased `size` bytes at a time."""

    span: Range
    size: int


@dataclass(frozen=True, kw_only=True)
class Part:
    name: str
    arch: str
    other_cores: tuple[str, ...] = ()  # their architectures
    core_start: tuple[Range, ...] = ()  # registers through which firmware starts those in its own image
    flash: tuple[Range, ...] = ()
    external_flash: bool = False  # the board decides how much of `flash` there is
    sectors: tuple[Sectors, ...] = ()
    settings: tuple[Range, ...] = ()  # configuration words and data memories that an image may load
    ram: tuple[Range, ...] = ()  # each bank once, without its mirrors
    mirrors: tuple[Mirror, ...] = ()
    striped: tuple[Mirror, ...] = ()  # mirrors that show the words in another order
    regions: int = 0  # of the MPU or PMP; 0 where there is none, or none is known
    interrupts: int | None = None  # the most in its family
    priority_levels: int | None = None  # of a Cortex-M's interrupts
    remap: tuple[Range, ...] = ()  # registers that can put RAM where the core fetches its vectors
    devices: tuple[Range, ...] = ()  # on a Cortex-M, the peripherals outside 0x40000000 to 0x5FFFFFFF
    closed: tuple[Range, ...] = ()  # peripherals that refuse unprivileged stores after a reset
    rom: tuple[Range, ...] = ()  # code in ROM that firmware may call
    rom_calls_back: bool = True  # whether that code calls functions of the firmware, as a USB stack does
    rom_ram: tuple[Range, ...] = ()  # RAM that this code uses
    boot_words: tuple[Range, ...] = ()  # flash that the boot ROM or the hardware reads at reset
    off_at_reset: tuple[Range, ...] = ()  # RAM that firmware must first switch on, or may assign elsewhere
    early_watchdog: bool = False  # it has a Kinetis K's, which must be unlocked within 256 bus cycles of a reset
    family_known: bool = True  # otherwise only the cores and the memories are, and a bank may be a mirror
    sources: tuple[str, ...] = ()

    @property
    def reserved_ram(self) -> list[Range]:
        """RAM that the firmware may use, but that cannot hold anything of ours."""
        return merged([*self.rom_ram, *self.off_at_reset])

    def aliases(self, spans: Iterable[Range]) -> list[Range]:
        """The addresses that show any byte of `spans`, with `spans` among them."""
        given = merged(spans)
        found = list(given)
        for mirror in self.mirrors:
            found += (piece.shifted(mirror.of - mirror.span.start) for piece in common(given, [mirror.span]))
        found += (mirror.shown for mirror in self.striped if common(given, [mirror.span]))
        memory = merged(found)
        for mirror in self.mirrors:
            found += (piece.shifted(mirror.span.start - mirror.of) for piece in common(memory, [mirror.shown]))
        found += (mirror.span for mirror in self.striped if common(memory, [mirror.shown]))
        return merged(found)
