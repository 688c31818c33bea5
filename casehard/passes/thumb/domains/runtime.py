"""The routines and tables that the pass domains adds."""

from __future__ import annotations

from collections.abc import Sequence

from casehard.isa.layout import Address
from casehard.isa.thumb import system
from casehard.isa.thumb.core import Core
from casehard.model.memory import MemoryMap
from casehard.passes.routines.thumb import Runtime
from casehard.planning.thumb.domains.tables import Tables
from casehard.rewriter.program import Function, Program
from casehard.runtime import domains as routines
from casehard.runtime.domains.layout import ROWS, SERVICES, STEPS, WINDOWS, Layout


class DomainRuntime(Runtime):
    def __init__(self, program: Program, memory: MemoryMap, action: str, layout: Layout) -> None:
        self._layout = layout
        super().__init__(program, memory, action, Core(), routines.target(layout, memory))

    def add_switches(self, tables: Tables, services: Sequence[Function]) -> None:
        """Adds the routines that switch between tasks and the kernel, and the tables that they read."""
        self._add(routines.BOOT, vectors=self._program.vector_table.start, reports=1, fpu=int(self._layout.has_fpu))
        for name in routines.SWITCHES:
            self._add(name)
        self.additions.aliases["firmware_reset"] = ("function", self._program.vectors[system.RESET])
        self.additions.reset = routines.BOOT
        self._add_table(ROWS, [tables.rows])
        self._add_table(WINDOWS, [tables.windows])
        if self._layout.has_handlers:
            self._add_table(STEPS, [tables.steps])
        bodies = (Address(service.symbol, routines.BEHIND_TRAP) for service in services)
        self._add_table(SERVICES, [[*bodies, 0]])
        for number, service in enumerate(services):
            self._parameters[name := f"{routines.SERVICE}{number}"] = {}
            self.additions.aliases[name] = service.symbol
