"""The state of a Thumb function: its frame, and what its comparisons have shown."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from casehard.isa.thumb.registers import EQ, HI, HS, LO, LR, LS, SP
from casehard.model.ranges import Range
from casehard.verify.state import ENTRY_SP, STACK_LIMIT, WORD, FrameState, Kind, Value, constant, number
from casehard.verify.thumb.checked_pointers import CheckedPointers


@dataclass(slots=True)
class State(FrameState):
    SP: ClassVar[int] = SP

    compared: tuple[int, int, int] | None = None  # the flags come from (register, register or -1, immediate)
    bounded: tuple[int, int] | None = None  # (register, most), from the last upper bound
    probed: tuple[int, int] | None = None  # the last instruction read (register, offset) without privilege
    checked: CheckedPointers | None = None  # under `checks`

    @staticmethod
    def at_entry(touched: int, link: Value | None) -> State:
        registers: list[Value | None] = [None] * 16
        registers[SP], registers[LR] = ENTRY_SP, link
        return State(registers, touched)

    def copy(self) -> State:
        state = FrameState.copy(self)
        state.compared, state.bounded, state.checked = self.compared, self.bounded, self.checked
        return state

    def join(self, other: State) -> State:
        state = FrameState.join(self, other)
        state.compared = self.compared if self.compared == other.compared else None
        state.bounded = self.bounded if self.bounded == other.bounded else None
        state.checked = self.checked and other.checked and self.checked.join(other.checked)
        return state

    def forget_tests(self) -> None:
        """Forgets all that comparisons, probes and inline checks have shown."""
        self.compared = self.bounded = self.probed = None
        self.checked = self.checked and CheckedPointers()

    def assume(self, condition: int, stack_start: int, windows: Sequence[Range]) -> None:
        """Learns what the last comparison and this condition say about a register. `windows` are writable."""
        if self.checked:
            self.checked = self.checked.assuming(condition, windows)
        if self.compared is None or condition not in (EQ, HS, LO, HI, LS):
            return
        register, other, immediate = self.compared
        value, bound = self.registers[register], number(immediate) if other < 0 else self.registers[other]
        limit = constant(bound)
        upper = None if limit is None else {LO: limit - 1, LS: limit}.get(condition)
        if self.checked and upper is not None:
            self.checked = self.checked.at_most(register, upper, windows)
        if register == SP:
            if bound == STACK_LIMIT and condition in (HS, LO):
                self.compared_with_limit(condition == LO)
            if limit is not None and condition in (HS, HI) and value is not None:
                self.touch(Value(value.kind, value.low + stack_start - limit))
            return
        if value is not None and value.kind in (Kind.STACK, Kind.RETURN):
            return
        low, high = (value.low, value.high) if value is not None and value.kind is Kind.NUMBER else (0, WORD)
        if limit is not None:
            self.bounded = self.bounded if upper is None else (register, upper)
            least = {EQ: limit, HS: limit, HI: min(limit + 1, WORD)}.get(condition, 0)
            most = {EQ: limit, LS: limit, LO: max(limit - 1, 0)}.get(condition, WORD)
            if max(low, least) <= min(high, most):
                self.registers[register] = Value(Kind.NUMBER, max(low, least), min(high, most))
            elif low != high:  # this path never runs, so any answer is true
                self.registers[register] = Value(Kind.NUMBER, least, most)
        elif condition in (LS, LO) and bound is not None and bound.kind is Kind.STACK:
            self.registers[register] = Value(Kind.BELOW, low, bound.low)
