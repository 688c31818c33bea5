"""The registers and memory of a core at one instruction, and what may be written where.

Memory holds only the words whose value matters. Any other word that the attacker could have written becomes a new
unknown when it is read, so a handler's attack on all memory is simply to forget it.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count

from bench.explorer import values
from bench.explorer.values import WORD, Facts, Term, Value, apply, either, equal, is_certain, is_possible, negated
from casehard.model.findings import Property

Spans = Sequence[tuple[int, int]]  # each a start and an end
HARMLESS = "harmless firmware"  # stands beside the five properties: it must run as it did
_MOST_ADDRESSES = 16  # an access is followed to each of that many addresses


class BrokenError(Exception):
    """A run in which a property fails, or in which firmware that does no harm is stopped."""

    def __init__(self, broken: Property | str, how: str) -> None:
        super().__init__(f"{broken}: {how}")
        self.broken, self.how = broken, how
        self.story: list[str] = []  # the exceptions that led here, the outermost first


class UndecidedError(Exception):
    """The instruction depends on a condition that can go either way. The search runs it again for each."""

    def __init__(self, condition: Term) -> None:
        self.condition = condition


@dataclass(frozen=True)
class AddressSpace:
    code: Mapping[int, int]  # the bytes of the routines and their tables
    writable: Spans  # by the attacker
    private: Spans  # the routines' own RAM, of which nothing is known but what they have stored
    may_store: Spans  # where the routines under test have any business to store
    needs_alignment: bool = False  # checked only outside exceptions, where every address is the routine's own choice
    devices: Spans = ()  # which need not read back what is stored
    cleared: Mapping[int, int] = field(default_factory=dict)  # the bits of a word that only the core can set


def contains(spans: Spans, address: int) -> bool:
    return any(start <= address < end for start, end in spans)


@dataclass
class State:
    space: AddressSpace
    pc: Value
    registers: dict[str, Value]  # with the flags and the special registers
    memory: dict[int, Value]  # by the address of the word; shared between states, so it is replaced and never changed
    active: tuple[int, ...] = ()  # the exceptions, the innermost last
    facts: Facts = frozenset()
    device_stores: tuple[tuple[Value, Value, int], ...] = ()  # each with its address, value and size
    story: tuple[str, ...] = field(default=(), compare=False)  # of the first run that got here

    def clone(self) -> State:
        return State(
            self.space,
            self.pc,
            dict(self.registers),
            self.memory,
            self.active,
            self.facts,
            self.device_stores,
            self.story,
        )

    def key(self) -> Hashable:
        memory = frozenset(self.memory.items())
        return self.pc, tuple(self.registers.values()), memory, self.active, self.facts, self.device_stores

    def chosen(self, what: Hashable) -> Term:
        """Returns a word of the attacker's choice. Its name is the first free one, so that equal states look equal."""
        held = (*self.registers.values(), *self.memory.values(), *self.facts)
        taken = set[Hashable]().union(*(value.unknowns for value in held if isinstance(value, Term)))
        names = (("chosen", len(self.active), what, number) for number in count())
        return values.unknown(next(name for name in names if name not in taken))

    def forget(self, is_lost: Callable[[int, Value], bool]) -> None:
        self.memory = {address: value for address, value in self.memory.items() if not is_lost(address, value)}

    def decide(self, condition: Value) -> bool:
        if isinstance(condition, int):
            return bool(condition)
        if not is_possible(condition, self.facts):
            return False
        if is_certain(condition, self.facts):
            return True
        raise UndecidedError(condition)

    def require(self, condition: Value, broken: Property | str, how: str) -> None:
        if not is_certain(condition, self.facts):
            raise BrokenError(broken, how)

    def assuming(self, condition: Value) -> State:
        """Returns the state in which a condition is true. A chosen word that must equal another is replaced by it."""
        state = self.clone()
        if isinstance(condition, int):
            return state
        for old, new in (condition.operands, condition.operands[::-1]) if condition.operation == "eq" else ():
            if self._is_own_choice(old) and old.unknowns.isdisjoint(values.unknowns_of(new)):
                state._replace(old, new)
                return state
        state.facts |= {condition}
        return state

    def _is_own_choice(self, value: Value) -> bool:
        """Returns whether this is an unknown that neither interrupted code nor a specification refers to."""
        is_unknown = isinstance(value, Term) and value.operation == "unknown"
        return isinstance(value, Term) and is_unknown and value.operands[0][:2] == ("chosen", len(self.active))

    def _replace(self, old: Term, new: Value) -> None:
        def updated(value: Value) -> Value:
            return value if isinstance(value, int) else values.replaced(value, old, new)

        self.registers = {name: updated(value) for name, value in self.registers.items()}
        self.memory = {address: updated(value) for address, value in self.memory.items()}
        self.facts = frozenset(fact for fact in map(updated, self.facts) if isinstance(fact, Term))

    def number(self, value: Value) -> int | None:
        """Returns the value as a number, with a run for each if it can be a few. Returns None if it can be many."""
        if isinstance(value, int):
            return value
        found = values.examples(value, self.facts, _MOST_ADDRESSES + 1)
        if len(found) > _MOST_ADDRESSES:
            return None
        return next(number for number in found if self.decide(equal(value, number)))

    def _word(self, address: int) -> Value:
        if address not in self.memory:
            value = apply("and", self.chosen(hex(address)), WORD ^ self.space.cleared.get(address, 0))
            self.memory = {**self.memory, address: value}
        return self.memory[address]

    def _changes(self) -> Spans:
        return [*self.space.writable, *self.space.private]

    def load(self, address: Value, size: int = 4) -> Value:
        if self.space.needs_alignment and not self.active:
            self.require(values.matches(address, size - 1, 0), HARMLESS, "it faults on an unaligned load")
        if isinstance(address, Term):
            stored = (word for word in sorted(self.memory) if not contains(self._changes(), word))
            changing = [*self._changes(), *((word, word + 4) for word in stored)]
            overlaps = values.within(address, 1, [(start - size + 1, end) for start, end in changing])
            if not is_possible(overlaps, self.facts):
                return values.fixed_bytes(address, size)
        if (at := self.number(address)) is None:
            return values.bits(self.chosen(f"load at {self.pc}"), 0, 8 * size)
        if at in self.space.code:
            return int.from_bytes(bytes(self.space.code.get(at + offset, 0) for offset in range(size)), "little")
        if at & ~3 not in self.memory and not contains(self._changes(), at):
            return values.fixed_bytes(at, size)
        if at % 4 + size <= 4:
            return values.bits(self._word(at & ~3), at % 4 * 8, 8 * size)
        return either(*(apply("shl", self.load(at + offset & WORD, 1), 8 * offset) for offset in range(size)))

    def store(self, address: Value, value: Value, size: int = 4) -> None:
        if not self._is_in(self.space.may_store, address, size):
            place = hex(address) if isinstance(address, int) else "an address that the attacker steers"
            raise BrokenError(Property.STORE_CONFINEMENT, f"it stores to {place}")
        if self._is_in(self.space.devices, address, size):
            self.device_stores += ((address, value, size),)
            self.forget(lambda word, _: contains(self.space.devices, word) and self._may_hit(word, address, size))
        elif (at := self.number(address)) is not None and size == 4 and at % 4 == 0:
            self.memory = {**self.memory, at: value}
        else:  # what is not a whole word at a known address leaves anything behind
            for word in [word for word in self.memory if self._may_hit(word, address, size)]:
                self.memory = {**self.memory, word: self.chosen(hex(word))}

    def _is_in(self, spans: Spans, address: Value, size: int) -> bool:
        if isinstance(address, int):
            return any(start <= address <= end - size for start, end in spans)
        return is_certain(values.within(address, size, spans), self.facts)

    def _may_hit(self, word: int, address: Value, size: int) -> bool:
        return is_possible(values.below(values.add(address, size - 1 - word), size + 3), self.facts)

    def cases(self, condition: Term) -> list[State]:
        return [self.assuming(condition), self.assuming(negated(condition))]
