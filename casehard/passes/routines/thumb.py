"""Fills in the trusted routines for one Cortex-M image, and builds the tables that they read."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from casehard.isa.layout import Address
from casehard.isa.thumb import mpu, system
from casehard.isa.thumb.core import Core
from casehard.isa.thumb.items import Item
from casehard.isa.thumb.operands import WORD
from casehard.isa.thumb.sequences import immediate_above
from casehard.model.exempt import external_parameters
from casehard.model.memory import MemoryMap
from casehard.model.part import Part
from casehard.model.ranges import Range
from casehard.passes.long_jumps import Site
from casehard.passes.routines.shared import AddedRoutines
from casehard.planning.thumb.mpu_plan import MpuPlan
from casehard.rewriter.program import Program
from casehard.rewriter.thumb.link import Additions
from casehard.rewriter.thumb.pins import Pins
from casehard.runtime import thumb as routines
from casehard.runtime.contract import THUMB_CAUSES, Action, LookupRow, SetjmpRow
from casehard.runtime.listing import Target
from casehard.runtime.thumb.records import first_words


class Runtime(AddedRoutines):
    def __init__(
        self, program: Program, memory: MemoryMap, action: str, core: Core, target: Target[Item] | None = None
    ) -> None:
        self.additions, self._target = Additions(), target or routines.target(core, memory)
        super().__init__(program, action, self.additions.aliases)
        self._program, self._memory, self._core = program, memory, core
        record = {"record": memory.records_end} if memory.records else {}
        self._add("violation", stack_top=memory.main_stack.end, action=int(self._action), **record)
        for cause in THUMB_CAUSES:
            self._add(f"violation_{cause}")

    def _add(self, name: str, **parameters: int) -> None:
        self._parameters[name] = parameters
        self.additions.blocks[name] = self._target.assemble(name, parameters)

    def _add_table(self, name: str, rows: Iterable[Sequence[int | Address]]) -> None:
        self.additions.blocks[name] = list(self._table(name, rows))

    def add_call_checks(self, pins: Pins, enforced: bool) -> None:
        base = self._program.vector_table.start + 8  # so that the label's load stays inside the image
        size = immediate_above(max(pins.functions, default=base - 2) + 2 - base)
        for name in ["check_ip"] if self._core.is_armv6m else routines.CHECKS:
            self._add(name, base=base, size=size, label=pins.label or 0)
        self._add(
            "lookup",
            count=len(pins.looked_up),
            enforced=int(enforced),
            **external_parameters(self._program.exempt.external),
        )
        rows = (LookupRow(address + 1, Address(("function", address), 1)) for address in pins.looked_up)
        self._add_table("lookup_table", rows)

    def add_windows(self, windows: Sequence[Range]) -> None:
        """Adds the store check. It stays even if nothing calls it, as the image's own record of what is writable."""
        starts = {f"start_{number}": window.start for number, window in enumerate(windows)}
        ends = {f"end_{number}": window.end for number, window in enumerate(windows)}
        self._add("writable", count=len(windows), **starts, **ends)
        self.additions.kept.add("writable")

    def add_filter(self, enables: Range) -> None:
        self._add("filter", enable_words=enables.size // 4)

    def add_shadow_routines(self, sites: Sequence[Site], may_lose_frames: bool) -> None:
        memory = self._memory
        bounds = {"stack_start": memory.stack.start, "stack_top": memory.main_stack.end}
        if memory.records:
            records = {"records": memory.records.start, "records_end": memory.records_end}
            one_frame = {"one_frame": 1} if self._program.exempt.external_vectors else {}
            self._add("enter", **records, **one_frame, stack_start=memory.stack.start)
            final = {"final_faults": 1} if may_lose_frames and self._core.is_armv6m else {}
            self._add("leave", records=memory.records.start, **final)
        if memory.shadow:
            self._add("restart", **bounds, shadow_start=memory.shadow.start, shadow_end=memory.shadow.end)
        for name in ("switch", "task_start") if memory.tasks else ():
            self._add(name)
        self._add("resume", **bounds, shadow_distance=memory.shadow_distance & WORD)
        rows = (SetjmpRow(Address(site.label, 1), site.cookie_offset, site.cookie) for site in sites)
        self._add_table("resume_table", [*rows, [0]])

    def add_boot(self, arch: str, plan: MpuPlan | None, wipe: bool, moves_vectors: bool, part: Part | None) -> None:
        memory, table = self._memory, self._program.vector_table.start
        writes = [] if self._program.exempt.external_vectors else [(system.VTOR, table)]
        writes += [(memory.virtual_vtor, table)] if moves_vectors and memory.virtual_vtor else []
        writes += first_words(memory).items()
        if plan:
            writes += plan.writes()
        self._add_table("boot_table", [*writes, (0, 0)])
        shadow = memory.shadow if wipe else None
        if shadow and self._action is Action.HOOK:
            self._add("violation", **self._parameters["violation"], shadow_start=shadow.start, shadow_end=shadow.end)
        is_slow = shadow or (memory.tasks and memory.tasks.isolated)
        # Behind a bootloader, that has served the watchdog.
        watchdog = {"watchdog": 1} if is_slow and part and part.early_watchdog and table == 0 else {}
        self._add(
            "boot",
            generation=mpu.generation(arch),
            regions=len(plan.regions) if plan else 0,
            reports=1,  # a missing MPU is a violation like any other
            shadow_start=shadow.start if shadow else 0,
            shadow_end=shadow.end if shadow else 0,
            **watchdog,
        )
        self.additions.aliases["firmware_reset"] = ("function", self._program.vectors[system.RESET])
        self.additions.reset = "boot"
