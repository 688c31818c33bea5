"""Transfer functions: how an instruction changes what is known of sp, the frame and the shadow stack.

They judge nothing. Whether the instruction was allowed is for instruction_rules.py to say.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from enum import Enum, auto
from typing import Generic, NamedTuple

from casehard.isa.instruction import Instruction
from casehard.model.memory import MemoryMap
from casehard.runtime.tasks import TableLayout
from casehard.verify.state import ENTRY_SP, STACK_LIMIT, Kind, S, Value, constant, number

NO_GUARD = 1 << 30  # as the guard's size


class Target(Enum):
    """Where a store goes."""

    CONFINED = auto()  # wherever the MPU, the PMP or an inline check lets it
    FRAME = auto()
    SHADOW = auto()  # the shadow slot of a word of the frame
    STACK_LIMIT = auto()  # the word that holds the running task's stack limit
    OTHER = auto()


class Store(NamedTuple):
    target: Target
    where: Value | None = None  # its address; for SHADOW, that of the frame's word
    value: Value | None = None  # what it writes, if that is one whole register


class SpChange(NamedTuple):
    """What a write to sp has done."""

    highest: int = 0  # the most that sp may now be, from the entry sp
    restarts: bool = False  # it has given up the stack, and starts afresh at a known address in it
    loses_sp: bool = False  # sp is now unknown, and this is not merely a step from an unknown sp


class Transfer(ABC, Generic[S]):
    """The part that every instruction set shares."""

    word_size = 4
    RED_ZONE = 0  # the bytes below sp whose shadow no handler writes

    def __init__(self, memory: MemoryMap, layout: TableLayout) -> None:
        self._memory, self._distance = memory, memory.shadow_distance
        self._limit_address = number(layout.limit_address(memory.tasks)) if memory.tasks else None
        self.guard_size = memory.guard.size if memory.guard else NO_GUARD

    @abstractmethod
    def execute(self, address: int, instruction: Instruction, state: S) -> SpChange | None:
        """Turns the state before an instruction into that behind it, and returns what it did to sp, if anything."""

    @abstractmethod
    def is_cookie(self, value: int) -> bool:
        """Returns whether a number can be a setjmp cookie, which is neither a return address nor a stack address."""

    def after_call(self, state: S, clobbered: int) -> None:
        """Forgets the `clobbered` registers, and all else that a callee may change."""
        if (sp := state.sp) and sp.kind is Kind.STACK:
            state.forget_shadow_below(sp.low)
        state.registers = [
            None if clobbered >> register & 1 else value for register, value in enumerate(state.registers)
        ]
        self._forget_limit(state)

    def _shadow_slot(self, where: Value, state: S) -> Value | None:
        """Returns the word of this frame whose shadow slot lies at `where`, if there is one."""
        sp, slot = state.sp, where.low - self._distance
        if not self._distance or sp is None or sp.kind is not where.kind or slot % self.word_size:
            return None
        return Value(sp.kind, slot) if sp.low <= slot <= (-self.word_size if sp.kind is Kind.STACK else 0) else None

    def _load_protected(self, where: Value, state: S) -> Value | None:
        """Returns what is known of a word in the shadow stack, or of the stack limit. The attacker owns all others."""
        if where == self._limit_address:
            return STACK_LIMIT
        if self._distance and where.kind is Kind.STACK:
            return state.shadow.get(where.low - self._distance)
        if self._distance and where == Value(Kind.ANCHOR, self._distance) and state.anchor_recorded:
            return ENTRY_SP
        return None

    def _store_protected(self, store: Store, state: S) -> None:
        """Applies a store to the shadow stack or to the stack limit, and ignores any other."""
        target, slot, value = store
        if target is Target.STACK_LIMIT:
            state.owned = value
            self._forget_limit(state)
        if target is not Target.SHADOW or slot is None:
            return
        if slot.kind is Kind.ANCHOR:
            state.forget_shadow_below(state.anchor_at_most + self.word_size)
            state.anchor_recorded = value == ENTRY_SP
            return
        known = constant(value)
        if known == 0 and slot.low == state.armed:
            state.armed = None
        elif known is not None and self.is_cookie(known):
            state.armed = slot.low
        if value is None:
            state.shadow.pop(slot.low, None)
        else:
            state.shadow[slot.low] = value

    def _forget_limit(self, state: S) -> None:
        if self._limit_address:
            state.registers = [None if held == STACK_LIMIT else held for held in state.registers]
            state.below_limit = False

    def _set_sp(self, value: Value | None, state: S, by_constant: bool) -> SpChange | None:
        """Puts `value` in sp if that is proven to lie in the stack, and otherwise makes sp unknown."""
        stack, old = self._memory.stack, state.sp
        in_frame = value is not None and value.low <= 0 and value.low % self.word_size == 0
        if value and value.kind is Kind.STACK and in_frame and old is not None:
            state.forget_anchor()
            state.registers[state.SP], change = value, SpChange(value.low)
            state.forget_shadow_below(value.low - self.RED_ZONE)
        elif value and value.kind is Kind.ANCHOR and in_frame:
            state.registers[state.SP], change = value, SpChange(state.anchor_at_most)
        elif value and value.kind is Kind.BELOW and value.low >= stack.start and -stack.size <= value.high <= 0:
            change = SpChange(value.high & -self.word_size)  # sp is aligned
            state.anchor_at_sp(change.highest, touched=0, recorded=False)
        elif value and value.kind is Kind.NUMBER and stack.start <= value.low <= value.high <= stack.end:
            state.restart()
            change = SpChange(restarts=True)
        else:
            state.registers[state.SP], state.shadow = None, {}
            change = SpChange(loses_sp=old is not None or not by_constant)
        # Another task may start in what this one has given up, or has not yet claimed.
        self._forget_limit(state)
        state.owned = state.higher(state.sp, state.owned)
        return change
