"""Says why inline checks confine the stores, where the user has left the isolation open."""

from __future__ import annotations

from casehard.model.options import STORE_HARDENING, Options, protection_unit, unit_obstacle


def isolation_notes(options: Options, arch: str, checks: int) -> list[str]:
    """`checks` is the number of stores that were given one."""
    unit = protection_unit(arch)
    if unit is None or options.isolation or options.tasks.isolated or STORE_HARDENING not in options.passes:
        return []
    if options.facts is None:
        return [
            f"no part is named, so {checks} inline checks confine the stores, which any part can run; with --part, "
            f"one that has {'an MPU' if unit == 'mpu' else 'a PMP'} needs none of them, nor their flash and time"
        ]
    obstacle = unit_obstacle(options.facts, unit)
    return [f"inline checks confine the stores, as {obstacle}"] if obstacle else []
