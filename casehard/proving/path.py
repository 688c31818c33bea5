"""One way through a stretch of code: its registers, the tests that lead along it, and what it does to memory."""

from __future__ import annotations

from copy import copy
from typing import Any, NamedTuple, Self

from casehard.proving.hints import Hints
from casehard.proving.terms import (
    ENTRY_SP,
    LINK,
    REGISTERS,
    WORD,
    Term,
    Value,
    extend,
    leaf,
    make,
    negation,
    split,
    substitute,
    subterms,
)

Slot = tuple[Term | None, int]  # a base and an offset


class UnsupportedError(Exception):
    """The prover has no model of what the code does."""


class Event(NamedTuple):
    """What the world can see: an access to memory, or a system instruction."""

    kind: str  # with the width of an access
    operands: tuple[Value, ...]  # the address comes first
    result: Value = 0
    is_optional: bool = False  # the hardened code may leave it out


class Path:
    """The symbolic state along one path. Loads and stores become events, except those that it can answer itself."""

    def __init__(self, hints: Hints, sp: int, pc: int, registers: list[Value], slots: dict[Slot, Value]) -> None:
        self.hints, self.image, self.sp, self.pc, self.registers = hints, hints.original, sp, pc, registers
        self.predicates: tuple[int, ...] = ()  # what is left of an IT block
        self.known: dict[Term, int] = {}  # the outcome of each test, and the index of a switch
        self.forks: list[Any] = []  # shared by all paths of a run
        self.slots = {slot: (4, value) for slot, value in slots.items()}  # the size and value of what is on the stack
        self.events: list[Event] = []
        self.sps = [(0, registers[sp])]  # each value of sp, with the number of events before it
        self.epoch = 0  # counts what may have changed the stack through a pointer
        self.visited: list[int] = []
        self.constants: list[tuple[int, int]] = []  # where it read the image, and how much

    def fork(self) -> Self:
        """A copy that can go its own way. Only the list of forks stays shared."""
        forked = copy(self)
        for name, value in vars(self).items():
            if isinstance(value, list | dict) and name != "forks":
                setattr(forked, name, value.copy())
        return forked

    @property
    def tests(self) -> list[Value]:
        return [make("eq", term, value) for term, value in self.known.items()]

    def resolve(self, value: Value) -> Value:
        """The value, with all that is known on this path filled in."""
        return substitute(value, self.known, fixing=True)

    def decide(self, test: Value) -> bool:
        """The outcome of a test on this path.

        Where both are open, a fork is queued that repeats the instruction with the other outcome. So an instruction
        must decide before it has any effect.
        """
        if isinstance(test, Term) and test.op == "xor" and test.args[1] == 1:
            return not self.decide(negation(test))
        outcome = substitute(test, self.known) if self.known else test
        if isinstance(outcome, int):
            return bool(outcome)
        assert isinstance(test, Term)
        forked = self.fork()
        forked.known[test], self.known[test] = 0, 1
        self.forks.append(forked)
        return True

    def junk(self, what: object) -> Term:
        """A value that equals nothing on the other side."""
        return leaf("junk", type(self).__name__, len(self.visited), what)

    def set(self, register: int, value: Value) -> None:
        self.registers[register] = value
        if register == self.sp:
            self.sps.append((len(self.events), value))

    def emit(self, event: Event) -> Value:
        """Records an event, and returns its result."""
        self.events.append(event)
        return event.result

    def system(self, kind: str, *operands: Value) -> Value:
        """Records a system instruction, which may have changed the stack."""
        self._forget_stack()
        return self.emit(Event(kind, operands, leaf("result", len(self.events))))

    def stack_slot(self, address: Value) -> Slot | None:
        """The slot that an address names, if it is known to lie in the stack."""
        base, offset = split(address)
        sp_base, sp_offset = split(self.registers[self.sp])
        if base is None:
            return (None, offset) if sp_base is None and abs(offset - sp_offset) < 256 else None
        return (base, offset) if base in (ENTRY_SP, sp_base, REGISTERS[self.sp]) else None

    def literal(self, address: int, size: int) -> int:
        """Reads a constant from the image, and notes that it was read."""
        if (number := self.image.number(address, size)) is None:
            raise UnsupportedError(f"it reads a constant at {address:#010x}, outside the image")
        self.constants.append((address, size))
        return number

    def read_only(self, address: Value, size: int) -> Value | None:
        if isinstance(address, int) and self.image.number(address, size) is not None:
            return leaf("rom", self.literal(address, size))
        return None

    def _overlapping(self, slot: Slot, size: int) -> list[Slot]:
        return [
            other
            for other, (width, _) in self.slots.items()
            if other[0] is slot[0] and slot[1] - width < other[1] < slot[1] + size
        ]

    def load(self, address: Value, size: int, is_literal: bool = False) -> Value:
        """The value at an address: from a known stack slot, from the image, or else as the result of a new event."""
        if is_literal and isinstance(address, int):
            return self.literal(address, size)
        if (slot := self.stack_slot(address)) is not None:
            if slot in self.slots and self.slots[slot][0] == size:
                return self.slots[slot][1]
            parts = (part for other in self._overlapping(slot, size) for part in (other[1], *self.slots[other]))
            return extend(leaf("stack", address, size, self.epoch, *parts), size)
        if split(address)[0] is LINK:
            raise UnsupportedError("it reads memory through its return address")
        if isinstance(address, Term) and any(term.op == "site" for term in subterms([address])):
            address = substitute(address, {}, fixing=True)
        if (constant := self.read_only(address, size)) is not None:
            return constant
        return extend(self.emit(Event(f"load of {size}", (address,), leaf("result", len(self.events)))), size)

    def store(self, address: Value, size: int, value: Value) -> None:
        slot, value = self.stack_slot(address), extend(value, size)
        self.emit(Event(f"store of {size}", (address, value), is_optional=slot is not None and value is LINK))
        if slot is None:
            self._forget_stack()
        else:
            self.remember(slot, size, value)

    def remember(self, slot: Slot, size: int, value: Value) -> None:
        for other in self._overlapping(slot, size):
            width, before = self.slots[other]
            self.slots[other] = width, leaf("stack", before, slot[1], size, value)
        self.slots[slot] = size, value

    def is_private(self, slot: Slot) -> bool:
        """Whether no pointer of the firmware's leads there."""
        value = self.slots[slot][1]
        return value is LINK or (isinstance(value, int) and self.hints.is_jump_table(value))

    def _forget_stack(self) -> None:
        """Forgets the slots that a store through a pointer may have changed."""
        self.epoch += 1
        self.slots = {slot: content for slot, content in self.slots.items() if self.is_private(slot)}


def is_below(slot: Slot, size: int, sp: Value) -> bool:
    """Whether `size` bytes at a slot lie wholly below this sp."""
    base, offset = split(sp)
    return slot[0] is base and slot[1] + size <= offset <= WORD
