"""Derives the properties of an image that holds a kernel, its enclaves and the monitor."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from casehard.image.image import Image, bare_image
from casehard.model.enclaves import MeasuredMonitor, PartySummary, System
from casehard.model.findings import Status, enclave_properties
from casehard.model.manifest import Manifest
from casehard.model.options import CHECKS, Options
from casehard.model.ranges import ADDRESS_SPACE, Range, common, without
from casehard.verify import driver, rules
from casehard.verify.context import Context
from casehard.verify.enclaves import agreement, isolation
from casehard.verify.enclaves.boot import Boot, Member, NoMonitorError, digest, read_boot
from casehard.verify.enclaves.isolation import Fault
from casehard.verify.findings import finding, verdict
from casehard.verify.results import Derivation
from casehard.verify.riscv.architecture import RiscV
from casehard.verify.riscv.shortcuts import RiscVShortcuts

_ASSUMED = (
    "the part has memory wherever the table lists flash, RAM or a buffer",
    "no device of the kernel or of an enclave can write flash, read or write memory itself, or mirror it",
    "nobody who could read the device's key through a debug port, or change the first stage, has the part",
)


def _hardening_faults(image: Image, member: Member, stored: str) -> Iterator[Fault]:
    """Verifies a hardened enclave as firmware of its own, and yields what fails.

    The PMP keeps all else from it, so only its own stores and the monitor's can hit what the hardening protects.
    """
    plan, manifest = member.plan, Manifest.from_bytes(stored.encode())
    sets_pmp = any(routine.parameters.get("confined") for routine in manifest.routines)  # which no party may
    if sets_pmp or (manifest.arch, manifest.isolation, manifest.vectors.start) != (image.arch, CHECKS, plan.entry):
        yield rules.UNHARDENED_ENCLAVE, plan.entry, f"{member.name} does not start as its manifest says"
        return
    alone = bare_image(
        member.name, "elf", {plan.flash.start: image.read(plan.flash.start, plan.flash.size)}, plan.entry
    )
    elsewhere = without([Range(0, ADDRESS_SPACE)], [plan.flash, plan.ram])
    memory = replace(manifest.memory, flash=(plan.flash,), ram=(plan.ram,), devices=tuple(elsewhere))
    context = Context(replace(alone, arch=image.arch, isa=member.hints.isa), replace(manifest, memory=memory))
    found = driver.verify(RiscV(context), RiscVShortcuts(context), Options())
    for fault in found.findings:
        yield rules.UNHARDENED_ENCLAVE, fault.address, f"in {member.name}, {fault.message} ({fault.rule})"
    for derived in found.verdicts if not found.findings else ():
        if derived.status is not Status.HOLDS:
            message = f"in {member.name}, {derived.name} holds only if {derived.conditions[0]}"
            yield rules.UNHARDENED_ENCLAVE, plan.entry, message
    written = [window.span for window in plan.windows if window.is_writable]
    for span in (*common(written, memory.protected), *without(memory.protected, [plan.ram])):
        message = f"others can write {span}, which the hardening of {member.name} needs"
        yield rules.UNHARDENED_ENCLAVE, span.start, message


def _faults(image: Image, boot: Boot, system: System | None) -> Iterator[Fault]:
    yield from isolation.faults(image, boot)
    for difference in agreement.differences(image, boot, system) if system else ():
        yield rules.ENCLAVE_RULES, boot.measured.start, difference
    for member in boot.members:
        if member.hints.manifest is not None:
            yield from _hardening_faults(image, member, member.hints.manifest)


def _conditions(boot: Boot) -> tuple[str, ...]:
    """Returns what must be taken as meant: with no policy, a range may be a device, a buffer or a mistake."""
    reached = ((member.name, isolation.devices_and_buffers(boot, member)) for member in boot.members)
    return tuple(f"{name} is meant to reach {', '.join(map(str, spans))}" for name, spans in reached if spans)


def _assumptions(image: Image, boot: Boot) -> Iterator[str]:
    yield f"one hart starts at {image.entry:#010x} in machine mode, with every PMP entry off"
    yield f"the part has mtime at {boot.table.mtime:#010x} and mtimecmp at {boot.table.mtimecmp:#010x}"
    if not boot.has_key_in(image):
        yield f"the part holds a secret key at {boot.key.start:#010x}"
    yield from _ASSUMED
    if boot.table.semihosting:
        yield "a debugger is attached; all share its console, and the kernel can end the run"


def _monitor(image: Image, boot: Boot) -> MeasuredMonitor:
    parties = []
    for member in boot.members:
        plan, is_hardened = member.plan, member.hints.manifest is not None
        measured = digest(image, plan.flash)
        parties.append(
            PartySummary(member.number, member.name, plan.flash, plan.ram, len(plan.pmp), is_hardened, measured)
        )
    flash = boot.first_stage.size + boot.measured.size
    return MeasuredMonitor(digest(image, boot.measured), flash, boot.ram.size, tuple(parties))


def verify(image: Image, system: System | None) -> Derivation:
    conditions, assumptions, monitor = tuple[str, ...](), tuple[str, ...](), None
    try:
        boot = read_boot(image)
    except NoMonitorError as error:
        faults = [(error.rule, image.entry, str(error))]
        # Behind a withdrawn monitor the enclaves may well be there, so none is reported as missing.
        is_hardened = error.rule != rules.NO_MONITOR and system is not None and any(p.harden for p in system.parties)
    else:
        faults, assumptions = list(_faults(image, boot, system)), tuple(_assumptions(image, boot))
        conditions = () if system else _conditions(boot)
        monitor = _monitor(image, boot)
        is_hardened = any(party.hardened for party in monitor.parties)
    findings = tuple(finding(rule, at, text) for rule, at, text in faults)
    claimed = Status.CONDITIONAL if conditions else Status.HOLDS
    verdicts = tuple(verdict(name, findings, claimed, conditions) for name in enclave_properties(is_hardened))
    return Derivation(verdicts, findings, assumptions=assumptions, monitor=monitor)
