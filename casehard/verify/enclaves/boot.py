"""Follows reset to the first stage, and reads the system from the bytes that lie there."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, replace

from casehard.image.image import Image
from casehard.model import enclaves
from casehard.model.enclaves import DIGEST_SIZE, KERNEL, KEY_SIZE, NAME, TIMER_SIZE
from casehard.model.findings import Rule
from casehard.model.options import RISC_V
from casehard.model.ranges import ADDRESS_SPACE, Range, covered
from casehard.runtime.enclaves.shipped import ALIGNMENT, Monitor, Settings, jump_at
from casehard.runtime.enclaves.table import Hints, PartyHints, Plan, Table, key_entry, read_table, table_size
from casehard.verify import released, rules
from casehard.verify.enclaves.rights import Rights, rights_of

_MOST_JUMPS = 2


class NoMonitorError(Exception):
    """The image has no monitor that can be trusted. The text says why."""

    def __init__(self, message: str, rule: Rule = rules.NO_MONITOR) -> None:
        super().__init__(message)
        self.rule = replace(rule, breaks=rules.NO_MONITOR.breaks)


@dataclass(frozen=True)
class Member:
    """A party, as the image has it."""

    number: int
    plan: Plan
    rights: Rights
    hints: PartyHints

    @property
    def name(self) -> str:
        return self.hints.name


@dataclass(frozen=True)
class Boot:
    jumps: list[Range]  # from reset to the first stage
    first_stage: Range
    measured: Range  # the monitor and its table
    ram: Range
    key: Range
    table: Table
    members: list[Member]

    def has_key_in(self, image: Image) -> bool:
        return covered(Range(self.key.start, self.key.start + KEY_SIZE), image.loaded)

    @property
    def closed(self) -> list[tuple[str, Range]]:
        """Returns the memory that is the monitor's alone, with a name for each piece."""
        timers = (Range(start, start + TIMER_SIZE) for start in (self.table.mtime, self.table.mtimecmp))
        return [
            ("the monitor's code", Range(self.first_stage.start, self.measured.end)),
            ("the monitor's RAM", self.ram),
            ("the device's key", self.key),
            *(("the timer", span) for span in timers),
        ]


def digest(image: Image, span: Range) -> bytes:
    return hashlib.sha512(image.read(span.start, span.size)).digest()[:DIGEST_SIZE]


def _monitor_at(image: Image, arch: str, address: int) -> Monitor | None:
    """Returns the monitor of any release that lies there. Raises NoMonitorError for one that is withdrawn."""
    for row in released.rows_of(f"enclaves/{arch}"):
        monitor = Monitor(image.read(address, row.size))
        if len(monitor.code) == row.size and row.matches(monitor.as_shipped):
            if row.flaw:
                raise NoMonitorError(row.withdrawal("the monitor"), rules.WITHDRAWN_ROUTINE)
            return monitor
    return None


def _first_stage(image: Image, arch: str) -> tuple[list[Range], int, Monitor]:
    """Returns the jumps from reset to the first stage, its address, and the monitor that starts with it."""
    jumps, address = list[Range](), image.entry
    while len(jumps) < _MOST_JUMPS and (jump := jump_at(image, address)):
        jumps.append(jump[0])
        address = jump[1]
        if monitor := _monitor_at(image, arch, address):
            return jumps, address, monitor
    raise NoMonitorError("reset does not lead straight to a monitor of this or an earlier casehard")


def _is_sound(start: int, settings: Settings, table: Table) -> bool:
    """Returns whether all holds that the monitor's code takes for granted."""
    kernel, key = table.plans[0], settings.key_span
    remainders = (start % ALIGNMENT, settings.ram % ALIGNMENT, (table.mtime | table.mtimecmp | table.kernel_csrs) % 8)
    return (
        not any(remainders)
        and key.size >= KEY_SIZE
        and key.size.bit_count() == 1
        and key.start % key.size == 0
        and table.slice > 0
        and (kernel.starts_at_boot, kernel.trusts) == (True, 0)
        and all(plan.pmp[:1] == (key_entry(key),) and not plan.trusts & 1 for plan in table.plans)
        and all(span.size > 0 for p in table.plans for span in (p.ram, *(window.span for window in p.windows)))
        and all(plan.flash.size >= 4 and plan.entry in plan.flash for plan in table.plans)
    )


def read_boot(image: Image) -> Boot:
    """Returns the system that reset leads to. Raises NoMonitorError if that cannot be trusted."""
    section = image.section(enclaves.SECTION)
    if section is None or image.arch is None or image.arch not in RISC_V:
        raise NoMonitorError("it is no RISC-V image that `casehard enclave` has built")
    hints = Hints.from_bytes(section.data)
    jumps, start, monitor = _first_stage(image, image.arch)
    settings, table = monitor.settings, read_table(image, start + len(monitor.code))
    if table is None or len(table.plans) != len(hints.parties) or not _is_sound(start, settings, table):
        raise NoMonitorError("the monitor's table is damaged")
    if settings.measured_end != start + len(monitor.code) + table_size(len(table.plans)):
        raise NoMonitorError("the first stage does not measure just the monitor and its table")
    if settings.ram + monitor.ram_size(len(table.plans)) >= ADDRESS_SPACE:
        raise NoMonitorError("the monitor's RAM does not end below 4 GB")
    names = [party.name for party in hints.parties]
    if names[0] != KERNEL or len(set(names)) < len(names) or not all(map(NAME.fullmatch, names)):
        raise NoMonitorError("the list of enclaves has names that no policy can give")
    members = []
    for number, (plan, party) in enumerate(zip(table.plans, hints.parties, strict=True)):
        if (rights := rights_of(plan.pmp)) is None or not covered(plan.flash, image.loaded):
            raise NoMonitorError(f"the PMP entries of {party.name} are damaged, or the image lacks part of its flash")
        members.append(Member(number, plan, rights, party))
    middle, ram = start + monitor.first_stage_size, Range(settings.ram, settings.ram + monitor.ram_size(len(members)))
    return Boot(
        jumps, Range(start, middle), Range(middle, settings.measured_end), ram, settings.key_span, table, members
    )
