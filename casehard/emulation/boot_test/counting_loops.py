"""Wakes the core from a loop that counts in RAM, as idle tasks do. Both images reach a given count in one state."""

from __future__ import annotations

from collections import defaultdict
from itertools import pairwise

import unicorn

from casehard.emulation.boot_test.machine import Machine
from casehard.emulation.boot_test.trace import Kind
from casehard.model.ranges import Range

_SAMPLE = 400  # instructions
_FRAMES = 1024  # bytes above sp, where a counter is rather a local variable


class Alarm:
    """Raises an interrupt when a value is stored to an address."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._awaited: tuple[int, int] | None = None
        self._hooked: set[int] = set()

    def set(self, address: int, value: int) -> None:
        self._awaited = address, value
        if address not in self._hooked:
            self._hooked.add(address)
            self._machine.cpu.hook(unicorn.UC_HOOK_MEM_WRITE, self._on_store, Range(address, address + 1))

    def _on_store(self, _unicorn: object, _access: int, address: int, _size: int, value: int, _data: object) -> None:
        machine = self._machine
        machine.trace.effort += 2
        machine.after_memory_hook()
        if (awaited := self._awaited) == (address, value & 0xFFFF_FFFF) and awaited:
            self._awaited = None
            machine.stop_for(lambda: machine.wake(Kind.WAKE_FROM_COUNTING, *awaited))

    def set_by_counter(self) -> None:
        """Runs on a little. If a variable only goes up by one meanwhile, the alarm is set for its next value."""
        machine, stored = self._machine, defaultdict[int, list[int]](list)

        def on_store(_unicorn: object, _access: int, address: int, size: int, value: int, _data: object) -> None:
            machine.trace.effort += 2
            machine.after_memory_hook()
            if size == 4:
                stored[address].append(value & 0xFFFF_FFFF)

        hooks = [machine.cpu.hook(unicorn.UC_HOOK_MEM_WRITE, on_store, span) for span in machine.board.ram]
        machine.execute(_SAMPLE)
        for hook in hooks:
            machine.cpu.unicorn.hook_del(hook)
        sp = machine.cpu.get(machine.sp_register)
        for address, values in stored.items():
            counts = len(values) > 2 and all(new == old + 1 for old, new in pairwise(values))
            if counts and not 0 <= address - sp < _FRAMES:
                self.set(address, values[-1] + 1)
                return
