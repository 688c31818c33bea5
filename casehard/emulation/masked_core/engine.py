"""Keeps the translations, and runs them on Unicorn."""

from __future__ import annotations

import ctypes
import struct
from collections import defaultdict
from typing import TYPE_CHECKING, NamedTuple

from casehard.emulation.masked_core import host
from casehard.emulation.masked_core.fetch import Fetcher
from casehard.emulation.masked_core.memory import LINE, PAGE, RAM_START, Memory, covering, zeroed
from casehard.emulation.masked_core.state import State
from casehard.emulation.masked_core.translation import LONGEST_RUN, Handover, Translation

if TYPE_CHECKING:
    from unicorn.unicorn_py3.unicorn import Uc

_ENTRY = struct.Struct("<4I")
_MOST_AT_ONCE = 1 << 24  # Python hears of Ctrl-C only between two visits to Unicorn

_Key = tuple[int, int, int]  # pc, mask, and the most instructions that it may take


class _Placed(NamedTuple):
    length: int
    address: int


def _packed(code: host.Code) -> bytes:
    return struct.pack(f"<{len(code)}I", *code)


class Engine:
    def __init__(self, state: State, memory: Memory, fetcher: Fetcher) -> None:
        self._state, self._memory, self._fetcher = state, memory, fetcher
        self._shared_page = zeroed(PAGE)
        self.shared = memoryview(self._shared_page)[-host.SHARED_SIZE :].cast("I")
        memory.on_code_change = self._drop_line
        self._start_afresh()

    def run(self, budget: int) -> bool:
        """Retires up to `budget` instructions. True if it stopped short, at one that the interpreter must take."""
        state, shared = self._state, self.shared
        budget = min(budget, _MOST_AT_ONCE)
        placed = self._find(state.pc, state.mask, LONGEST_RUN)
        if not placed.length:
            return True
        _ENTRY.pack_into(self._table, host.table_offset(state.pc), state.pc, state.mask, *placed)
        if placed.length > budget:
            placed = self._find(state.pc, state.mask, budget)
        shared[host.STEPS], shared[host.RESUME] = budget, placed.address
        self._unicorn.emu_start(host.ENTER, host.STOP)
        retired, left_from = budget - shared[host.STEPS], shared[host.LEFT_FROM]
        if left_from:
            state.pc, state.mask, in_run = self._handovers[left_from]
            retired += in_run
        else:
            state.pc, state.mask = shared[host.PC], shared[host.MASK]
        state.retired += retired
        return bool(left_from) and retired < budget

    def _find(self, pc: int, mask: int, most: int) -> _Placed:
        """The translation that starts at this pc with this mask. It is made at first use."""
        key = pc, mask, most
        placed = self._placed.get(key)
        if placed is None:
            translation = Translation(self._fetcher, *key)
            if not translation.length and translation.end == pc:  # the fetch failed, and may not next time
                return _Placed(0, host.MISS)
            placed = self._place(translation)
            self._placed[key] = placed
            for line in covering(pc, translation.end - pc, LINE):
                self._by_line[line].append(key)
        return placed

    def _place(self, translation: Translation) -> _Placed:
        """Puts a translation into Unicorn's memory.

        No address is used twice, so what Unicorn has compiled is never stale.
        """
        code = _packed(translation.code)
        if self._code.tell() + len(code) > host.CODE_SIZE:
            self._start_afresh()
        address = host.CODE + self._code.tell()
        self._code.write(code)
        self._handovers.update({address + offset: handover for offset, handover in translation.handovers.items()})
        return _Placed(translation.length, address)

    def _drop_line(self, line: int) -> None:
        """Forgets the translations that depend on a line of memory which has changed."""
        for key in self._by_line.pop(line, ()):
            if self._placed.pop(key, None):
                _ENTRY.pack_into(self._table, host.table_offset(key[0]), 0, 0, 0, host.MISS)

    def _start_afresh(self) -> None:
        self._placed: dict[_Key, _Placed] = {}
        self._by_line: defaultdict[int, list[_Key]] = defaultdict(list)
        self._handovers: dict[int, Handover] = {}
        self._code, self._table = zeroed(host.CODE_SIZE), zeroed(host.TABLE_SIZE)
        self._unicorn = self._new_unicorn()

    def _new_unicorn(self) -> Uc:
        from unicorn import unicorn_const as const
        from unicorn.unicorn_py3.unicorn import Uc

        unicorn = Uc(const.UC_ARCH_RISCV, const.UC_MODE_RISCV32)
        runs, stores = const.UC_PROT_READ | const.UC_PROT_EXEC, const.UC_PROT_READ | const.UC_PROT_WRITE
        unicorn.mem_map(0, PAGE, runs)
        for address, code in host.routines().items():
            unicorn.mem_write(address, _packed(code))
        for address, buffer, permissions in (
            (host.CODE, self._code, runs),
            (host.TABLE, self._table, const.UC_PROT_READ),
            (host.RIGHTS - PAGE, self._shared_page, stores),
            (host.RIGHTS, self._memory.rights, const.UC_PROT_READ),
            (RAM_START, self._memory.data, stores),
        ):
            unicorn.mem_map_ptr(address, len(buffer), permissions, ctypes.addressof(ctypes.c_char.from_buffer(buffer)))
        return unicorn
