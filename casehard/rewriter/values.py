"""What the lifter knows about a register at one point of a function."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

_LOWEST_HINT = 0x0800_0000  # smaller numbers are far more often integers than addresses


class Kind(Enum):
    CONSTANT = auto()
    NEAR = auto()  # computed from this constant; a hint, never a fact
    STACK = auto()  # the function's entry sp, plus this number
    DYNAMIC = auto()  # somewhere on the stack
    ENTRY = auto()  # what this register held when the function was entered
    LINK = auto()  # the way back from an inlined fragment
    NOWHERE = auto()  # the link register of start-up code, which has no caller to go back to


class Value(NamedTuple):
    """What a register or a stack slot holds.

    `proven` values never passed through memory or a callee, so the verifier knows them too.
    """

    kind: Kind
    number: int = 0
    proven: bool = True


DYNAMIC = Value(Kind.DYNAMIC, 0, False)
NOWHERE = Value(Kind.NOWHERE, 0, False)


def number_of(value: Value | None, kind: Kind) -> int | None:
    """Returns the value's number, if it is of this kind."""
    return value.number if value is not None and value.kind is kind else None


def unproven(value: Value | None) -> Value | None:
    return Value(value.kind, value.number, False) if value is not None and value.proven else value


def near(*values: Value | None) -> Value | None:
    """Returns the hint that survives when these values are combined: the largest that looks like an address."""
    numbers = [value.number for value in values if value is not None and value.kind in (Kind.CONSTANT, Kind.NEAR)]
    return Value(Kind.NEAR, max(numbers), False) if numbers and max(numbers) >= _LOWEST_HINT else None


def on_stack(value: Value | None) -> bool:
    return value is not None and value.kind in (Kind.STACK, Kind.DYNAMIC)


def join_values(first: Value | None, second: Value | None) -> Value | None:
    """Returns what is known where two paths with different values meet."""
    if first is not None and second is not None and first[:2] == second[:2]:
        return unproven(first)
    return DYNAMIC if on_stack(first) and on_stack(second) else near(first, second)


@dataclass(frozen=True, slots=True)
class State:
    """What is known of the registers and the frame at one point."""

    registers: tuple[Value | None, ...]
    slots: dict[int, Value] = field(default_factory=dict)  # by distance from the entry sp; never changed in place
    switched: bool = False  # sp was loaded afresh, so "entry" now means that moment

    def constant(self, register: int) -> int | None:
        """Returns what the register holds, if that is a known number."""
        return number_of(self.registers[register], Kind.CONSTANT)

    def holds_entry_value(self, register: int) -> bool:
        """Returns whether the register still holds what the caller left in it."""
        return number_of(self.registers[register], Kind.ENTRY) == register

    def with_register(self, register: int, value: Value | None) -> State:
        return State((*self.registers[:register], value, *self.registers[register + 1 :]), self.slots, self.switched)

    def join(self, other: State) -> State:
        """Returns what holds on both paths. That is this very object if `other` changes nothing."""
        registers, slots = self.registers, self.slots
        if other.registers != registers:
            pairs = zip(registers, other.registers, strict=True)
            registers = tuple(
                [mine if mine is theirs or mine == theirs else join_values(mine, theirs) for mine, theirs in pairs]
            )
        if other.slots is not slots and other.slots != slots:
            slots = {offset: value for offset, value in slots.items() if other.slots.get(offset) == value}
        if registers == self.registers and len(slots) == len(self.slots) and self.switched >= other.switched:
            return self
        return State(registers, slots, self.switched or other.switched)
