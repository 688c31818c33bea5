"""A kernel and its enclaves, as a policy describes them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from casehard.model.errors import Key, PolicyKeyError
from casehard.model.ranges import ADDRESS_SPACE, Range
from casehard.model.spelling import hint

KERNEL = "kernel"
AT_BOOT, BY_KERNEL = STARTS = ("boot", KERNEL)
MOST_ENCLAVES = 15
KEY_SIZE, DIGEST_SIZE, TIMER_SIZE = 32, 32, 8
SECTION = ".casehard.enclaves"
NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,31}")

Claim = tuple[Range, Key]


def key_of(*parts: str | int) -> Key:
    """The path of a key under the policy's `[enclaves]`, for errors."""
    return "enclaves", *parts


@dataclass(frozen=True, kw_only=True)
class Party:
    """The kernel or an enclave."""

    name: str
    ram: Range
    image: str = ""
    devices: tuple[Range, ...] = ()
    start: str = AT_BOOT
    trusts: tuple[str, ...] = ()
    accepts: tuple[str, ...] | None = None  # None for all
    harden: bool = False
    stack: int | None = None

    def key(self, *parts: str | int) -> Key:
        """The path of one of this party's keys in the policy."""
        return key_of(KERNEL, *parts) if self.name == KERNEL else key_of("tasks", self.name, *parts)


@dataclass(frozen=True, kw_only=True)
class Buffer:
    """RAM that two parties share."""

    name: str
    ram: Range
    between: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class System:
    """The policy's `[enclaves]`, checked. A party's number is its place in `parties`, where the kernel comes first."""

    monitor_flash: Range
    monitor_ram: Range
    parties: tuple[Party, ...]
    buffers: tuple[Buffer, ...] = ()
    mtime: int = 0x0200_BFF8
    mtimecmp: int = 0x0200_4000
    slice: int = 10_000
    pmp_entries: int = 16
    grain: int = 4
    key_address: int | None = None
    semihosting: bool = False

    def __post_init__(self) -> None:
        self._check_names()
        if self.grain < 4 or self.grain.bit_count() != 1:
            raise PolicyKeyError(key_of("grain"), "it must be a power of two, from 4 up")
        for span, key in self.claims():
            unit = {"mtime": TIMER_SIZE, "mtimecmp": TIMER_SIZE, "key-address": self.key_size}.get(
                str(key[1]), self.grain
            )
            if span.end >= ADDRESS_SPACE:
                raise PolicyKeyError(key, f"{span} does not end below 4 GB")
            if (span.start | span.end) % unit:
                raise PolicyKeyError(key, f"{span} must start and end at multiples of {unit} bytes")
        for party in self.parties:
            if party.stack is not None and not party.harden:
                raise PolicyKeyError(party.key("stack"), "it has no effect without harden = true")
        self.require_apart([])

    @property
    def names(self) -> list[str]:
        return [party.name for party in self.parties]

    @property
    def key_size(self) -> int:
        """The size of the range around the device's key, which the first stage closes."""
        return max(KEY_SIZE, self.grain)

    def buffers_of(self, party: Party) -> list[Range]:
        return [buffer.ram for buffer in self.buffers if party.name in buffer.between]

    def mask_of(self, names: tuple[str, ...] | None) -> int:
        """A bit for each of the named parties, by its number. None stands for all."""
        return sum(1 << number for number, name in enumerate(self.names) if names is None or name in names)

    def claims(self) -> Iterator[Claim]:
        """Each address range that the policy gives to someone, with the key that gives it."""
        yield Range(self.mtime, self.mtime + TIMER_SIZE), key_of("mtime")
        yield Range(self.mtimecmp, self.mtimecmp + TIMER_SIZE), key_of("mtimecmp")
        yield self.monitor_flash, key_of("monitor-flash")
        yield self.monitor_ram, key_of("monitor-ram")
        if self.key_address is not None:
            yield Range(self.key_address, self.key_address + self.key_size), key_of("key-address")
        for party in self.parties:
            yield party.ram, party.key("ram")
            yield from ((span, party.key("devices", number)) for number, span in enumerate(party.devices))
        yield from ((buffer.ram, key_of("buffers", buffer.name, "ram")) for buffer in self.buffers)

    def require_apart(self, images: list[Claim]) -> None:
        """Raises PolicyKeyError if any two ranges overlap.

        Of two that overlap, the error names the one that is listed later.
        """
        claims = sorted(enumerate([*self.claims(), *images]), key=lambda numbered: numbered[1][0])
        for one, other in pairwise(claims):
            (_, (old, old_key)), (_, (new, new_key)) = sorted((one, other))
            if old.overlaps(new):
                raise PolicyKeyError(new_key, f"{new} overlaps {'.'.join(map(str, old_key[:4]))}, {old}")

    def _check_names(self) -> None:
        enclaves = self.names[1:]
        if not 0 < len(enclaves) <= MOST_ENCLAVES:
            raise PolicyKeyError(key_of("tasks"), f"there are {len(enclaves)}; list from 1 to {MOST_ENCLAVES}")
        for name in enclaves:
            if name == KERNEL or not NAME.fullmatch(name):
                problem = f"a name has up to 32 letters, digits, - and _, starts with a letter, and is not {KERNEL}"
                raise PolicyKeyError(key_of("tasks", name), problem)
        uses = [(party.key("trusts"), party.trusts, enclaves) for party in self.parties]
        uses += [(party.key("accepts"), party.accepts or (), self.names) for party in self.parties]
        uses += [(key_of("buffers", buffer.name, "between"), buffer.between, self.names) for buffer in self.buffers]
        for key, names, known in uses:
            for name in names:
                if name not in known:
                    raise PolicyKeyError(key, f"unknown enclave {name!r:.40}{hint(name, known)}")
            if len(set(names)) < len(names):
                raise PolicyKeyError(key, "it lists a name twice")


@dataclass(frozen=True)
class PartySummary:
    """The kernel or an enclave. `digest` is what a report says of its flash."""

    number: int
    name: str
    flash: Range
    ram: Range
    pmp_entries: int
    hardened: bool
    digest: bytes


@dataclass(frozen=True)
class MeasuredMonitor:
    """What the verifier has found in an image with enclaves. `flash` and `ram` are the bytes that the monitor takes."""

    digest: bytes  # of its code and its table
    flash: int
    ram: int
    parties: tuple[PartySummary, ...]
