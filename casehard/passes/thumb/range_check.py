"""The listing of one inline check: a quick test of the likeliest window, and else a call to the exact one.

str r1, [r0, #8]      →    sub  r3, r0, #RAM
                           cmp  r3, #ROOM
                           blo  1f
                           push {r4-r6}
                           add  r4, r0, #8
                           movs r5, #4
                           bl   writable
                           pop  {r4-r6}
                        1: str  r1, [r0, #8]

An interrupt may rewrite whatever is pushed, so the address and the return address move only between registers.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from casehard.isa.instruction import NO_REGISTER, Access
from casehard.isa.thumb.core import Core
from casehard.isa.thumb.operands import WORD
from casehard.isa.thumb.registers import FLAGS, LOW, LR, NAMES, SP, register_list
from casehard.model.ranges import Range
from casehard.rewriter.program import Node, no_free_register
from casehard.rewriter.thumb.patches import dead_registers, spillable
from casehard.rewriter.thumb.transfer import is_return_address
from casehard.runtime.thumb import WRITABLE_ADDRESS, WRITABLE_REGISTERS, WRITABLE_SIZE

_CHANGED_BY_ROUTINE = (*WRITABLE_REGISTERS, LR)
_SMALL_WINDOW = 4096


class Pointer(NamedTuple):
    """base + (indexer << shift)"""

    base: int
    indexer: int = NO_REGISTER
    shift: int = 0

    @staticmethod
    def of(access: Access) -> Pointer:
        return Pointer(access.base, access.index, access.shift)

    @property
    def registers(self) -> int:
        return 1 << self.base | (0 if self.indexer == NO_REGISTER else 1 << self.indexer)


class Check(NamedTuple):
    listing: str
    spilled: int  # registers that nothing is known of afterwards


def _mask(registers: Sequence[int]) -> int:
    return sum({1 << register for register in registers})


def _saving(registers: list[int], lines: list[str]) -> list[str]:
    """Returns the lines between a push and a pop of these registers."""
    return [f"push {register_list(registers)}", *lines, f"pop {register_list(registers)}"] if registers else lines


def _address(core: Core, register: int, pointer: Pointer, amount: int) -> list[str]:
    """Returns the lines that put the pointer plus `amount` in the register."""
    name, base = NAMES[register], NAMES[pointer.base]
    lines = core.add_constant(name, base, amount)
    if 0 < amount < 8 and register in LOW and pointer.base in LOW:
        lines = [f"adds {name}, {base}, #{amount}"]
    elif len(lines) > 2:
        lines = [f"ldr {name}, ={amount & WORD}", f"add {name}, {name}, {base}"]
    if pointer.indexer != NO_REGISTER:
        scale = f", lsl #{pointer.shift}" if pointer.shift else ""
        lines.append(f"add {name}, {name}, {NAMES[pointer.indexer]}{scale}")
    return lines


def _round_down(room: int) -> tuple[int, int]:
    """Returns the top eight bits of the number, and how far they are shifted."""
    shift = max(0, room.bit_length() - 8)
    return room >> shift, shift


@dataclass(frozen=True)
class Site:
    """Checks, ahead of `node`, the bytes at these offsets from the pointer."""

    node: Node
    pointer: Pointer
    spans: Sequence[Range]
    core: Core

    def _test(self, register: int, lowest: int, room: int, sp_shift: int, needed: int = 1 << 32) -> list[str]:
        """Returns a test that passes pointers from `lowest` up: nearly `room` of them, or just the `needed`."""
        name, (count, shift) = NAMES[register], _round_down(room)
        lines = _address(self.core, register, self.pointer, (sp_shift if self.pointer.base == SP else 0) - lowest)
        if not self.core.is_armv6m or not shift:
            return [*lines, f"cmp {name}, #{count << shift}", "blo checked"]
        if needed <= 1 << room.bit_length() - 1:
            return [*lines, f"lsrs {name}, {name}, #{room.bit_length() - 1}", "beq checked"]
        return [*lines, f"lsrs {name}, {name}, #{shift}", f"cmp {name}, #{count}", "blo checked"]

    def _quick(self, register: int, window: Range, likely_end: int, sp_shift: int) -> list[str]:
        first, end = self.spans[0].start, self.spans[-1].end
        lowest = window.start - (first if window.size < _SMALL_WINDOW else min(first, 0))  # a round one is cheaper
        room = window.end - end - lowest + 1
        return self._test(register, lowest, room, sp_shift, likely_end - lowest) if room > 0 else []

    def _essential(self) -> int:
        """Returns the mask of the registers that must not be spilled: the pointer and the return address."""
        links = [number for number, value in enumerate(self.node.before.registers) if is_return_address(value)]
        return self.pointer.registers | _mask(links) & self.node.live_in

    def _borrow(self, live: int, barred: int, low: bool, spilled: list[int]) -> int:
        """Returns a dead register, or else one that it adds to `spilled`."""
        free = [number for number in dead_registers(live | barred) if number in LOW or not low]
        if free:
            return free[0]
        victims = [number for number in spillable(self.node.before, barred | self._essential()) if number in LOW]
        if not victims:
            raise no_free_register(self.node.address)
        spilled.append(victims[0])
        return victims[0]

    def _exact(self, live: int, sp_shift: int) -> tuple[list[str], list[int]]:
        """Returns the lines that call the routine `writable` for each span, and the registers that they spill."""
        in_the_way = [number for number in _CHANGED_BY_ROUTINE if live >> number & 1]
        parked = [number for number in in_the_way if number == LR or self._essential() >> number & 1]
        spilled, homes = [number for number in in_the_way if number not in parked], dict[int, int]()
        for number in parked:
            homes[number] = self._borrow(live, _mask([*_CHANGED_BY_ROUTINE, *homes.values()]), False, spilled)
        base, index, shift = self.pointer
        pointer = Pointer(homes.get(base, base), homes.get(index, index), shift)
        lines = [f"mov {NAMES[home]}, {NAMES[number]}" for number, home in homes.items()]
        for span in self.spans:
            offset, size = span.start + (sp_shift + 4 * len(spilled) if base == SP else 0), NAMES[WRITABLE_SIZE]
            lines += _address(self.core, WRITABLE_ADDRESS, pointer, offset)
            lines.append(f"movs {size}, #{span.size}" if span.size < 256 else self.core.load_constant(size, span.size))
            lines.append("bl writable")
        lines += [f"mov {NAMES[number]}, {NAMES[home]}" for number, home in homes.items()]
        return _saving(spilled, lines), spilled

    def _scratch(self) -> tuple[int, int | None, list[int]]:
        """Returns a register to work in, one for the flags if they are live, and which of them must be spilled."""
        live, spilled = self.node.live_in, list[int]()
        work = self._borrow(live, 0, self.core.is_armv6m, spilled)
        return work, self._borrow(live, 1 << work, False, spilled) if live & FLAGS else None, spilled

    @staticmethod
    def _keeping_flags(register: int | None, lines: list[str]) -> list[str]:
        if register is None:
            return lines
        return [f"mrs {NAMES[register]}, apsr", *lines, f"msr apsr_nzcvq, {NAMES[register]}"]

    def check(self, window: Range, likely_end: int) -> Check:
        """Returns the usual check. Its quick test covers the window up to `likely_end`, if it can."""
        work, flags, spilled = self._scratch()
        live = self.node.live_in & ~(1 << work) | (0 if flags is None else 1 << flags)
        exact, also_spilled = self._exact(live, 4 * len(spilled))
        lines = [*self._quick(work, window, likely_end, 4 * len(spilled)), *exact, "checked:"]
        return Check("\n".join(_saving(spilled, self._keeping_flags(flags, lines))), _mask([*spilled, *also_spilled]))

    def check_without_stores(self, windows: Sequence[Range]) -> Check:
        """Returns the check for an exclusive store. A quick test from each end covers a window exactly."""
        work, flags, spilled = self._scratch()
        if spilled:
            raise no_free_register(self.node.address)
        lines = []
        for window in windows:
            lowest = window.start - self.spans[0].start
            if (room := window.end - self.spans[-1].end - lowest + 1) > 0:
                count, shift = _round_down(room)
                for start in dict.fromkeys((lowest, lowest + room - (count << shift))):
                    lines += self._test(work, start, room, 0)
        return Check("\n".join(self._keeping_flags(flags, [*lines, "b violation_store", "checked:"])), 0)

    def check_equal(self, values: dict[int, int]) -> Check:
        """Returns the check for a system register that only a store which names it may write."""
        work, flags, spilled = self._scratch()
        lines = []
        for register, value in values.items():
            lines += [self.core.load_constant(NAMES[work], value), f"cmp {NAMES[register]}, {NAMES[work]}"]
            lines.append("bne violation_store")
        return Check("\n".join(_saving(spilled, self._keeping_flags(flags, lines))), _mask(spilled))
