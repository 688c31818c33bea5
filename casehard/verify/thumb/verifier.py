"""Finds every way into a Cortex-M image's code, has each walked, and sums up."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from casehard.image.image import Image
from casehard.isa.instruction import Flow
from casehard.isa.layout import word
from casehard.isa.thumb import system
from casehard.isa.thumb.arithmetic import literal_base
from casehard.isa.thumb.decode import decode
from casehard.isa.thumb.encode import encode
from casehard.isa.thumb.registers import PC
from casehard.isa.thumb.summary import THUMB
from casehard.isa.thumb.vectors import find_table, read_vectors
from casehard.model.manifest import Manifest
from casehard.model.memory import BANK
from casehard.model.options import Options
from casehard.model.ranges import Range, covered, merged
from casehard.runtime import thumb as routines
from casehard.runtime.tasks import conditions as task_conditions
from casehard.verify import exempt, part, privileged, rules, tasks
from casehard.verify.context import Context
from casehard.verify.thumb import windows
from casehard.verify.thumb.boot import check_boot
from casehard.verify.thumb.trusted import check_memory_map, check_routines, core_of
from casehard.verify.thumb.walk import Walker
from casehard.verify.verdicts import Derivation, Reach, judge

_FAULTS = (system.HARD_FAULT, system.MEM_MANAGE, system.BUS_FAULT)
_ALIGNMENT_GAP = 64  # between two segments; a programmer fills it with one byte value, which is no label


def past_branches(context: Context, address: int) -> int:
    """A pin is a branch, or a short branch to one."""
    for _ in range(2):
        branch = decode(context.image.read(address, 4))
        if branch is None or branch.flow is not Flow.JUMP or address in context.facts.routines:
            break
        address += branch.imm or 0
    return address


def _called(context: Context, address: int) -> int | None:
    call = decode(context.image.read(address, 4))
    return address + (call.imm or 0) if call and call.flow is Flow.CALL else None


def _called_with_link_in_ip(context: Context, address: int) -> int | None:
    return _called(context, address + 2) if context.image.read(address, 2) == encode("mov ip, lr").code else None


def _first_calls(context: Context, address: int) -> Iterator[int]:
    """Each is `mov ip, lr; bl; mov lr, ip`."""
    while (callee := _called_with_link_in_ip(context, address)) is not None:
        yield callee
        address += 8
        if context.image.read(address - 2, 2) != encode("mov lr, ip").code:
            return


def _handler_start(context: Context, address: int) -> int:
    """On ARMv6-M a handler's pin is `mov ip, lr; bl`, to a `mov lr, ip`."""
    address = past_branches(context, address)
    target = _called_with_link_in_ip(context, address) if core_of(context).is_armv6m else None
    return target + 2 if target is not None and context.image.read(target, 2) == encode("mov lr, ip").code else address


def _reset_start(context: Context) -> int:
    address = past_branches(context, (context.image.number(context.manifest.vectors.start + 4) or 0) & ~1)
    target = _called_with_link_in_ip(context, address) if core_of(context).is_armv6m else None
    return address if target is None else target


def _moved_function(context: Context, pin: int) -> int:
    """Only for the count of gadgets: the walk follows a pin like any other code."""
    image, address = context.image, past_branches(context, pin)
    load = decode(image.read(address + 2, 2)) if core_of(context).is_armv6m else None
    if load and load.access and load.access.base == PC and image.read(address + 8, 2) == encode("bx ip").code:
        return (image.number(literal_base(address + 2) + load.access.offset) or 0) & ~1
    return address


def passes_through(context: Context, address: int, name: str) -> bool:
    branch, routine = decode(context.image.read(address + 2, 4)), context.facts.routine(name)
    if routine and core_of(context).is_armv6m:
        return _called_with_link_in_ip(context, address) == routine.address
    if routine is None or branch is None or context.image.read(address, 2) != encode("mov ip, pc").code:
        return False
    return branch.flow is Flow.JUMP and branch.size == 4 and address + 2 + (branch.imm or 0) == routine.address


def checked_vectors(context: Context) -> dict[int, int]:
    image, manifest, table = context.image, context.manifest, context.manifest.vectors
    found = find_table(image.number, image.loaded, [table.end])
    if found != table or table.size > 4 * system.MOST_VECTORS:
        address = found.end if found and found.start == table.start else table.start
        context.report(rules.MEMORY_MAP, address, "this is no vector, or not the table that the core starts from")
    vectors = read_vectors(
        image.number, Range(table.start, min(table.end, table.start + 4 * system.MOST_VECTORS)), manifest.arch
    )
    if table.size < 4 * system.SYSTEM_VECTORS:
        context.report(rules.MEMORY_MAP, table.end, "the table lacks vectors that every core uses")
    if system.HARD_FAULT not in vectors:
        context.report(rules.UNFILTERED_FAULT, table.start + 4 * system.HARD_FAULT, "there is no HardFault handler")
    return {
        number: vector
        for number, vector in vectors.items()
        if number != system.RESET and (number != system.SECURE_FAULT or image.read(vector - 1, 2))
    }


def _add_vectors(context: Context, walker: Walker) -> set[int]:
    """Returns the addresses at which handlers start."""
    table, vectors = context.manifest.vectors, checked_vectors(context)
    starts, core = set[int](), core_of(context)
    for number, vector in vectors.items():
        slot, address = table.start + 4 * number, _handler_start(context, vector - 1)
        starts |= {address, address - 2 * core.is_armv6m}
        if not core.checks and passes_through(context, address, "filter"):
            address += 6
        elif not core.checks and number in _FAULTS:
            context.report(rules.UNFILTERED_FAULT, slot, "a protection fault would go to the firmware's own handler")
        dispatched = passes_through(context, address, "enter")
        if not dispatched:
            walker.bare_handlers.add(address)
            context.report(rules.UNDISPATCHED_HANDLER, slot, f"exception {number} does not pass through the dispatcher")
        walker.add(address + 6 * dispatched, dispatched)
    return starts


def labelled_entries(context: Context) -> set[int]:
    image, entries, pins = context.image, set[int](), set(context.manifest.pins)
    for check in context.facts.routines.values():
        if check.name in routines.CHECKS and {"base", "size", "label"} <= check.parameters.keys():
            base, size, label = (check.parameters[name] for name in ("base", "size", "label"))
            if label != routines.label_word(label & 0xFF):
                context.report(rules.STRAY_LABEL, check.address, "the label does not trap when it is run")
            if not covered(Range(base - 5, base + size - 1), merged(image.loaded, _ALIGNMENT_GAP)):
                context.report(rules.STRAY_LABEL, check.address, "the check looks for labels outside the image")
            for address in image.occurrences(word(label)):
                if address + 4 in pins:
                    entries.add(address + 4)
                elif address % 2 == 0:
                    context.report(rules.STRAY_LABEL, address, "the label occurs where no function is pinned")
    return entries


def _vector_assumptions(image: Image, manifest: Manifest, options: Options) -> Iterator[str]:
    """The manual says that the core starts from the table. That goes without saying only at the start of flash."""
    table, entries = manifest.vectors.start, manifest.vectors.size // 4
    if table % BANK or table != image.loaded[0].start:
        yield f"whatever starts the image does so from its vector table at {table:#010x}"
    interrupts = options.facts.interrupts if options.facts else None
    if interrupts is None or system.SYSTEM_VECTORS + interrupts > entries:
        yield f"the part has no interrupt beyond the {entries} entries of the vector table"


def verify(image: Image, manifest: Manifest, options: Options) -> Derivation:
    context = Context(image, manifest, options)
    check_memory_map(context)
    check_routines(context)
    context.read_resume_table()
    reset = _reset_start(context)
    boot = context.facts.routines.get(reset)
    boot = boot if boot and boot.name == "boot" else None
    check_boot(context, boot)
    part.check_mirrors(context, options.facts, is_guard_closed=not core_of(context).checks)
    if boot:
        part.check_unit(context, options.facts, rules.MPU_SETTINGS, boot.address, boot.parameters.get("regions", 0))
    exempt.check_external(context, context.facts.routine("lookup"))

    walker = Walker(context)
    handlers = _add_vectors(context, walker)
    entries = labelled_entries(context) | context.looked_up_entries(context.facts.routine("lookup"))
    aliases = {routine.address for routine in manifest.routines if routine.name in routines.ALIASES}
    # The hinted functions matter where calls are not checked, and could go to any of them.
    hinted = {span.start for span in manifest.functions} - handlers
    for entry in sorted(entries | hinted | aliases | set(manifest.gates) | (set() if boot else {reset})):
        walker.add(entry)
    walker.run()
    context.report_unused_resume_rows()
    tasks.check_rules(context, options.tasks)

    pointed_to = frozenset({*entries, *(_moved_function(context, entry) for entry in entries)})
    privileged.check_entries(context, options.privileged, pointed_to | handlers, partial(_first_calls, context))

    findings = context.findings.listed(THUMB, image)
    reach = Reach(
        pointed_to,
        frozenset(context.facts.table_targets),
        frozenset(context.facts.setjmp_sites),
        frozenset(context.facts.return_sites),
        frozenset(address for address, routine in context.facts.routines.items() if routine.name in routines.CHECKS),
    )
    assumptions = (
        *_vector_assumptions(image, manifest, options),
        *["the firmware's writes to CCR and FPCCR leave BFHFNMIGN and TS clear"] * context.facts.configures_core,
        *(windows.assumptions(context) if core_of(context).checks else ()),
        *tasks.assumptions(manifest.memory),
        *part.assumptions(options.facts),
        *privileged.assumptions(context),
        *exempt.assumptions(context),
    )
    verdicts = judge(
        findings,
        manifest.claims,
        exempt.conditions(context, task_conditions(manifest.memory.tasks, context.facts.lowers_limit)),
    )
    return Derivation(
        verdicts,
        tuple(findings),
        manifest.memory,
        tuple(context.facts.writable),
        assumptions,
        reach,
        frozenset(context.facts.walked),
        context.facts.stray_stores,
    )
