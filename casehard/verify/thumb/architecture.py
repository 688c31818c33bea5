"""What the driver needs to know of a Cortex-M: its vector table, its pins and its labels."""

from __future__ import annotations

from collections.abc import Iterator

from casehard.isa.instruction import Flow
from casehard.isa.layout import word
from casehard.isa.thumb import system
from casehard.isa.thumb.arithmetic import literal_base
from casehard.isa.thumb.decode import decode
from casehard.isa.thumb.encode import encode
from casehard.isa.thumb.registers import PC
from casehard.isa.thumb.summary import THUMB
from casehard.isa.thumb.vectors import find_table, read_vectors
from casehard.model.manifest import Routine
from casehard.model.memory import BANK
from casehard.model.part import Part
from casehard.model.ranges import Range
from casehard.runtime import thumb as routines
from casehard.runtime.listing import Role, role_of
from casehard.verify import part, rules, tables
from casehard.verify.context import Context
from casehard.verify.driver import Architecture
from casehard.verify.thumb import interrupts, windows
from casehard.verify.thumb.boot import check_boot
from casehard.verify.thumb.trusted import check_memory_map, check_routines, core_of
from casehard.verify.thumb.walk import ThumbWalker

_FAULTS = (system.HARD_FAULT, system.MEM_MANAGE, system.BUS_FAULT)
_ROUTINE_CALL_SIZE = 6  # at the start of a handler


def past_branches(context: Context, address: int) -> int:
    """Returns where a pin leads. A pin is a branch, or a short branch to one."""
    for _ in range(2):
        branch = decode(context.image.read(address, 4))
        if branch is None or branch.flow is not Flow.JUMP or address in context.facts.routines:
            break
        address += branch.imm or 0
    return address


def _called_with_link_in_ip(context: Context, address: int) -> int | None:
    """Returns the target of a `mov ip, lr; bl`, if that stands at the address."""
    call = decode(context.image.read(address + 2, 4))
    keeps_link = context.image.read(address, 2) == encode("mov ip, lr").code
    return address + 2 + (call.imm or 0) if keeps_link and call and call.flow is Flow.CALL else None


def _handler_start(context: Context, address: int) -> int:
    """Returns where a vector's pin leads. On ARMv6-M that may be `mov ip, lr; bl`, to a `mov lr, ip`."""
    address = past_branches(context, address)
    target = _called_with_link_in_ip(context, address) if core_of(context).is_armv6m else None
    return target + 2 if target is not None and context.image.read(target, 2) == encode("mov lr, ip").code else address


def _passes_through(context: Context, address: int, role: Role) -> bool:
    """Returns whether the code at `address` starts by calling the routine that has this role."""
    branch, routine = decode(context.image.read(address + 2, 4)), context.facts.routine(role)
    if routine and core_of(context).is_armv6m:
        return _called_with_link_in_ip(context, address) == routine.address
    if routine is None or branch is None or context.image.read(address, 2) != encode("mov ip, pc").code:
        return False
    return branch.flow is Flow.JUMP and branch.size == 4 and address + 2 + (branch.imm or 0) == routine.address


def checked_vectors(context: Context) -> dict[int, int]:
    """Checks the vector table, and returns the vectors of all handlers by exception number."""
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
    # An older core's boot ROM may want a checksum in this slot. But the manifest may be wrong about the core.
    secure_fault = image.number(slot := table.start + 4 * system.SECURE_FAULT) or 0
    is_used = "armv8m" in (manifest.arch, image.arch) or any(secure_fault in ram for ram in manifest.memory.ram)
    if is_used and secure_fault & 1 and secure_fault < system.PRIVATE_BUS.start and manifest.arch != "armv6m":
        vectors[system.SECURE_FAULT] = secure_fault
        if not image.read(secure_fault - 1, 2):
            context.report(rules.MEMORY_MAP, slot, "the SecureFault vector leads out of the image")
    return {number: vector for number, vector in vectors.items() if number != system.RESET}


def labelled_entries(context: Context) -> set[int]:
    image, entries, pins = context.image, set[int](), set(context.manifest.pins)
    for check in context.facts.routines.values():
        if role_of(check.name) is Role.CALL_CHECK and {"base", "size", "label"} <= check.parameters.keys():
            base, size, label = (check.parameters[name] for name in ("base", "size", "label"))
            if label != routines.label_word(label & 0xFF):
                context.report(rules.STRAY_LABEL, check.address, "the label does not trap when it is run")
            if not tables.holds_only_image(context, Range(base - 5, base + size - 1)):
                context.report(rules.STRAY_LABEL, check.address, "the check looks for labels outside the image")
            for address in image.occurrences(word(label)):
                if address + 4 in pins:
                    entries.add(address + 4)
                elif address % 2 == 0:
                    context.report(rules.STRAY_LABEL, address, "the label occurs where no function is pinned")
    return entries


class CortexM(Architecture):
    LOOKUP, isa = Role.LOOKUP, THUMB

    def __init__(self, context: Context) -> None:
        self.context, self._core = context, core_of(context)
        pin = past_branches(context, (context.image.number(context.manifest.vectors.start + 4) or 0) & ~1)
        target = _called_with_link_in_ip(context, pin) if self._core.is_armv6m else None
        self.reset = self.boot_address = pin if target is None else target

    def check_routines(self) -> None:
        check_memory_map(self.context)
        check_routines(self.context)

    def check_isolation(self, boot: Routine | None, facts: Part | None) -> bool:
        check_boot(self.context, boot)
        if boot:
            part.check_unit(self.context, facts, rules.MPU_SETTINGS, boot.address, boot.parameters.get("regions", 0))
        return not self._core.checks

    def add_handlers(self, boot: Routine | None) -> set[int]:
        context, core, starts = self.context, self._core, set[int]()
        self.walker = walker = ThumbWalker(context)
        for number, vector in checked_vectors(context).items():
            slot, address = context.manifest.vectors.start + 4 * number, _handler_start(context, vector - 1)
            starts |= {address, address - 2} if core.is_armv6m else {address}
            if not core.checks and _passes_through(context, address, Role.FAULT_FILTER):
                address += _ROUTINE_CALL_SIZE
            elif not core.checks and number in _FAULTS:
                message = "a protection fault would go to the firmware's own handler"
                context.report(rules.UNFILTERED_FAULT, slot, message)
            if _passes_through(context, address, Role.EXCEPTION_ENTRY):
                walker.add(address + _ROUTINE_CALL_SIZE, dispatched=True)
            else:
                walker.bare_handlers.add(address)
                walker.add(address)
                message = f"exception {number} does not pass through the dispatcher"
                context.report(rules.UNDISPATCHED_HANDLER, slot, message)
        return starts

    def labelled_entries(self) -> set[int]:
        return labelled_entries(self.context)

    def past_pin(self, entry: int) -> int:
        image, address = self.context.image, past_branches(self.context, entry)
        load = decode(image.read(address + 2, 2)) if self._core.is_armv6m else None
        if load and load.access and load.access.base == PC and image.read(address + 8, 2) == encode("bx ip").code:
            return (image.number(literal_base(address + 2) + load.access.offset) or 0) & ~1
        return address

    def first_calls(self, address: int) -> Iterator[int]:
        """Yields the target of each `mov ip, lr; bl; mov lr, ip`."""
        while (callee := _called_with_link_in_ip(self.context, address)) is not None:
            yield callee
            address += 8
            if self.context.image.read(address - 2, 2) != encode("mov lr, ip").code:
                return

    def assumptions(self, facts: Part | None) -> Iterator[str]:
        context, vectors = self.context, self.context.manifest.vectors
        # That the core starts from the table goes without saying only at the start of flash.
        if vectors.start % BANK or vectors.start != context.image.loaded[0].start:
            yield f"whatever starts the image does so from its vector table at {vectors.start:#010x}"
        yield from interrupts.assumptions(context)
        if context.facts.configures_core:
            yield "the firmware's writes to CCR and FPCCR leave BFHFNMIGN and TS clear, and STKALIGN set"
        if self._core.checks:
            yield from windows.assumptions(context)
