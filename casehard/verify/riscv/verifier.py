"""Finds every way into a RISC-V image's code, has each walked, and sums up."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from casehard.image.image import Image
from casehard.isa.instruction import Flow, Instruction
from casehard.isa.riscv.core import Core
from casehard.isa.riscv.decode import decode
from casehard.isa.riscv.items import parse
from casehard.isa.riscv.registers import T0
from casehard.isa.riscv.summary import instruction_set
from casehard.model.manifest import Manifest, Routine
from casehard.model.options import PMP, Options
from casehard.model.ranges import Range, covered, merged
from casehard.runtime import riscv as routines
from casehard.runtime.tasks import conditions as task_conditions
from casehard.verify import exempt, part, privileged, rules, tasks
from casehard.verify.evidence import Evidence
from casehard.verify.riscv.trusted import check_pmp, check_trusted, check_windows
from casehard.verify.riscv.walk import Walker
from casehard.verify.trusted import require_wipes
from casehard.verify.verdicts import Derivation, Reach, judge

_ALIGNMENT_GAP = 64  # between two segments; a programmer fills it with one byte value, which is no label


def _past_pin(image: Image, core: Core, address: int) -> int:
    """A pin is a `jal`, or an `auipc` and a `jalr`."""
    first, second = (decode(image.read(address + offset, 4), core) for offset in (0, 4))
    if first is not None and first.flow is Flow.JUMP:
        return address + (first.imm or 0)
    if first and second and (first.name, second.name, second.d, second.n) == ("auipc", "jalr", 0, first.d) and first.d:
        return address + (first.imm or 0) + (second.imm or 0) & (1 << core.xlen) - 2
    return address


def _first_calls(image: Image, core: Core, address: int) -> Iterator[int]:
    """Each links t0, by a `jal`, or by an `auipc` and a `jalr`."""
    while (first := decode(image.read(address, 4), core)) and first.d == T0 and first.name in ("jal", "auipc"):
        second = decode(image.read(address + 4, 4), core) if first.name == "auipc" else None
        if first.name == "auipc" and not (second and (second.name, second.d, second.n) == ("jalr", T0, T0)):
            return
        yield address + (first.imm or 0) + ((second.imm or 0) if second else 0) & (1 << core.xlen) - 2
        address += 8 if second else 4


def _labelled_entries(evidence: Evidence, check: Routine) -> set[int]:
    image, pins = evidence.image, set(evidence.manifest.pins)
    base, size, label = (check.parameters.get(name, 0) for name in ("base", "size", "label"))
    if not size:
        return set()
    label &= 0xFFFF
    if label >> 8 == label & 0xFF or not covered(Range(base - 2, base + size), merged(image.loaded, _ALIGNMENT_GAP)):
        evidence.report(rules.STRAY_LABEL, check.address, "the check looks for labels outside the image")
    found = {address + 2 for address in image.occurrences(label.to_bytes(2, "little")) if address % 2 == 0}
    entries = {address for address in found if base <= address < base + size}
    for address in entries - pins:
        evidence.report(rules.STRAY_LABEL, address - 2, "the label occurs where no function is pinned")
    return entries & pins


def _pointer_targets(evidence: Evidence) -> set[int]:
    check = evidence.routine("check")
    return evidence.looked_up_entries(check) | _labelled_entries(evidence, check) if check else set()


def _add_handlers(evidence: Evidence, walker: Walker, xlen: int) -> set[int]:
    """Each must start by reloading what the dispatcher used."""
    cores = (Core.least(xlen, compressed) for compressed in (True, False))
    listings = (parse(routines.handler_preamble(xlen), core) for core in cores)
    preambles = [b"".join(item.code for item in items if isinstance(item, Instruction)) for items in listings]
    starts = set()
    for row, (handler, _) in evidence.table_rows("trap_table", 2) if evidence.routine("enter") else ():
        starts.add(handler := handler & ~1)
        preamble = next((code for code in preambles if evidence.image.read(handler, len(code)) == code), None)
        if preamble is None:
            evidence.report(
                rules.UNDISPATCHED_HANDLER, row, "the handler does not take its registers from the dispatcher"
            )
        walker.add(handler + len(preamble or b""), dispatched=True)
    return starts


def verify(image: Image, manifest: Manifest, options: Options) -> Derivation:
    xlen, evidence = int(manifest.arch[2:]), Evidence(image, manifest)
    core, entry = Core.from_isa_string(xlen, image.isa), manifest.vectors.start
    check_trusted(evidence, xlen)
    privileged.accept_trust(evidence, options.privileged)
    exempt.accept_exemptions(evidence, options.exempt)
    evidence.read_resume_table()
    boot = evidence.routines.get(_past_pin(image, core, entry))
    boot = boot if boot and boot.name == "boot" else None
    settings = boot.parameters if boot else {}
    confined = bool(settings.get("confined"))
    if boot is None:
        evidence.report(rules.UNDISPATCHED_HANDLER, entry, "the entry does not lead to the boot stub")
    require_wipes(evidence, routines.HOOK)
    if boot and confined:
        check_pmp(evidence, boot)
    elif manifest.isolation == PMP:
        evidence.report(rules.PMP_SETTINGS, entry, "the boot stub does not set up the PMP")
    else:
        check_windows(evidence)
    part.check_mirrors(evidence, options.facts, is_guard_closed=confined)
    if confined:
        part.check_unit(evidence, options.facts, rules.PMP_SETTINGS, entry, settings.get("entries", 0))
    exempt.check_external(evidence, evidence.routine("check"))

    walker = Walker(evidence, core, confined, settings.get("gp", 0))
    handlers, entries = _add_handlers(evidence, walker, xlen), _pointer_targets(evidence)
    aliases = {routine.address for routine in manifest.routines if routine.name in routines.ALIASES}
    # The hinted functions matter where calls are not checked, and could go to any of them.
    hinted = {span.start for span in manifest.functions} - handlers
    for start in sorted(entries | hinted | aliases | set(manifest.gates) | (set() if boot else {entry})):
        walker.add(start)
    walker.run()
    evidence.report_unused_resume_rows()
    tasks.check_rules(evidence, options.tasks)

    pointed_to = frozenset({*entries, *(_past_pin(image, core, start) for start in entries)})
    privileged.check_entries(evidence, options.privileged, pointed_to | handlers, partial(_first_calls, image, core))

    findings = evidence.findings(instruction_set(xlen, image.isa))
    reach = Reach(
        pointed_to,
        frozenset(evidence.table_targets),
        frozenset(evidence.resume_sites),
        frozenset(evidence.return_sites),
        frozenset(address for address, routine in evidence.routines.items() if routine.name == "check"),
    )
    vectors = evidence.routine("vectors")
    assumptions = (
        f"no alias of flash or RAM lies among the devices, {', '.join(map(str, manifest.memory.devices))}",
        f"the hart starts at {entry:#010x}",
        *([f"the part has no interrupt beyond number {vectors.parameters.get('slots', 0) - 1}"] if vectors else []),
        *tasks.assumptions(manifest.memory),
        *part.assumptions(options.facts),
        *privileged.assumptions(evidence),
        *exempt.assumptions(evidence),
    )
    assumed = exempt.conditions(evidence, task_conditions(manifest.memory.tasks, evidence.lowers_mark))
    verdicts, writable = judge(findings, manifest.claims, assumed), tuple(evidence.writable)
    return Derivation(
        verdicts, tuple(findings), manifest.memory, writable, assumptions, reach, frozenset(evidence.walked)
    )
