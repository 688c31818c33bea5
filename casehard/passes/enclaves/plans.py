"""Each party's row of the monitor's table."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from casehard.isa.riscv.machine import EXECUTE, READ, TOP_OF_RANGE, WRITE
from casehard.model.enclaves import AT_BOOT, KERNEL, Party, System
from casehard.model.errors import PolicyKeyError
from casehard.model.ranges import Range, align_down, merged, without
from casehard.runtime.enclaves.shipped import KERNEL_CSRS_SIZE
from casehard.runtime.enclaves.table import MOST_WINDOWS, PMP_ENTRIES, Entry, Plan, Window, aligned_entry, key_entry


def kernel_csrs(system: System) -> Range:
    """Where the words that stand for the kernel's CSRs lie: at the end of the monitor's RAM, away from its stack."""
    size = max(KERNEL_CSRS_SIZE, system.grain)
    start = align_down(system.monitor_ram.end, size) - size
    return Range(start, start + size)


def key_place(system: System) -> Range:
    """Where the device's key lies: at the policy's address, or else at the end of the monitor's flash."""
    size, given = system.key_size, system.key_address
    start = align_down(system.monitor_flash.end, size) - size if given is None else given
    return Range(start, start + size)


def _entries(regions: Sequence[tuple[Range, int]]) -> Iterator[Entry]:
    """The PMP entries for these regions: one for an aligned power of two, and up to two for any other."""
    top = None
    for span, config in sorted(regions):
        if span.size.bit_count() == 1 and span.start % span.size == 0:
            yield aligned_entry(span, config)
            top = None
            continue
        if top != span.start:
            yield Entry(0, span.start >> 2)
        yield Entry(config | TOP_OF_RANGE, span.end >> 2)
        top = span.end


def plan_of(system: System, party: Party, flash: Range, entry: int, protected: Sequence[Range]) -> Plan:
    """A party's row. `protected` is RAM that its own hardening closes, and that the monitor must not open again."""
    memory = [party.ram, *system.buffers_of(party)]
    csrs = [kernel_csrs(system)] if party.name == KERNEL else []
    writable = merged([*memory, *party.devices, *csrs])
    regions = [(flash, READ | EXECUTE), *((span, READ | WRITE) for span in writable)]
    pmp, most = (key_entry(key_place(system)), *_entries(regions)), min(system.pmp_entries, PMP_ENTRIES)
    if len(pmp) > most:
        remedy = "a range takes one if it is an aligned power of two, and otherwise two"
        raise PolicyKeyError(party.key(), f"it needs {len(pmp)} PMP entries, and the core has {most}; {remedy}")
    windows = (*(Window(span, True) for span in without(memory, protected)), Window(flash, False))
    if len(windows) > MOST_WINDOWS:
        raise PolicyKeyError(party.key(), f"its memory has {len(windows)} parts, and the monitor takes {MOST_WINDOWS}")
    masks = system.mask_of(party.trusts), system.mask_of(party.accepts)
    return Plan(entry, flash, party.ram, party.start == AT_BOOT, *masks, pmp, windows)
