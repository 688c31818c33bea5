"""Compares what an image's table allows with what the policy means to."""

from __future__ import annotations

from collections.abc import Iterator

from casehard.image.image import Image
from casehard.model.enclaves import AT_BOOT, Party, System
from casehard.model.ranges import covered, merged, without
from casehard.verify.enclaves.boot import Boot, Member
from casehard.verify.enclaves.isolation import devices_and_buffers, kernel_csrs


def _compare_party(boot: Boot, system: System, member: Member, party: Party) -> dict[str, bool]:
    """Returns, for each of a party's keys in the policy, whether the image agrees with it."""
    plan, buffers = member.plan, system.buffers_of(party)
    beside = without(devices_and_buffers(boot, member), [system.monitor_ram] if member.number == 0 else [])
    return {
        "ram": plan.ram == party.ram,
        "devices or buffers": beside == merged([*party.devices, *buffers]),
        "pointers": not without((window.span for window in plan.windows), [plan.flash, party.ram, *buffers]),
        "start": plan.starts_at_boot == (party.start == AT_BOOT),
        "trusts": plan.trusts == system.mask_of(party.trusts),
        "accepts": plan.accepts == system.mask_of(party.accepts),
        "harden": party.harden == (member.hints.manifest is not None),
        "number of PMP entries": len(plan.pmp) <= system.pmp_entries,
    }


def differences(image: Image, boot: Boot, system: System) -> Iterator[str]:
    table, names = boot.table, [member.name for member in boot.members]
    if names != system.names:
        yield f"the image has {', '.join(names)}, and the policy {', '.join(system.names)}"
        return
    is_in_flash = covered(boot.key, [system.monitor_flash]) and boot.has_key_in(image)
    same = {
        "monitor-flash": all(map(system.monitor_flash.covers, (boot.first_stage, boot.measured))),
        "monitor-ram": all(map(system.monitor_ram.covers, (boot.ram, kernel_csrs(boot)))),
        "key-address": is_in_flash if system.key_address is None else boot.key.start == system.key_address,
        **{key: getattr(table, key) == getattr(system, key) for key in ("mtime", "mtimecmp", "slice", "semihosting")},
    }
    yield from (f"{key} is not as the policy has it" for key, is_same in same.items() if not is_same)
    for member, party in zip(boot.members, system.parties, strict=True):
        keys = _compare_party(boot, system, member, party)
        yield from (
            f"{party.name} differs from the policy in its {key}" for key, is_same in keys.items() if not is_same
        )
