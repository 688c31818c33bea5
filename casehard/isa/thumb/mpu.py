"""The two generations of Cortex-M memory protection unit: PMSAv7 (DDI 0403E, B3.5) and PMSAv8 (DDI 0553, B10)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from casehard.isa.thumb import system
from casehard.model.ranges import Range, merged, without

GRANULE = 32
USUAL_REGIONS = 8
CTRL_ENFORCING = 0b111  # enabled, also under FAULTMASK, with the default map for privileged code
# The memory types of the default map and that of the shadow, as indexes into MAIR0 and as PMSAv7 attributes.
DEVICE, WRITE_THROUGH, WRITE_BACK, UNCACHED = range(4)
MAIR0 = 0x44_FF_AA_04
FIRST_RELEASE_MAIR0 = 0xFF_AA_04  # its fourth type is a device's, which no cache holds either
TEX_S_C_B = (0b000_101, 0b000_010, 0b001_011, 0b001_000)
_NEVER_DIRTY = (WRITE_THROUGH, UNCACHED)


class Permission(Enum):
    """Who may write a region."""

    ANYONE = auto()
    PRIVILEGED = auto()
    READ_ONLY = auto()  # to privileged code; closed to the rest
    OTHER = auto()  # unprivileged code may read, but not write


@dataclass(frozen=True)
class Region:
    """An enabled MPU region, decoded from its registers."""

    spans: tuple[Range, ...]
    permission: Permission
    executable: bool
    keeps_stores: bool  # no cache operation can undo a store


def generation(arch: str) -> int:
    """The PMSA field of ID_MMFR0."""
    return 4 if arch == "armv8m" else 3


def decode_v7(base: int, attributes: int) -> Region | None:
    """The region that RBAR and RASR describe, or None if it is disabled."""
    size = 2 << (attributes >> 1 & 31)
    if not attributes & 1:
        return None
    start, step = base & -size, size // 8
    disabled = attributes >> 8 & 0xFF if size >= 256 else 0
    enabled = (subregion for subregion in range(8) if not disabled >> subregion & 1)
    spans = merged(Range(start, start + step).shifted(subregion * step) for subregion in enabled)
    permissions = {3: Permission.ANYONE, 1: Permission.PRIVILEGED, 5: Permission.READ_ONLY, 0: Permission.READ_ONLY}
    malformed = size < GRANULE or (base & -GRANULE) % size or (size < 256 and attributes & 0xFF00)
    permission = Permission.OTHER if malformed else permissions.get(attributes >> 24 & 7, Permission.OTHER)
    keeps_stores = any(attributes >> 16 & 0x3F == TEX_S_C_B[kind] for kind in _NEVER_DIRTY)
    return Region(tuple(spans), permission, executable=not attributes >> 28 & 1, keeps_stores=keeps_stores)


def decode_v8(base: int, limit: int) -> Region | None:
    """The region that RBAR and RLAR describe, or None if it is disabled."""
    if not limit & 1:
        return None
    permission = (Permission.PRIVILEGED, Permission.ANYONE, Permission.READ_ONLY, Permission.OTHER)[base >> 1 & 3]
    span = Range(base & -GRANULE, (limit & -GRANULE) + GRANULE)
    return Region((span,), permission, executable=not base & 1, keeps_stores=limit >> 1 & 7 in _NEVER_DIRTY)


def effective(regions: Sequence[Region], permission: Permission) -> list[Range]:
    """Where `permission` applies. A later region wins; on PMSAv8 an overlap faults, which is stricter."""
    spans: list[Range] = []
    for region in regions:
        spans = merged([*spans, *region.spans]) if region.permission is permission else without(spans, region.spans)
    return without(spans, [system.PRIVATE_BUS])
