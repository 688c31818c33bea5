"""Replays the boot stub's writes, and works out what the MPU then lets firmware write."""

from __future__ import annotations

from dataclasses import dataclass, replace

from casehard.image.image import Image
from casehard.isa.thumb import mpu, system
from casehard.isa.thumb.mpu import Permission, Region
from casehard.model.findings import Rule
from casehard.model.manifest import FIRST_RELEASE, Manifest, Routine
from casehard.model.memory import MemoryMap
from casehard.model.options import CHECKS
from casehard.model.ranges import Range, common, without
from casehard.runtime.listing import Role, role_of
from casehard.runtime.thumb.records import first_words
from casehard.verify import rules
from casehard.verify.context import Context
from casehard.verify.memory_map import from_bytes
from casehard.verify.part import remap_conditions
from casehard.verify.released import rule_for_unknown
from casehard.verify.thumb import interrupts
from casehard.verify.thumb.windows import check_windows, opened
from casehard.verify.trusted import require_wipes


@dataclass
class _Slot:
    base: int = 0
    attributes: int = 0
    written_at: int = 0


def _replay(context: Context, boot: Routine) -> tuple[list[_Slot], dict[int, tuple[int, int]]]:
    """Returns the regions' registers, and for each other address its last value and the row that wrote it."""
    is_v8 = context.manifest.arch == "armv8m"
    slots, selected = [_Slot() for _ in range(min(boot.parameters.get("regions", 0), 256))], -1
    others: dict[int, tuple[int, int]] = {}
    for row, (address, value) in context.table_rows("boot_table", 2):
        if address == system.MPU_RNR or (address == system.MPU_RBAR and not is_v8 and value & 0x10):
            selected = value if address == system.MPU_RNR else value & 15
        if address not in (system.MPU_RNR, system.MPU_RBAR, system.MPU_RASR):
            others[address] = value, row
        elif not 0 <= selected < len(slots):
            context.report(rules.MPU_SETTINGS, row, "the boot stub sets a region that it has not checked to exist")
        elif address == system.MPU_RBAR:
            slots[selected].base = value
        elif address == system.MPU_RASR:
            slots[selected].attributes, slots[selected].written_at = value, row
    return slots, others


def _allowed(memory: MemoryMap, closed: list[Range]) -> list[Range]:
    """Returns the most that may be writable."""
    devices = without(memory.devices, [system.PRIVATE_BUS, *system.chip_selects(memory.secret)])
    return without(
        [system.PERIPHERALS, *devices, *memory.ram, *map(system.bit_band_alias, memory.ram)],
        [*memory.flash, *memory.secret, *closed, *map(system.bit_band_alias, [*memory.secret, *memory.flash])],
    )


def _check_regions(context: Context, slots: list[_Slot], boot_address: int) -> None:
    memory, decode = context.manifest.memory, mpu.decode_v8 if context.manifest.arch == "armv8m" else mpu.decode_v7
    regions: list[Region] = [region for slot in slots if (region := decode(slot.base, slot.attributes))]

    def blame(rule: Rule, spans: list[Range], what: str) -> None:
        for span in spans[:1]:
            rows = [
                slot.written_at
                for slot in slots
                if (region := decode(slot.base, slot.attributes | 1))
                and any(span.overlaps(own) for own in region.spans)
            ]
            for row in rows or [boot_address]:
                context.report(rule, row, f"{span} is {what}")

    context.facts.writable = writable = mpu.effective(regions, Permission.ANYONE)
    blame(rules.MPU_SETTINGS, without(writable, _allowed(memory, memory.protected)), "writable")
    blame(rules.MPU_SETTINGS, mpu.effective(regions, Permission.OTHER), "in a region that the verifier does not accept")
    executable = [
        span
        for region in regions
        if region.executable and region.permission is not Permission.READ_ONLY
        for span in region.spans
    ]
    blame(rules.EXECUTABLE_RAM, executable, "both writable and executable")
    keeping = [region if region.keeps_stores else replace(region, permission=Permission.OTHER) for region in regions]
    unprotected = without(memory.secret, mpu.effective(keeping, Permission.PRIVILEGED))
    blame(rules.MPU_SETTINGS, unprotected, "not privileged, or a cache may lose its stores")
    if memory.guard is None:
        context.report(rules.STACK_GUARD, boot_address, "the stack has no guard")
    else:
        unclosed = without([memory.guard], mpu.effective(regions, Permission.READ_ONLY))
        blame(rules.STACK_GUARD, unclosed, "not closed to privileged stores")


def check_boot(context: Context, boot: Routine | None) -> None:
    """Checks what `boot`, the routine that the reset vector leads to, sets up. Notes the writable memory."""
    memory, vectors = context.manifest.memory, context.manifest.vectors
    checks = context.manifest.isolation == CHECKS
    if boot is None:
        for rule in (rules.UNCONFINED_STORE if checks else rules.MPU_SETTINGS, rules.UNDISPATCHED_HANDLER):
            context.report(rule, vectors.start + 4, "the reset vector does not lead to the boot stub")
        return
    slots, others = _replay(context, boot)
    expected = {system.VTOR: (vectors.start, rules.MEMORY_MAP)}
    if context.given.exempt.external_vectors and system.VTOR not in others:
        context.facts.external_vectors, expected = True, {}
    enter = context.facts.routine(Role.EXCEPTION_ENTRY)
    if enter and enter.parameters.get("one_frame") and not context.facts.external_vectors:
        context.report(rules.UNDISPATCHED_HANDLER, enter.address, "the dispatcher copies only one frame")
    others.pop(memory.virtual_vtor or 0, None)
    if not checks:
        expected[system.MPU_CTRL] = mpu.CTRL_ENFORCING, rules.MPU_SETTINGS
    if not checks and context.manifest.arch == "armv8m":
        is_first = context.manifest.release == FIRST_RELEASE
        expected[system.MPU_MAIR0] = mpu.FIRST_RELEASE_MAIR0 if is_first else mpu.MAIR0, rules.MPU_SETTINGS
    expected |= {address: (value, rules.UNDISPATCHED_HANDLER) for address, value in first_words(memory).items()}
    for address, (value, rule) in expected.items():
        actual, row = others.pop(address, (None, boot.address))
        if actual != value:
            context.report(rule, row, f"the boot stub does not set {address:#010x} to {value:#x}")
    for address, (_, row) in others.items():
        context.report(rule_for_unknown(context.manifest), row, f"the boot stub writes to {address:#010x}")
    require_wipes(context)
    if checks:  # the guard then holds nothing but what overflows the stack
        check_windows(context, _allowed(memory, []), boot.address)
    else:
        _check_regions(context, slots, boot.address)
    context.facts.conditions += (*interrupts.conditions(context), *remap_conditions(context))


def own_map(image: Image, manifest: Manifest) -> MemoryMap:
    """Returns the flash and RAM that the image's MPU settings or its checks show."""
    context = Context(image, manifest)
    routines = {role_of(routine.name): routine for routine in manifest.routines}
    if manifest.isolation == CHECKS:  # the verifier compares these parameters with the routine's bytes
        context.facts.writable = opened(routines.get(Role.STORE_CHECK))
    else:
        check_boot(context, routines.get(Role.BOOT))
    memory = from_bytes(image, manifest.memory, context.facts.writable, [system.PRIVATE_BUS])
    return replace(memory, devices=tuple(common(memory.devices, system.OUTER_DEVICES)))
