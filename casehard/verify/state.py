"""What is certain at one point of a function, whatever the attacker has written to memory."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import ClassVar, NamedTuple, Self, TypeVar

WORD = 0xFFFF_FFFF
UNBOUNDED = 1 << 20  # as a distance into the guard
_NEVER_CLEARED = -(1 << 40)  # stands for two cookies at once, which no single store clears


class Kind(Enum):
    NUMBER = auto()  # from `low` to `high`
    STACK = auto()  # the entry sp plus `low`
    ANCHOR = auto()  # the sp of a frame of unknown size, plus `low`
    BELOW = auto()  # at least `low`, and at most the entry sp plus `high`
    RETURN = auto()  # the return address that the function was called with
    POPPED = auto()  # unknown; only tells a return from a call in a finding
    LOW_BITS_CLEAR = auto()  # bits 0 and 1 are zero
    STACK_LIMIT = auto()  # the running task may write the shadow from this address up
    KEPT = auto()  # what register `low` held at the entry, which its function summary says is kept
    COOKIE = auto()  # the setjmp cookie of this frame, behind the call whose bit is `low`
    STATUS = auto()  # a value for mstatus: the bits of `low` may be set, and those of `high` are


class Value(NamedTuple):
    """What is known of a register or a shadow slot. Where nothing is, None takes its place."""

    kind: Kind
    low: int = 0
    high: int = 0


RETURN, ENTRY_SP, STACK_LIMIT = Value(Kind.RETURN), Value(Kind.STACK), Value(Kind.STACK_LIMIT)


def number(value: int, mask: int = WORD) -> Value:
    return Value(Kind.NUMBER, value & mask, value & mask)


def constant(value: Value | None) -> int | None:
    """Returns the number that a value stands for, if it is a single one."""
    return value.low if value is not None and value.kind is Kind.NUMBER and value.low == value.high else None


def offset_of(value: Value | None, kind: Kind) -> int | None:
    return value.low if value is not None and value.kind is kind else None


def plus(value: Value | None, amount: int, mask: int = WORD) -> Value | None:
    """Returns the value with `amount` added, or None if that cannot be told."""
    if value is None or not amount:
        return value
    if value.kind in (Kind.STACK, Kind.ANCHOR):
        return Value(value.kind, value.low + amount)
    if (known := constant(value)) is not None:
        return number(known + amount, mask)
    fits = value.kind is Kind.NUMBER and value.low + amount >= 0 and value.high + amount <= mask
    return Value(Kind.NUMBER, value.low + amount, value.high + amount) if fits else None


def with_bits(value: Value | None, bits: int | None) -> Value | None:
    """Returns a setjmp cookie as it is, if `bits` is the bit of the call that has just been made, and else None."""
    return value if value is not None and value.kind is Kind.COOKIE and value.low == bits else None


@dataclass(slots=True)
class FrameState:
    """The registers and the frame. Each instruction set adds what it knows about comparisons.

    Stack addresses count from the entry sp. In a frame of unknown size they count from an anchor, which is the
    value of sp when it was last checked.
    """

    SP: ClassVar[int]

    registers: list[Value | None]
    touched: int  # the entry sp plus this is known to lie above the guard
    shadow: dict[int, Value] = field(default_factory=dict)  # by the slot's offset from the entry sp
    armed: int | None = None  # the slot that may hold a live setjmp cookie
    # While sp is an ANCHOR:
    anchor_at_most: int = 0  # as an offset from the entry sp
    anchor_touched: int = 0
    anchor_recorded: bool = False  # its shadow holds the entry sp
    restarted: bool = False  # the stack was given up, and with it whatever this function interrupted
    # Where there are tasks:
    owned: Value | None = None  # a stack address that is not below the stack limit; the entry sp never is
    below_limit: bool = False  # sp has just been found below the stack limit

    @property
    def sp(self) -> Value | None:
        return self.registers[self.SP]

    def copy(self) -> Self:
        anchor = self.anchor_at_most, self.anchor_touched, self.anchor_recorded
        return type(self)(
            list(self.registers),
            self.touched,
            dict(self.shadow),
            self.armed,
            *anchor,
            self.restarted,
            self.owned,
            self.below_limit,
        )

    def slack(self, address: Value | None) -> int:
        """Returns how far into the guard a stack address may be."""
        if address is None:
            return 0
        return (self.touched if address.kind is Kind.STACK else self.anchor_touched) - address.low

    def touch(self, address: Value) -> None:
        """Notes that a stack address lies above the guard."""
        if address.kind is Kind.STACK:
            self.touched = min(self.touched, address.low)
        else:
            self.anchor_touched = min(self.anchor_touched, address.low)

    def owns(self, address: Value, reach: int = 0) -> bool:
        """Returns whether the address is at most `reach` bytes below the running task's stack limit."""
        known = (at for at in (self.owned, ENTRY_SP) if at and at.kind is address.kind)
        return any(at.low - reach <= address.low for at in known)

    def compared_with_limit(self, is_below: bool) -> None:
        self.below_limit = is_below
        self.owned = self.owned if is_below else self.sp

    @staticmethod
    def higher(first: Value | None, second: Value | None) -> Value | None:
        """Returns the higher of two stack addresses, or None if they cannot be compared."""
        return max(first, second, key=lambda at: at.low) if first and second and first.kind is second.kind else None

    def forget_shadow_below(self, offset: int) -> None:
        if self.shadow and min(self.shadow) < offset:
            self.shadow = {slot: value for slot, value in self.shadow.items() if slot >= offset}

    def forget_anchor(self) -> None:
        self.registers = [None if value and value.kind is Kind.ANCHOR else value for value in self.registers]
        self.anchor_at_most, self.anchor_touched, self.anchor_recorded = 0, 0, False

    def anchor_at_sp(self, at_most: int, touched: int, recorded: bool) -> None:
        """Makes the present sp the anchor."""
        self.forget_anchor()
        self.registers[self.SP], self.owned, self.below_limit = Value(Kind.ANCHOR), None, False
        self.anchor_at_most, self.anchor_touched, self.anchor_recorded = at_most, min(touched, UNBOUNDED), recorded
        self.forget_shadow_below(at_most)

    def _pushed_beyond(self, other: Self) -> int:
        """Returns how far sp is below its anchor, if the other's fixed frame has as much room above its sp."""
        mine, theirs = self.sp, other.sp
        if mine and theirs and (mine.kind, theirs.kind) == (Kind.ANCHOR, Kind.STACK) and theirs.low <= mine.low:
            return -mine.low
        return 0

    def _anchored(self, pushed: int) -> Self:
        """Returns a copy in which sp lies `pushed` bytes below an anchor."""
        state, sp = self.copy(), self.sp
        if sp is not None and sp.kind is Kind.STACK:
            anchor = Value(Kind.STACK, sp.low + pushed)
            state.anchor_at_sp(anchor.low, self.slack(anchor), self.shadow.get(anchor.low) == ENTRY_SP)
            state.owned = Value(Kind.ANCHOR) if self.owns(anchor) else None
            state.registers[self.SP] = Value(Kind.ANCHOR, -pushed)
        elif sp is not None and sp.low != -pushed:
            state.anchor_at_sp(self.anchor_at_most + sp.low, UNBOUNDED, recorded=False)
        return state

    def join(self, other: Self) -> Self:
        """Returns what is certain where two paths meet."""
        first, second = self, other
        if first.sp != second.sp:
            pushed = first._pushed_beyond(second) or second._pushed_beyond(first)
            first, second = first._anchored(pushed), second._anchored(pushed)
        cookies = {slot for slot in (first.armed, second.armed) if slot is not None}
        return type(self)(
            [
                one if one is other or one == other else None
                for one, other in zip(first.registers, second.registers, strict=True)
            ],
            max(first.touched, second.touched),
            {slot: value for slot, value in first.shadow.items() if second.shadow.get(slot) == value},
            _NEVER_CLEARED if len(cookies) > 1 else min(cookies, default=None),
            max(first.anchor_at_most, second.anchor_at_most),
            max(first.anchor_touched, second.anchor_touched),
            first.anchor_recorded and second.anchor_recorded,
            first.restarted or second.restarted,
            self.higher(first.owned, second.owned),
            first.below_limit and second.below_limit,
        )

    def restart(self) -> None:
        """Starts afresh: sp is somewhere in the stack, and nothing above it belongs to this function."""
        self.registers = [value if value and value.kind is Kind.NUMBER else None for value in self.registers]
        self.registers[self.SP], self.shadow, self.touched, self.armed = ENTRY_SP, {}, 0, None
        self.anchor_at_most, self.anchor_touched, self.anchor_recorded, self.restarted = 0, 0, False, True
        self.owned, self.below_limit = None, False

    def resume(self, return_slots: frozenset[int], touched: int) -> None:
        """Keeps of the shadow stack only what a setjmp cookie vouches for, since a longjmp may arrive here."""
        self.shadow = {slot: RETURN for slot in return_slots if self.shadow.get(slot) == RETURN}
        self.touched = touched


S = TypeVar("S", bound=FrameState)
