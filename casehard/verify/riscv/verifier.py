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
from casehard.verify.context import Context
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


def _labelled_entries(context: Context, check: Routine) -> set[int]:
    image, pins = context.image, set(context.manifest.pins)
    base, size, label = (check.parameters.get(name, 0) for name in ("base", "size", "label"))
    if not size:
        return set()
    label &= 0xFFFF
    if label >> 8 == label & 0xFF or not covered(Range(base - 2, base + size), merged(image.loaded, _ALIGNMENT_GAP)):
        context.report(rules.STRAY_LABEL, check.address, "the check looks for labels outside the image")
    found = {address + 2 for address in image.occurrences(label.to_bytes(2, "little")) if address % 2 == 0}
    entries = {address for address in found if base <= address < base + size}
    for address in entries - pins:
        context.report(rules.STRAY_LABEL, address - 2, "the label occurs where no function is pinned")
    return entries & pins


def _pointer_targets(context: Context) -> set[int]:
    check = context.facts.routine("check")
    return context.looked_up_entries(check) | _labelled_entries(context, check) if check else set()


def _add_handlers(context: Context, walker: Walker, xlen: int) -> set[int]:
    """Each must start by reloading what the dispatcher used."""
    cores = (Core.least(xlen, compressed) for compressed in (True, False))
    listings = (parse(routines.handler_preamble(xlen), core) for core in cores)
    preambles = [b"".join(item.code for item in items if isinstance(item, Instruction)) for items in listings]
    starts = set()
    for row, (handler, _) in context.table_rows("trap_table", 2) if context.facts.routine("enter") else ():
        starts.add(handler := handler & ~1)
        preamble = next((code for code in preambles if context.image.read(handler, len(code)) == code), None)
        if preamble is None:
            context.report(
                rules.UNDISPATCHED_HANDLER, row, "the handler does not take its registers from the dispatcher"
            )
        walker.add(handler + len(preamble or b""), dispatched=True)
    return starts


def verify(image: Image, manifest: Manifest, options: Options) -> Derivation:
    xlen, context = int(manifest.arch[2:]), Context(image, manifest, options)
    core, entry = Core.from_isa_string(xlen, image.isa), manifest.vectors.start
    check_trusted(context, xlen)
    context.read_resume_table()
    boot = context.facts.routines.get(_past_pin(image, core, entry))
    boot = boot if boot and boot.name == "boot" else None
    settings = boot.parameters if boot else {}
    confined = bool(settings.get("confined"))
    if boot is None:
        context.report(rules.UNDISPATCHED_HANDLER, entry, "the entry does not lead to the boot stub")
    require_wipes(context, routines.HOOK)
    if boot and confined:
        check_pmp(context, boot)
    elif manifest.isolation == PMP:
        context.report(rules.PMP_SETTINGS, entry, "the boot stub does not set up the PMP")
    else:
        check_windows(context)
    part.check_mirrors(context, options.facts, is_guard_closed=confined)
    if confined:
        part.check_unit(context, options.facts, rules.PMP_SETTINGS, entry, settings.get("entries", 0))
    exempt.check_external(context, context.facts.routine("check"))

    walker = Walker(context, core, confined, settings.get("gp", 0))
    handlers, entries = _add_handlers(context, walker, xlen), _pointer_targets(context)
    aliases = {routine.address for routine in manifest.routines if routine.name in routines.ALIASES}
    # The hinted functions matter where calls are not checked, and could go to any of them.
    hinted = {span.start for span in manifest.functions} - handlers
    for start in sorted(entries | hinted | aliases | set(manifest.gates) | (set() if boot else {entry})):
        walker.add(start)
    walker.run()
    context.report_unused_resume_rows()
    tasks.check_rules(context, options.tasks)

    pointed_to = frozenset({*entries, *(_past_pin(image, core, start) for start in entries)})
    privileged.check_entries(context, options.privileged, pointed_to | handlers, partial(_first_calls, image, core))

    findings = context.findings.listed(instruction_set(xlen, image.isa), image)
    reach = Reach(
        pointed_to,
        frozenset(context.facts.table_targets),
        frozenset(context.facts.setjmp_sites),
        frozenset(context.facts.return_sites),
        frozenset(address for address, routine in context.facts.routines.items() if routine.name == "check"),
    )
    vectors = context.facts.routine("vectors")
    assumptions = (
        f"no alias of flash or RAM lies among the devices, {', '.join(map(str, manifest.memory.devices))}",
        f"the hart starts at {entry:#010x}",
        *([f"the part has no interrupt beyond number {vectors.parameters.get('slots', 0) - 1}"] if vectors else []),
        *tasks.assumptions(manifest.memory),
        *part.assumptions(options.facts),
        *privileged.assumptions(context),
        *exempt.assumptions(context),
    )
    assumed = exempt.conditions(context, task_conditions(manifest.memory.tasks, context.facts.lowers_limit))
    verdicts, writable = judge(findings, manifest.claims, assumed), tuple(context.facts.writable)
    return Derivation(
        verdicts, tuple(findings), manifest.memory, writable, assumptions, reach, frozenset(context.facts.walked)
    )
