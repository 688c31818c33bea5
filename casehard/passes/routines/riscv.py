"""Fills in the trusted routines for one RISC-V image, and builds the tables that they read."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence

from casehard.isa.layout import Address
from casehard.isa.riscv.items import Item, parse
from casehard.model.errors import InputError
from casehard.model.exempt import external_parameters
from casehard.model.ranges import Range, align_up
from casehard.passes.long_jumps import Site
from casehard.passes.routines.shared import AddedRoutines
from casehard.planning.plan import Plan
from casehard.rewriter.riscv.lift import RiscVProgram
from casehard.rewriter.riscv.link import Pins
from casehard.runtime import riscv as routines
from casehard.runtime.contract import RISC_V_CAUSES, LookupRow, SetjmpRow, TrapRow
from casehard.runtime.listing import Role, role_of

_FOR_TASKS = ("switch", "start", "task_start", "trap_stack", "drop_stack", "leave_main")


class Runtime(AddedRoutines):
    def __init__(self, program: RiscVProgram, plan: Plan, action: str) -> None:
        if action == "reset":
            raise InputError("RISC-V has no reset that all parts share; give --on-violation a function that makes one")
        self._program, self._plan, memory = program, plan, plan.memory
        self._target = routines.target(program.core.xlen, memory)
        self._tables: dict[str, list[Item]] = {}
        self.aliases: dict[str, Hashable] = {
            f"function_{address:x}": ("function", address) for address in program.functions
        }
        self.aliases["firmware_reset"] = ("function", program.image.entry)
        super().__init__(program, action, self.aliases)
        # Only checks rely on gp: the PMP needs no proof of where a store goes.
        gp = program.gp if program.gp and plan.checks else 0
        self._mode = {"confined": int(bool(plan.pmp)), "gp": gp}
        self._stack = {"stack_start": memory.stack.start, "stack_top": memory.main_stack.end}
        record = {"records_end": memory.records_end} if memory.records else {}
        self._add(
            "violation", stack_top=memory.main_stack.end, action=int(self._action), shadow_end=0, **self._mode, **record
        )
        for cause in RISC_V_CAUSES:
            self._add(f"violation_{cause}")
            self._add(f"violation_{cause}{routines.IN_TRAP}")

    def _add(self, name: str, **parameters: int) -> None:
        self._parameters[name] = {"compressed": int(self._program.core.alignment == 2), **parameters}

    def add_stub(self, name: str, listing: str) -> None:
        """Adds code that is not trusted: the verifier walks it as a function."""
        self._tables[name] = parse(listing, self._program.core)

    def _add_table(self, name: str, rows: Iterable[Sequence[int | Address]]) -> None:
        self._tables[name] = list(self._table(name, rows))

    def items(self, name: Hashable) -> list[Item] | None:
        """Returns the routine or table of that name for the linker, or None if there is none."""
        if not isinstance(name, str) or name in self._tables:
            return self._tables.get(str(name))
        if role_of(name) is Role.STORE_CHECK:
            writable, ram = self._plan.isolation.writable, self._plan.memory.ram
            windows = sorted(writable, key=lambda span: not any(map(span.overlaps, ram)))
            bounds = {f"{edge}{n}": getattr(span, edge) for n, span in enumerate(windows) for edge in ("start", "end")}
            self._add(name, windows=len(windows), **bounds)
        return self._target.assemble(name, self._parameters[name]) if name in self._parameters else None

    def window_of(self, pins: Pins) -> Range:
        """Returns where the check looks for labels. A round size takes one instruction less."""
        start, end = min(pins.functions, default=0), max(pins.functions, default=-2) + 2
        rounded = start + align_up(end - start, 4096)
        return Range(
            start, rounded if len(self._program.image.read(start, rounded - start)) == rounded - start else end
        )

    def add_call_check(self, pins: Pins, label: int, enforced: bool) -> None:
        window = self.window_of(pins)
        self._add(
            "check",
            base=window.start,
            size=window.size,
            label=label,
            count=len(pins.looked_up),
            enforced=int(enforced),
            **external_parameters(self._program.exempt.external),
        )
        self._add_table(
            "lookup_table", (LookupRow(address, Address(("function", address))) for address in pins.looked_up)
        )

    def _add_dispatcher(self, records: Range) -> int:
        """Returns 0 for firmware without handlers, 1 for direct mode and 2 for vectored."""
        vectors, shared = self._program.trap_vectors, {**self._mode, "records": records.start}
        self._add("trap", **self._mode, stack_start=self._stack["stack_start"])
        # A core that needs mtvec aligned has made the firmware do so.
        alignment = min((key & -key for key in vectors if key and not key & 1), default=4)
        self._add(
            "enter",
            **shared,
            records_end=max(0, self._plan.memory.records_end),
            stack_start=self._stack["stack_start"],
            alignment=min(alignment, 256),
        )
        self._add("leave", **shared)
        for name in _FOR_TASKS if self._plan.memory.tasks else ():
            self._add(name, **self._mode, alignment=min(alignment, 256))
        self._add_table(
            "trap_table",
            [*(TrapRow(Address(("handler", target)), key) for key, target in sorted(vectors.items())), [0]],
        )
        slots = sum(key & 1 for key in vectors)
        self._add("vectors", slots=max(slots, self._program.core.xlen))
        return 2 if slots else int(bool(vectors))

    def add_boot(self, sites: Sequence[Site]) -> None:
        memory, entries = self._plan.memory, self._plan.pmp.entries if self._plan.pmp else ()
        records, shadow = memory.records or Range(0, 0), memory.shadow or Range(0, 0)
        wiped = {"shadow_start": shadow.start, "shadow_end": shadow.end} if sites else {"shadow_end": 0}
        self._parameters["violation"] |= wiped
        self._add("restart", **self._mode, **self._stack, **wiped, records=records.start)
        self._add("resume", **self._mode, **self._stack, shadow_start=shadow.start, records=records.start)
        self._add_table(
            "resume_table", [*(SetjmpRow(Address(site.label), site.cookie_offset, site.cookie) for site in sites), [0]]
        )
        settings = {f"{key}{n}": value for n, entry in enumerate(entries) for key, value in entry._asdict().items()}
        settings |= {"entries": len(entries), **wiped}
        dispatch = self._add_dispatcher(records)
        self._add(
            "boot", **self._mode, stack_top=memory.main_stack.end, records=records.start, dispatch=dispatch, **settings
        )
