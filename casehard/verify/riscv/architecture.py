"""What the driver needs to know of a RISC-V core: its trap table, its pins and its labels."""

from __future__ import annotations

from collections.abc import Iterator

from casehard.isa.instruction import Flow, Instruction
from casehard.isa.riscv.core import Core
from casehard.isa.riscv.decode import decode
from casehard.isa.riscv.items import parse
from casehard.isa.riscv.registers import T0, ZERO
from casehard.isa.riscv.summary import instruction_set
from casehard.model.manifest import Routine
from casehard.model.options import PMP
from casehard.model.part import Part
from casehard.model.ranges import Range
from casehard.runtime import riscv as routines
from casehard.runtime.contract import TrapRow
from casehard.runtime.listing import Role
from casehard.verify import part, rules, tables
from casehard.verify.context import Context
from casehard.verify.driver import Architecture
from casehard.verify.riscv.trusted import check_pmp, check_trusted, check_windows
from casehard.verify.riscv.walk import RiscVWalker
from casehard.verify.trusted import require_wipes

_MOST_SLOTS = 256  # the routine `vectors` has no more, whatever its parameter says


class RiscV(Architecture):
    LOOKUP = Role.CALL_CHECK

    def __init__(self, context: Context) -> None:
        self.context, self._xlen = context, int(context.manifest.arch[2:])
        self._core = Core.from_isa_string(self._xlen, context.image.isa)
        self.isa = instruction_set(self._xlen, context.image.isa)
        self.reset = context.manifest.vectors.start
        self.boot_address = self.past_pin(self.reset)

    def _decode(self, address: int) -> Instruction | None:
        return decode(self.context.image.read(address, 4), self._core)

    def check_routines(self) -> None:
        check_trusted(self.context, self._xlen)

    def check_isolation(self, boot: Routine | None, facts: Part | None) -> bool:
        context = self.context
        if boot is None:
            context.report(rules.UNDISPATCHED_HANDLER, self.reset, "the entry does not lead to the boot stub")
        require_wipes(context)
        if boot and boot.parameters.get("confined"):
            check_pmp(context, boot)
            part.check_unit(context, facts, rules.PMP_SETTINGS, self.reset, boot.parameters.get("entries", 0))
            return True
        if context.manifest.isolation == PMP:
            context.report(rules.PMP_SETTINGS, self.reset, "the boot stub does not set up the PMP")
        else:
            check_windows(context)
        return False

    def add_handlers(self, boot: Routine | None) -> set[int]:
        """Queues the handlers of the trap table. Each must start by reloading what the dispatcher used."""
        context, settings, starts = self.context, boot.parameters if boot else {}, set[int]()
        self.walker = RiscVWalker(context, self._core, bool(settings.get("confined")), settings.get("gp", 0))
        cores = (Core.least(self._xlen, compressed) for compressed in (True, False))
        listings = (parse(routines.handler_preamble(self._xlen), core) for core in cores)
        preambles = [b"".join(item.code for item in items if isinstance(item, Instruction)) for items in listings]
        has_dispatcher = context.facts.routine(Role.EXCEPTION_ENTRY) is not None
        for row, (handler, _) in context.table_rows("trap_table", len(TrapRow._fields)) if has_dispatcher else ():
            starts.add(handler := handler & ~1)
            preamble = next((code for code in preambles if context.image.read(handler, len(code)) == code), None)
            if preamble is None:
                message = "the handler does not take its registers from the dispatcher"
                context.report(rules.UNDISPATCHED_HANDLER, row, message)
            self.walker.add(handler + len(preamble or b""), dispatched=True)
        return starts

    def labelled_entries(self) -> set[int]:
        context, pins = self.context, set(self.context.manifest.pins)
        if (check := context.facts.routine(Role.CALL_CHECK)) is None or not (size := check.parameters.get("size")):
            return set()
        base, label = check.parameters.get("base", 0), check.parameters.get("label", 0) & 0xFFFF
        if label >> 8 == label & 0xFF or not tables.holds_only_image(context, Range(base - 2, base + size)):
            context.report(rules.STRAY_LABEL, check.address, "the check looks for labels outside the image")
        found = {address + 2 for address in context.image.occurrences(label.to_bytes(2, "little")) if address % 2 == 0}
        entries = {address for address in found if base <= address < base + size}
        for address in entries - pins:
            context.report(rules.STRAY_LABEL, address - 2, "the label occurs where no function is pinned")
        return entries & pins

    def _far_target(self, address: int, link: int) -> int | None:
        """Returns where an `auipc` and a `jalr` that links the register `link` lead, if they stand at the address."""
        upper, jump = self._decode(address), self._decode(address + 4)
        if upper and jump and upper.d and (upper.name, jump.name, jump.d, jump.n) == ("auipc", "jalr", link, upper.d):
            return address + (upper.imm or 0) + (jump.imm or 0) & (1 << self._xlen) - 2
        return None

    def past_pin(self, entry: int) -> int:
        if (jump := self._decode(entry)) and jump.flow is Flow.JUMP:
            return entry + (jump.imm or 0)
        return entry if (target := self._far_target(entry, ZERO)) is None else target

    def first_calls(self, address: int) -> Iterator[int]:
        """Yields the target of each call that links t0: a `jal`, or an `auipc` and a `jalr`."""
        while (first := self._decode(address)) and first.d == T0:
            if first.name == "jal":
                yield address + (first.imm or 0) & (1 << self._xlen) - 2
                address += 4
            elif (target := self._far_target(address, T0)) is not None:
                yield target
                address += 8
            else:
                return

    def assumptions(self, facts: Part | None) -> Iterator[str]:
        devices = self.context.manifest.memory.devices
        yield f"no alias of flash or RAM lies among the devices, {', '.join(map(str, devices))}"
        yield f"the hart starts at {self.reset:#010x}"
        if vectors := self.context.facts.routine(Role.VECTORS):
            slots = min(vectors.parameters.get("slots", 0), _MOST_SLOTS)
            yield f"the part has no interrupt beyond number {slots - 1}"
