"""What is known at the start of a block on every way there. Any other register is equal on both sides, or dead."""

from __future__ import annotations

from typing import NamedTuple

from casehard.model.memory import MemoryMap
from casehard.proving.follower import Follower, shadowed_slot
from casehard.proving.path import Path, Slot, is_below
from casehard.proving.terms import ENTRY_SP, LINK, REGISTERS, Term, Value, add, leaf, split

Both = tuple[Value | None, Value | None]  # in the original, and in the hardened code
_EXCEPTION_FRAME = 32  # shadow slots this far below sp outlive an exception


def _is_return_address(value: Value | None) -> bool:
    return isinstance(value, Term) and (value is LINK or value.op == "site")


def _is_fact(value: Value) -> bool:
    """Whether a value means the same in every block: a constant, an offset from the entry sp, or a return address."""
    return split(value)[0] in (None, ENTRY_SP) or _is_return_address(value)


def _worth_keeping(old: Value | None, new: Value | None, is_table: bool) -> Both | None:
    """What to remember of a register's two values.

    Where the two differ, only return addresses count, pointers into the shadow, and the old address of a table.
    """
    if old is not None and old == new:
        return (old, new) if _is_fact(old) else None
    is_pointer = new is not None and split(new)[0] is ENTRY_SP
    kept = old if _is_return_address(old) or is_table else None, new if _is_return_address(new) or is_pointer else None
    return None if kept == (None, None) else kept


def _common(first: dict[Slot, Value], second: dict[Slot, Value]) -> dict[Slot, Value]:
    return {slot: value for slot, value in first.items() if second.get(slot) == value}


def _slots(path: Path, memory: MemoryMap | None, reach: int) -> dict[Slot, Value]:
    """The stack slots whose values are worth remembering. Shadow slots last up to `reach` bytes below sp."""
    sp, kept = path.registers[path.sp], {}
    for slot, (size, value) in path.slots.items():
        if size == 4 and slot[0] in (None, ENTRY_SP) and _is_fact(value):
            if shadowed := memory and shadowed_slot(slot, 0, memory):
                if not is_below(shadowed, 1, add(sp, -reach)):
                    kept[slot] = value
            elif (_is_return_address(value) or path.is_private(slot)) and not is_below(slot, 1, sp):
                kept[slot] = value
    if memory and memory.shadow:  # a frame of variable size keeps its first sp in the shadow of its lowest word
        size, value = path.slots.get(split(add(sp, memory.shadow_distance)), (0, 0))
        if size == 4 and split(value)[0] is ENTRY_SP:
            kept[REGISTERS[path.sp], memory.shadow_distance] = value
    return kept


class Facts(NamedTuple):
    """The registers and stack slots that are known at the start of a block, on the old side and the new."""

    registers: dict[int, Both]
    old_slots: dict[Slot, Value]
    new_slots: dict[Slot, Value]

    @staticmethod
    def at_entry(sp: int, link: int) -> Facts:
        return Facts({sp: (ENTRY_SP, ENTRY_SP), link: (LINK, LINK)}, {}, {})

    @staticmethod
    def after(old: Path, new: Follower, is_call: bool) -> Facts:
        """The facts at the end of two paths that have met."""
        registers = {}
        for number, (first, second) in enumerate(zip(old.registers, new.registers, strict=True)):
            if first is not second or first is not REGISTERS[number]:
                is_table = isinstance(first, int) and first != second and old.hints.is_jump_table(first)
                if kept := _worth_keeping(first, second, is_table):
                    registers[number] = kept
        return Facts(registers, _slots(old, None, 0), _slots(new, new.memory, 0 if is_call else _EXCEPTION_FRAME))

    def across_call(self, preserved: int, untouched: int) -> Facts:
        """The facts that outlast a call. The masks are of callee-saved registers, and of those that it never writes."""
        kept = {
            number: both
            for number, both in self.registers.items()
            if preserved >> number & 1 or (untouched >> number & 1 and LINK in both)
        }
        return self._replace(registers=kept)

    def joined(self, other: Facts) -> Facts:
        """The facts that hold on both ways into a block."""
        registers = {}
        for number, (old, new) in self.registers.items():
            first, second = other.registers.get(number, (None, None))
            old, new = old if old == first else None, new if new == second else None
            if kept := _worth_keeping(old, new, is_table=isinstance(old, int)):
                registers[number] = kept
        return Facts(registers, _common(self.old_slots, other.old_slots), _common(self.new_slots, other.new_slots))

    @property
    def sites(self) -> frozenset[Value]:
        """The calls that the original is in the middle of. Blocks are told apart by these."""
        values = (*(old for old, _ in self.registers.values()), *self.old_slots.values())
        return frozenset(value for value in values if isinstance(value, Term) and value.op == "site")

    def values(self, count: int) -> tuple[list[Value], list[Value]]:
        """The symbolic registers that the two sides start a block with."""
        olds, news = list[Value](REGISTERS[:count]), list[Value](REGISTERS[:count])
        for number, (old, new) in self.registers.items():
            olds[number] = REGISTERS[number] if old is None else old
            news[number] = leaf("junk", number) if new is None else new
        return olds, news
