"""What is certain at one point of a function, whatever the attacker has written to memory."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from casehard.isa.thumb.operands import WORD
from casehard.isa.thumb.registers import EQ, HI, HS, LO, LR, LS, SP

RED_ZONE = 32  # an exception's own frame lies here, so no handler writes its shadow
_UNBOUNDED = 1 << 20
_NEVER_CLEARED = -(1 << 40)  # stands for two tokens at once, which no single store clears


class Kind(Enum):
    NUMBER = auto()  # from `low` to `high`
    STACK = auto()  # the entry sp plus `low`
    ANCHOR = auto()  # the sp of a frame of unknown size, plus `low`
    BELOW = auto()  # at least `low`, and at most the entry sp plus `high`
    RETURN = auto()
    POPPED = auto()  # unknown; only tells a return from a call in a finding
    LOW_BITS_CLEAR = auto()


class Value(NamedTuple):
    kind: Kind
    low: int = 0
    high: int = 0


RETURN, ENTRY_SP = Value(Kind.RETURN), Value(Kind.STACK)


def number(value: int) -> Value:
    return Value(Kind.NUMBER, value & WORD, value & WORD)


def constant(value: Value | None) -> int | None:
    return value.low if value is not None and value.kind is Kind.NUMBER and value.low == value.high else None


def offset_of(value: Value | None, kind: Kind) -> int | None:
    return value.low if value is not None and value.kind is kind else None


def plus(value: Value | None, amount: int) -> Value | None:
    if value is None or not amount:
        return value
    if value.kind in (Kind.STACK, Kind.ANCHOR):
        return Value(value.kind, value.low + amount)
    if (known := constant(value)) is not None:
        return number(known + amount)
    fits = value.kind is Kind.NUMBER and value.low + amount >= 0 and value.high + amount <= WORD
    return Value(Kind.NUMBER, value.low + amount, value.high + amount) if fits else None


@dataclass(slots=True)
class State:
    registers: list[Value | None]
    touched: int  # the entry sp plus this is known to lie above the guard
    shadow: dict[int, Value] = field(default_factory=dict)  # by the slot's offset from the entry sp
    armed: int | None = None  # the slot that may hold a live setjmp token
    # While sp is an ANCHOR:
    anchor_at_most: int = 0  # as an offset from the entry sp
    anchor_touched: int = 0
    anchor_recorded: bool = False  # its shadow holds the entry sp
    compared: tuple[int, int, int] | None = None  # the flags come from (register, register or -1, immediate)
    bounded: tuple[int, int] | None = None  # (register, most), from the last upper bound
    probed: tuple[int, int] | None = None  # the last instruction read (register, offset) without privilege

    @staticmethod
    def at_entry(touched: int, link: Value | None) -> State:
        registers: list[Value | None] = [None] * 16
        registers[SP], registers[LR] = ENTRY_SP, link
        return State(registers, touched)

    def copy(self) -> State:
        anchor = self.anchor_at_most, self.anchor_touched, self.anchor_recorded
        return State(
            list(self.registers), self.touched, dict(self.shadow), self.armed, *anchor, self.compared, self.bounded
        )

    def slack(self, address: Value | None) -> int:
        """How far into the guard a stack address may be."""
        if address is None:
            return 0
        return (self.touched if address.kind is Kind.STACK else self.anchor_touched) - address.low

    def touch(self, address: Value) -> None:
        if address.kind is Kind.STACK:
            self.touched = min(self.touched, address.low)
        else:
            self.anchor_touched = min(self.anchor_touched, address.low)

    def forget_shadow_below(self, offset: int) -> None:
        if self.shadow and min(self.shadow) < offset:
            self.shadow = {slot: value for slot, value in self.shadow.items() if slot >= offset}

    def drop_anchor(self, at_most: int, touched: int, recorded: bool) -> None:
        """Makes the present sp the anchor."""
        self.registers = [None if value and value.kind is Kind.ANCHOR else value for value in self.registers]
        self.registers[SP] = Value(Kind.ANCHOR)
        self.anchor_at_most, self.anchor_touched, self.anchor_recorded = at_most, min(touched, _UNBOUNDED), recorded
        self.forget_shadow_below(at_most)

    def _anchored(self) -> State:
        state, sp = self.copy(), self.registers[SP]
        if sp is not None and sp.kind is Kind.STACK:
            state.drop_anchor(sp.low, self.slack(sp), self.shadow.get(sp.low) == ENTRY_SP)
        elif sp is not None and sp.low:
            state.drop_anchor(self.anchor_at_most + sp.low, _UNBOUNDED, recorded=False)
        return state

    def join(self, other: State) -> State:
        first, second = self, other
        if first.registers[SP] != second.registers[SP]:
            first, second = first._anchored(), second._anchored()
        tokens = {slot for slot in (first.armed, second.armed) if slot is not None}
        return State(
            [mine if mine == theirs else None for mine, theirs in zip(first.registers, second.registers, strict=True)],
            max(first.touched, second.touched),
            {slot: value for slot, value in first.shadow.items() if second.shadow.get(slot) == value},
            _NEVER_CLEARED if len(tokens) > 1 else min(tokens, default=None),
            max(first.anchor_at_most, second.anchor_at_most),
            max(first.anchor_touched, second.anchor_touched),
            first.anchor_recorded and second.anchor_recorded,
            first.compared if first.compared == second.compared else None,
            first.bounded if first.bounded == second.bounded else None,
        )

    def assuming(self, condition: int, stack_start: int) -> State:
        state = self.copy()
        state.assume(condition, stack_start)
        return state

    def assume(self, condition: int, stack_start: int) -> None:
        """Learns what the last comparison and this condition say about a register."""
        if self.compared is None or condition not in (EQ, HS, LO, HI, LS):
            return
        register, other, immediate = self.compared
        value, bound = self.registers[register], number(immediate) if other < 0 else self.registers[other]
        limit = constant(bound)
        if register == SP:
            if limit is not None and condition in (HS, HI) and value is not None:
                self.touch(Value(value.kind, value.low + stack_start - limit))
            return
        if value is not None and value.kind in (Kind.STACK, Kind.RETURN):
            return
        low, high = (value.low, value.high) if value is not None and value.kind is Kind.NUMBER else (0, WORD)
        if limit is not None:
            self.bounded = (register, limit - (condition == LO)) if condition in (LS, LO) else self.bounded
            least = {EQ: limit, HS: limit, HI: min(limit + 1, WORD)}.get(condition, 0)
            most = {EQ: limit, LS: limit, LO: max(limit - 1, 0)}.get(condition, WORD)
            if max(low, least) <= min(high, most):
                self.registers[register] = Value(Kind.NUMBER, max(low, least), min(high, most))
            elif low != high:  # this path never runs, so any answer is true
                self.registers[register] = Value(Kind.NUMBER, least, most)
        elif condition in (LS, LO) and bound is not None and bound.kind is Kind.STACK:
            self.registers[register] = Value(Kind.BELOW, low, bound.low)
