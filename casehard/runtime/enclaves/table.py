"""The monitor's table, which has the layout of `struct table` in monitor.h, and the hints that go with it."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from typing import Literal, NamedTuple

from pydantic import TypeAdapter, ValidationError

from casehard.image.image import Image
from casehard.isa.riscv.machine import LOCKED
from casehard.model.enclaves import MOST_ENCLAVES
from casehard.model.errors import InputError
from casehard.model.ranges import Range

FOUR_BYTES, POWER_OF_TWO = 0x10, 0x18  # the modes NA4 and NAPOT of a PMP entry
VERSION: Literal[1] = 1
PMP_ENTRIES, MOST_WINDOWS = 16, 12
_HEAD, _PLAN = struct.Struct("<6I"), struct.Struct(f"<10I{PMP_ENTRIES}B{PMP_ENTRIES}I{3 * MOST_WINDOWS}I")


class Window(NamedTuple):
    """Memory to which a party's pointers may lead the monitor."""

    span: Range
    is_writable: bool


class Entry(NamedTuple):
    """A PMP entry, as its registers hold it."""

    config: int
    address: int


@dataclass(frozen=True)
class Plan:
    entry: int
    flash: Range
    ram: Range
    starts_at_boot: bool
    trusts: int  # masks of the parties' numbers
    accepts: int
    pmp: tuple[Entry, ...]
    windows: tuple[Window, ...]

    def to_bytes(self) -> bytes:
        pmp = [*self.pmp, *[Entry(0, 0)] * (PMP_ENTRIES - len(self.pmp))]
        windows = [number for span, is_writable in self.windows for number in (span.start, span.end, is_writable)]
        return _PLAN.pack(
            *(self.entry, self.flash.start, self.flash.end, self.ram.start, self.ram.end),
            *(self.starts_at_boot, self.trusts, self.accepts, len(self.windows), len(self.pmp)),
            *(entry.config for entry in pmp),
            *(entry.address for entry in pmp),
            *windows,
            *[0] * (3 * MOST_WINDOWS - len(windows)),
        )


@dataclass(frozen=True)
class Table:
    mtime: int
    mtimecmp: int
    slice: int
    kernel_csrs: int
    semihosting: bool
    plans: tuple[Plan, ...]

    def to_bytes(self) -> bytes:
        head = _HEAD.pack(len(self.plans), self.mtime, self.mtimecmp, self.slice, self.kernel_csrs, self.semihosting)
        return head + b"".join(plan.to_bytes() for plan in self.plans)


def table_size(parties: int) -> int:
    return _HEAD.size + _PLAN.size * parties


def _plan(numbers: tuple[int, ...]) -> Plan:
    entry, flash_start, flash_end, ram_start, ram_end, starts, trusts, accepts, window_count, pmp_count = numbers[:10]
    configs, addresses, rest = numbers[10:26], numbers[26:42], numbers[42:]
    windows = [Window(Range(*rest[at : at + 2]), bool(rest[at + 2])) for at in range(0, len(rest), 3)]
    pmp = tuple(map(Entry, configs, addresses))[:pmp_count]
    spans = Range(flash_start, flash_end), Range(ram_start, ram_end)
    return Plan(entry, *spans, bool(starts), trusts, accepts, pmp, tuple(windows[:window_count]))


def read_table(image: Image, address: int) -> Table | None:
    """Reads the monitor's table. None unless writing it again gives the same bytes, so that nothing hides in it."""
    count = image.number(address) or 0
    if not 1 < count <= MOST_ENCLAVES + 1 or len(data := image.read(address, table_size(count))) < table_size(count):
        return None
    _, mtime, mtimecmp, ticks, kernel_csrs, semihosting = _HEAD.unpack_from(data)
    plans = tuple(map(_plan, _PLAN.iter_unpack(data[_HEAD.size :])))
    table = Table(mtime, mtimecmp, ticks, kernel_csrs, bool(semihosting), plans)
    return table if table.to_bytes() == data else None


@dataclass(frozen=True)
class PartyHints:
    name: str
    isa: str | None
    manifest: str | None  # of an enclave that is hardened


@dataclass(frozen=True)
class Hints:
    """What the verifier is told about the parties, in a section that is not loaded."""

    version: Literal[1]
    parties: tuple[PartyHints, ...]

    def to_bytes(self) -> bytes:
        return _ADAPTER.dump_json(self)

    @staticmethod
    def from_bytes(data: bytes) -> Hints:
        try:
            return _ADAPTER.validate_json(data, strict=True)
        except ValidationError as error:
            raise InputError(f"the list of enclaves is damaged, or of another version than {VERSION}") from error


_ADAPTER = TypeAdapter(Hints)


def aligned_entry(span: Range, config: int) -> Entry:
    """The one PMP entry for a range whose size is a power of two, and which starts at a multiple of it."""
    if span.size == 4:
        return Entry(config | FOUR_BYTES, span.start >> 2)
    return Entry(config | POWER_OF_TWO, (span.start | span.size // 2 - 1) >> 2)


def key_entry(key: Range) -> Entry:
    return aligned_entry(key, LOCKED)
