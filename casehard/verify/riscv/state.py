"""The state of a RISC-V function: its frame, and what its checks have shown."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from casehard.isa.instruction import bits
from casehard.isa.riscv.registers import RA, SP, ZERO
from casehard.model.ranges import Range
from casehard.verify.state import ENTRY_SP, STACK_LIMIT, FrameState, Kind, Value, constant, number


class Derived(NamedTuple):
    """A register that holds (source >> shift) + addend."""

    source: int
    shift: int = 0
    addend: int = 0
    arithmetic: bool = False


@dataclass(slots=True)
class State(FrameState):
    SP: ClassVar[int] = SP

    writable: Sequence[Range] = ()  # the memory that stores may reach; the same in every state
    checked: dict[int, Range] = field(default_factory=dict)  # the offsets from a register that lie in it
    zeros: dict[int, int] = field(default_factory=dict)  # how many of a register's low bits are clear
    ranges: dict[int, Value] = field(default_factory=dict)  # of registers that are known as something else too
    has_left_stack: bool = False  # on every path to here, a kernel has given up its stack
    may_have_left_stack: bool = False  # on some path
    # These last only along a straight line:
    derived: dict[int, Derived] = field(default_factory=dict)
    privileged: bool = False  # MPRV is off
    trap_return: int | None = None  # the last instruction put this in mepc
    table: tuple[int, Range] | None = None  # the last instruction left one of every four addresses in a register

    @staticmethod
    def at_entry(touched: int, link: Value | None, writable: Sequence[Range]) -> State:
        registers: list[Value | None] = [None] * 32
        registers[ZERO], registers[SP], registers[RA] = number(0), ENTRY_SP, link
        return State(registers, touched, writable=writable)

    def copy(self) -> State:
        state = FrameState.copy(self)
        state.writable, state.checked, state.zeros = self.writable, dict(self.checked), dict(self.zeros)
        state.ranges = dict(self.ranges)
        state.has_left_stack, state.may_have_left_stack = self.has_left_stack, self.may_have_left_stack
        return state

    def forget(self, register: int) -> None:
        self.registers[register] = None
        self.checked.pop(register, None)
        self.zeros.pop(register, None)
        self.ranges.pop(register, None)
        if self.derived:
            self.derived = {other: how for other, how in self.derived.items() if register not in (other, how.source)}

    def clobber(self, registers: int) -> None:
        """Forgets each register of a mask."""
        for register in bits(registers):
            self.forget(register)

    def change_stack(self) -> None:
        """Starts afresh, on a stack that a routine has selected."""
        self.restart()
        self.checked, self.ranges, self.derived = {}, {}, {}

    def _range(self, register: int) -> Value | None:
        value = self.registers[register]
        return value if value is not None and value.kind is Kind.NUMBER else self.ranges.get(register)

    def _margins(self, register: int) -> Range | None:
        """Returns the offsets from the register that are known to lie in writable memory."""
        value = self._range(register)
        if value is not None:
            for window in self.writable:
                if value.low in window and value.high in window:
                    return Range(window.start - value.low, window.end - value.high)
        return self.checked.get(register)

    def reaches_only_writable(self, register: int, offsets: Range) -> bool:
        value = self._range(register)
        if value is not None:
            span = Range(value.low + offsets.start, value.high + offsets.end)
            if any(allowed.covers(span) for allowed in self.writable):
                return True
        return register in self.checked and self.checked[register].covers(offsets)

    def join(self, other: State) -> State:
        state = FrameState.join(self, other)
        state.writable, state.has_left_stack = self.writable, self.has_left_stack and other.has_left_stack
        state.may_have_left_stack = self.may_have_left_stack or other.may_have_left_stack
        state.zeros = {register: count for register, count in self.zeros.items() if other.zeros.get(register) == count}
        for register in range(1, 32) if self.writable else ():
            is_lost = (
                constant(state.registers[register]) is None or register in self.checked or register in other.checked
            )
            if is_lost and (mine := self._margins(register)) and (theirs := other._margins(register)):
                state.checked[register] = Range(max(mine.start, theirs.start), min(mine.end, theirs.end))
        return state

    def _restrict(self, register: int, least: int, most: int) -> bool:
        """Learns that a register lies from `least` to `most`. Returns whether that can be."""
        value = self.registers[register]
        if known := self._range(register):
            least, most = max(known.low, least), min(known.high, most)
        if least <= most and (value is None or value.kind in (Kind.NUMBER, Kind.STATUS)):
            self.registers[register] = Value(Kind.NUMBER, least, most)
        elif least <= most and register != SP:
            self.ranges[register] = Value(Kind.NUMBER, least, most)
        return least <= most

    def assume_below(self, first: int, second: int, or_equal: bool, stack_start: int, mask: int) -> bool:
        """Learns from first < second, or first <= second, unsigned. Returns whether that can be."""
        lower, upper = self.registers[first], self.registers[second]
        least, most = constant(lower), constant(upper)
        if SP in (first, second) and STACK_LIMIT in (lower, upper) and or_equal == (second == SP):
            self.compared_with_limit(first == SP)
        elif second == SP and least is not None and upper is not None:
            self.touch(Value(upper.kind, upper.low + stack_start - least))
        elif least is not None:
            return self._restrict(second, least if or_equal else least + 1, mask)
        elif most is not None:
            return self._restrict(first, 0, most if or_equal else most - 1)
        elif upper is not None and upper.kind is Kind.STACK and (known := self._range(first)):
            self.registers[first] = Value(Kind.BELOW, known.low, upper.low)
        return True

    def assume_zero(self, how: Derived, mask: int) -> bool:
        """Learns a source's upper bits from a derived register that is zero. Returns whether that can be."""
        upper, limit = -how.addend, mask + 1 >> how.shift
        if how.shift and ((-limit // 2 <= upper < limit // 2) if how.arithmetic else (0 <= upper < limit)):
            start = upper << how.shift & mask
            return self._restrict(how.source, start, start + (1 << how.shift) - 1)
        return True
