"""What the lifter's values say about a function's frame and its way back."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from casehard.isa.instruction import NO_REGISTER, Access
from casehard.rewriter.program import Node
from casehard.rewriter.values import DYNAMIC, NOWHERE, Kind, State, Value, near, number_of, on_stack, unproven

_STACK = Kind.STACK  # looking a member up in its enum is slow
_OUTLIVE_A_STACK = (Kind.CONSTANT, Kind.NEAR, Kind.LINK)


@dataclass(frozen=True, slots=True)
class Frames:
    """An instruction set's registers for the stack and the return address, and what a `State` says of them."""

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
        """Returns how far sp is below its value at entry, or None if that is not fixed."""
        sp = state.registers[self.sp]
        return -sp.number if sp is not None and sp.kind is _STACK else None

    def balanced(self, state: State) -> bool:
        """Returns whether sp and the link register are as at entry, so that another function could take over."""
        return self.depth(state) == 0 and self.is_return_address(state.registers[self.link])

    def may_leave(self, state: State) -> bool:
        """Returns whether a jump to another function is a tail call, or start-up code handing over for good."""
        return self.balanced(state) or (self.depth(state) == 0 and state.registers[self.link] == NOWHERE)

    def return_slots(self, state: State) -> list[int]:
        """Returns the offsets from the entry sp at which the return address is spilled."""
        return [offset for offset, value in state.slots.items() if self.is_return_address(value)]

    def moved(self, value: Value | None, distance: int) -> Value | None:
        """Returns the value plus a constant."""
        if value is None or not distance or value.kind in (Kind.NEAR, Kind.DYNAMIC):
            return value
        if value.kind is Kind.CONSTANT:
            return Value(Kind.CONSTANT, value.number + distance & self.mask, value.proven)
        return Value(Kind.STACK, value.number + distance, value.proven) if value.kind is Kind.STACK else None

    def address_of(self, access: Access, state: State) -> Value | None:
        """Returns what is known of the address of a load or store."""
        base = state.registers[access.base]
        if access.index == NO_REGISTER:
            return self.moved(base, access.offset)
        index = state.registers[access.index]
        if base is not None and index is not None and base.kind is index.kind is Kind.CONSTANT:
            total = base.number + (index.number << access.shift) & self.mask
            return Value(Kind.CONSTANT, total, base.proven and index.proven)
        return DYNAMIC if on_stack(base) else near(base, None if access.shift else index)

    def constant_address(self, access: Access, state: State) -> int | None:
        """Returns the address of a load or store, if that is a constant."""
        return number_of(self.address_of(access, state), Kind.CONSTANT)

    def growth(self, node: Node) -> int:
        """Returns by how many bytes the instruction lowers sp, where that is fixed."""
        before, after = self.depth(node.before), self.depth(node.after)
        return 0 if before is None or after is None else max(0, after - before)

    def with_sp(self, state: State, registers: list[Value | None], slots: dict[int, Value], sp: Value) -> State:
        """Returns the state once sp has moved within its stack. The slots below it are forgotten."""
        registers[self.sp] = sp
        if sp.kind is _STACK and slots and min(slots) < sp.number:
            slots = {offset: value for offset, value in slots.items() if offset >= sp.number}
        return State(tuple(registers), slots, state.switched)

    def after_switch(self, state: State, registers: list[Value | None]) -> State:
        """Returns what is still known once sp has been loaded afresh. `state` is the one before."""
        kept = [value if value is None or value.kind in _OUTLIVE_A_STACK else None for value in registers]
        if self.is_return_address(state.registers[self.link]) or state.registers[self.link] == NOWHERE:
            kept[self.link] = NOWHERE
        kept[self.sp] = Value(_STACK)
        return State(tuple(kept), {}, switched=True)

    def after_call(self, state: State, preserved: int) -> State:
        """Returns the state after a call to a function that leaves the registers in `preserved` alone."""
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
        """Returns the registers that hold their entry value. Once spilled, only callee-saved ones count."""
        return sum(
            1 << number
            for number, value in enumerate(state.registers)
            if value is not None and value[:2] == (Kind.ENTRY, number)
            if value.proven or self.callee_saved >> number & 1
        )
