"""Watches the original image run: puts the hooks on and takes them off, and joins what they saw into evidence."""

from __future__ import annotations

from typing import Any

import unicorn

from casehard.emulation.boot_test.control_flow import ControlFlow
from casehard.emulation.boot_test.machine import Machine
from casehard.emulation.boot_test.memory_use import MemoryUse
from casehard.emulation.boot_test.stacks import Stacks
from casehard.model.evidence import Evidence
from casehard.model.ranges import merged

_BLOCK_EFFORT, _FLUSH_EFFORT = 0.8, 3000


class Observer:
    """Hooks that watch a run. They make it twenty times slower, so `look_away` takes them off until new code runs."""

    def __init__(self, machine: Machine) -> None:
        self._machine, self._cpu, self._trace = machine, machine.cpu, machine.trace
        self._flow, self.memory = ControlFlow(machine), MemoryUse(machine)
        self._stacks = Stacks(machine, self._flow)
        self._hooks: list[int] = []
        self._previous = 0  # the end of the block that ran last; 0 where that is not known
        self._last_new_code = 0.0
        machine.on_start, machine.on_exception, machine.on_resume = self._on_start, self._on_exception, self._on_resume
        self.watch()

    @property
    def last_news(self) -> float:
        """The effort at which new code last ran, or something was last copied."""
        return max(self._last_new_code, self.memory.last_copy)

    def watch(self) -> None:
        """Hooks every block and every load from flash, and the stores to RAM while start-up may still be copying."""
        self._unhook(self.memory.store_hooks, self._hooks)
        self._hooks = [self._cpu.hook(unicorn.UC_HOOK_BLOCK, self._on_block)]
        for span in merged([*self._machine.board.flash, *self._machine.image.loaded]):
            self._hooks.append(self._cpu.hook(unicorn.UC_HOOK_MEM_READ, self.memory.on_load, span))
        for span in self._machine.board.ram if self.memory.stores_left > 0 else ():
            self.memory.store_hooks.append(self._cpu.hook(unicorn.UC_HOOK_MEM_WRITE, self.memory.on_store, span))
        self._cpu.unicorn.ctl_flush_tb()
        self._trace.effort += _FLUSH_EFFORT
        self.is_watching = True

    def look_away(self) -> None:
        """Leaves only a hook on the translation of code, which calls `watch` again once the code is new."""
        self._unhook(self.memory.store_hooks, self._hooks)
        self._hooks = [self._cpu.hook(unicorn.UC_HOOK_EDGE_GENERATED, self._on_translation)]
        self._cpu.unicorn.ctl_flush_tb()
        self.is_watching = False

    def _unhook(self, *hook_lists: list[int]) -> None:
        for hooks in hook_lists:
            for hook in hooks:
                self._cpu.unicorn.hook_del(hook)
            hooks.clear()

    def between_slices(self) -> None:
        if self.memory.stores_left <= 0:
            self._unhook(self.memory.store_hooks)
        self._stacks.sample(self._previous)

    def _on_start(self) -> None:
        self._previous = 0  # the last block may not have run to its end

    def _on_translation(self, _unicorn: object, block: Any, _previous: object, _data: object) -> None:
        if block.pc not in self._flow.code:
            self._machine.stop_for(self._watch_again)

    def _watch_again(self) -> None:
        self._flow.add_unseen_call()
        self.watch()
        self._last_new_code = self._trace.effort

    def _on_block(self, _unicorn: object, address: int, size: int, _data: object) -> None:
        self._trace.effort += _BLOCK_EFFORT
        source, self._previous = self._previous, address + size
        if (source, address) not in self._flow.edges:
            if source or address not in self._flow.code:
                self._last_new_code = self._trace.effort
            self._flow.add_edge(source, address, address + size)
            self._stacks.sample(source)

    def _on_exception(self, suspended_at: int, handler: int) -> None:
        self._previous = 0
        self._flow.suspended.update(range(suspended_at, suspended_at + 6, 2))  # a handler may skip an instruction
        self._flow.handlers.add(handler)

    def _on_resume(self, address: int) -> None:
        self._previous = 0
        self._flow.resumed.add(address)
        self._stacks.has_switched |= address not in self._flow.suspended

    def results(self) -> tuple[Evidence, set[int]]:
        """The evidence, and the entries of the functions that ran."""
        flow, memory, stacks = self._flow, self.memory, self._stacks.extents()
        memory.note_pointers()
        targets, entries, return_addresses = flow.results()
        stacked, tasks = return_addresses | flow.suspended, flow.resumed - flow.suspended
        variables = (word for word, place in memory.pointers.items() if not any(place in stack for stack in stacks))
        evidence = Evidence(
            targets=targets,
            reads=memory.reads(),
            copies=tuple(copy for copy in memory.copies() if not any(copy.target in stack for stack in stacks)),
            pointers=frozenset(word for word in variables if word & ~1 not in stacked),
            ram_written=tuple(memory.ram_written()),
            flash_written=tuple(merged(memory.flash_written())),
            stacks=tuple(stacks),
            vector_tables=frozenset(self._machine.vector_tables),
            handlers=frozenset(flow.handlers),
            tasks=frozenset(tasks),
        )
        return evidence, entries | tasks
