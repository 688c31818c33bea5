"""Turns a memory map into MPU regions, and those into the boot stub's register writes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar

from casehard.isa.thumb import system
from casehard.isa.thumb.mpu import (
    CTRL_ENFORCING,
    DEVICE,
    GRANULE,
    MAIR0,
    TEX_S_C_B,
    UNCACHED,
    WRITE_BACK,
    WRITE_THROUGH,
    Permission,
)
from casehard.model.options import MPU
from casehard.model.ranges import Range, align_down, align_up, common, covered, merged, without

_AP_V7 = {Permission.ANYONE: 3, Permission.PRIVILEGED: 1, Permission.READ_ONLY: 5}
_AP_V8 = {Permission.ANYONE: 1, Permission.PRIVILEGED: 0, Permission.READ_ONLY: 2}
_AREAS = [Range(start << 29, end << 29) for start, end in pairwise((0, 2, 3, 5, 8))]  # memory, devices, and again
_NEVER_EXECUTE_V7, _VALID = 1 << 28, 1 << 4


@dataclass(frozen=True)
class MpuPlan:
    """A Cortex-M's MPU confines the stores, which become unprivileged ones."""

    name: ClassVar[str] = MPU
    regions: tuple[tuple[int, int], ...]  # the two register values of each
    writable: tuple[Range, ...]
    is_v8: bool

    def writes(self) -> list[tuple[int, int]]:
        """Returns each register that the boot stub writes, with its value."""
        writes = [(system.MPU_MAIR0, MAIR0)] if self.is_v8 else []
        for number, (base, attributes) in enumerate(self.regions):
            writes += (
                [(system.MPU_RNR, number), (system.MPU_RBAR, base)]
                if self.is_v8
                else [(system.MPU_RBAR, base | _VALID | number)]
            )
            writes.append((system.MPU_RASR, attributes))
        return [*writes, (system.MPU_CTRL, CTRL_ENFORCING)]


def mpu_assumption(regions: int) -> str:
    return f"the part has an MPU with at least {regions} regions; without one, the image stops at boot"


def memory_type(address: int, permission: Permission = Permission.ANYONE) -> int:
    """Returns the memory type for a region, which follows the default map's."""
    if permission is Permission.PRIVILEGED:
        return UNCACHED  # a Cortex-M7 can read stale data from write-through memory (Arm erratum 1259864)
    return (WRITE_THROUGH, WRITE_BACK, DEVICE, WRITE_BACK, WRITE_THROUGH, DEVICE, DEVICE, DEVICE)[address >> 29]


def _regions_v7(span: Range, permission: Permission) -> list[tuple[int, int]]:
    """Returns ARMv7-M regions that cover the span.

    Each region is a power of two with eight parts; each step takes the one that reaches furthest.
    """
    regions, start = [], span.start
    while start < span.end:
        choices = []
        for bits in range(5, 33):
            size = 1 << bits
            step, base = size // 8 if size >= 256 else size, align_down(start, size)
            first = max(base, align_up(span.start, step))
            end = min(base + size, align_down(span.end, step))
            if first <= start < end:
                enabled = (1 << (end - base) // step) - (1 << (first - base) // step)
                choices.append((-end, bits, base, ~enabled & 0xFF if size >= 256 else 0))
        reach, bits, base, disabled = min(choices)
        attributes = _NEVER_EXECUTE_V7 | _AP_V7[permission] << 24 | TEX_S_C_B[memory_type(start, permission)] << 16
        regions.append((base, attributes | disabled << 8 | (bits - 1) << 1 | 1))
        start = -reach
    return regions


def _open_v7(spans: list[Range]) -> list[tuple[int, int]]:
    """Returns ARMv7-M regions that open the spans to any store.

    Whole eighths of the address space share two regions: one for the devices, and one for external memory.
    """
    eighths = [number for number in range(8) if covered(Range(number << 29, number + 1 << 29), spans)]
    if len(eighths) <= 1:
        eighths = []
    regions = []
    for kind in (DEVICE, WRITE_THROUGH):
        if enabled := sum(1 << n for n in eighths if (memory_type(n << 29) == DEVICE) == (kind == DEVICE)):
            attributes = _NEVER_EXECUTE_V7 | _AP_V7[Permission.ANYONE] << 24 | TEX_S_C_B[kind] << 16
            regions.append((0, attributes | (~enabled & 0xFF) << 8 | 31 << 1 | 1))
    rest = without(spans, (Range(number << 29, number + 1 << 29) for number in eighths))
    return regions + [region for span in _by_type(rest) for region in _regions_v7(span, Permission.ANYONE)]


def _by_type(spans: list[Range]) -> list[Range]:
    """Cuts the spans where the memory type changes, as a region has only one."""
    return [piece for area in _AREAS for piece in common(spans, [area])]


def _region_v8(span: Range, permission: Permission) -> tuple[int, int]:
    return span.start | _AP_V8[permission] << 1 | 1, span.end - GRANULE | memory_type(span.start, permission) << 1 | 1


def _in_granules(spans: Iterable[Range]) -> list[Range]:
    """Returns the whole granules inside the spans."""
    return merged(Range(align_up(span.start, GRANULE), align_down(span.end, GRANULE)) for span in spans)


def plan_mpu(
    arch: str, ram: list[Range], guard: Range, private: Range | None, bit_band: bool, devices: Sequence[Range] = ()
) -> MpuPlan:
    """Returns the regions under which only RAM, the usual peripherals and `devices` are writable.

    `guard` and `private` stay closed, and are in whole granules.
    """
    ram, devices = _in_granules(ram), _in_granules([system.PERIPHERALS, *devices])
    hidden = [private] if private else []
    if arch == "armv8m":
        writable = without([*ram, *devices], [guard, *hidden])
        spans = [(span, Permission.ANYONE) for span in _by_type(writable)]
        spans += [(guard, Permission.READ_ONLY), *((span, Permission.PRIVILEGED) for span in without(hidden, [guard]))]
        return MpuPlan(tuple(_region_v8(*entry) for entry in spans), tuple(writable), is_v8=True)
    devices = merged([*devices, *(span for span in ram if any(span.start == other.end for other in devices))])
    opened = without(ram, devices)
    if bit_band:
        opened += merged(map(system.bit_band_alias, ram))
        hidden += merged(map(system.bit_band_alias, hidden))
    spans = [*((span, Permission.ANYONE) for span in opened), *((span, Permission.PRIVILEGED) for span in hidden)]
    regions = [region for entry in (*spans, (guard, Permission.READ_ONLY)) for region in _regions_v7(*entry)]
    writable = without([*devices, *opened], [guard, *hidden])
    return MpuPlan((*_open_v7(devices), *regions), tuple(writable), is_v8=False)
