"""What the lifter's values say about a function's frame and its way back."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from casehard.isa.instruction import NO_REGISTER, Access
from casehard.rewriter.values import DYNAMIC, NOWHERE, Kind, State, Value, near, on_stack, unproven

_STACK = Kind.STACK  # looking a member up in its enum is slow
_OUTLIVE_A_STACK = (Kind.CONSTANT, Kind.NEAR, Kind.LINK)


@dataclass(frozen=True, slots=True)
class Frames:
    sp: int
    link: int
    callee_saved: int
    mask: int  # of a register's bits
    fixed: Mapping[int, Value] = field(default_factory=dict)  # registers that hold the same everywhere

    @property
    def width(self) -> int:
        """The size of a register in bytes."""
        return self.mask.bit_length() // 8

    def is_return_address(self, value: Value | None) -> bool:
        return value is not None and value.kind is Kind.ENTRY and value.number == self.link

    def depth(self, state: State) -> int | None:
        """How far sp is below its value at entry, where that is fixed."""
        sp = state.registers[self.sp]
        return -sp.number if sp is not None and sp.kind is _STACK else None

    def balanced(self, state: State) -> bool:
        """Whether another function could take over from here."""
        return self.depth(state) == 0 and self.is_return_address(state.registers[self.link])

    def may_leave(self, state: State) -> bool:
        """Whether a jump to another function is a tail call, or start-up code handing over for good."""
        return self.balanced(state) or (self.depth(state) == 0 and state.registers[self.link] == NOWHERE)

    def return_slots(self, state: State) -> list[int]:
        return [offset for offset, value in state.slots.items() if self.is_return_address(value)]

    def moved(self, value: Value | None, distance: int) -> Value | None:
        if value is None or not distance or value.kind in (Kind.NEAR, Kind.DYNAMIC):
            return value
        if value.kind is Kind.CONSTANT:
            return Value(Kind.CONSTANT, value.number + distance & self.mask, value.proven)
        return Value(Kind.STACK, value.number + distance, value.proven) if value.kind is Kind.STACK else None

    def address_of(self, access: Access, state: State) -> Value | None:
        base = state.registers[access.base]
        if access.index == NO_REGISTER:
            return self.moved(base, access.offset)
        index = state.registers[access.index]
        if base is not None and index is not None and base.kind is index.kind is Kind.CONSTANT:
            total = base.number + (index.number << access.shift) & self.mask
            return Value(Kind.CONSTANT, total, base.proven and index.proven)
        return DYNAMIC if on_stack(base) else near(base, None if access.shift else index)

    def after_switch(self, state: State, registers: list[Value | None]) -> list[Value | None]:
        """What is still known once sp has been loaded afresh."""
        kept = [value if value is None or value.kind in _OUTLIVE_A_STACK else None for value in registers]
        if self.is_return_address(state.registers[self.link]) or state.registers[self.link] == NOWHERE:
            kept[self.link] = NOWHERE
        return kept

    def after_call(self, state: State, preserved: int) -> State:
        registers = [
            unproven(value) if preserved >> number & 1 else None for number, value in enumerate(state.registers)
        ]
        registers[self.sp], registers[self.link] = state.registers[self.sp], None
        for number, value in self.fixed.items():
            registers[number] = value
        link = state.registers[self.link]
        is_lost = self.is_return_address(link) and self.depth(state) == 0
        if link == NOWHERE or (is_lost and not any(map(self.is_return_address, registers))):
            registers[self.link] = NOWHERE
        return State(tuple(registers), state.slots, state.switched)

    def preserved_in(self, state: State) -> int:
        """The registers that hold their entry value. Only callee-saved ones count once they were spilled."""
        return sum(
            1 << number
            for number, value in enumerate(state.registers)
            if value is not None and value[:2] == (Kind.ENTRY, number)
            if value.proven or self.callee_saved >> number & 1
        )
