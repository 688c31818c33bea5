"""What the pass knows of the registers at one point, and the code that it has emitted to get there."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from casehard.isa.a64 import encode
from casehard.isa.a64.decode import decode
from casehard.isa.a64.operation import SP, Operation, Value, bit
from casehard.rewriter.a64.assembly import Item, Word
from casehard.runtime.sfi import conventions, facts, guards
from casehard.runtime.sfi.facts import Facts

# x18 may be the platform's, and x29 keeps the chain of frames.
SPARE_ORDER: tuple[int, ...] = (*range(15, -1, -1), *range(28, 18, -1))
SCRATCH_ORDER = (*SPARE_ORDER, conventions.TAGGED, conventions.TO_SHADOW)
Offsets = dict[int, tuple[int, int]]  # a register is another one, plus so much


class Trap(NamedTuple):
    """The label of a `brk` at the end of the function."""

    number: int


@dataclass
class Known:
    """What is known of the registers at one point.

    A tagged copy is a register that the program does not need, and that holds another's address with the extension's
    tag. `tagged` has each register's tagged copy, and `copies` the register that it is a plain copy of.
    """

    facts: Facts
    tagged: Offsets = field(default_factory=dict)
    copies: Offsets = field(default_factory=dict)

    def copy(self) -> Known:
        return Known(list(self.facts), dict(self.tagged), dict(self.copies))

    def meet(self, other: Known) -> Known:
        """What is known on both ways into a block."""
        both = facts.joined(self.facts, other.facts)
        tagged = {base: held for base, held in self.tagged.items() if other.tagged.get(base) == held}
        return Known(both, {base: held for base, held in tagged.items() if both[held[0]] >= facts.NEAR})

    def served_by(self, holder: int) -> int:
        """The mask of the registers whose tagged copy is in `holder`."""
        return sum(bit(base) for base, (register, _) in self.tagged.items() if register == holder)

    def relatives(self, base: int) -> dict[int, int]:
        """Each register that differs from `base` by a constant."""
        root, own = self.copies.get(base, (base, 0))
        found = {register: offset - own for register, (source, offset) in self.copies.items() if source == root}
        return found | {root: -own}

    def adopt(self, base: int, holder: int) -> None:
        """Notes that `holder` is now the tagged copy of `base`, and so of its relatives too."""
        relatives = self.relatives(base).items()
        self.tagged |= {register: (holder, offset) for register, offset in relatives if register != holder}

    def forget(self, changed: int) -> None:
        for known in (self.tagged, self.copies):
            for register in [key for key, (other, _) in known.items() if changed & (bit(key) | bit(other))]:
                del known[register]


def _constant_step(operation: Operation) -> tuple[int, int, int] | None:
    """The register that becomes another plus a constant."""
    if (access := operation.access) and access.step is not None:
        return access.base, access.base, access.step
    return (operation.result, operation.first, operation.amount) if operation.value is Value.OFFSET else None


class Emitter:
    """Collects the code for one node or edge, and keeps `known` up to date with each instruction."""

    def __init__(self, known: Known, tag: int) -> None:
        self.known, self.tag, self.items = known, tag, list[Item]()

    def emit(self, item: Word | int) -> None:
        """Emits an instruction, and follows its effect on the facts and the copies."""
        word = item if isinstance(item, Word) else Word(item)
        operation, known = decode(word.word), self.known
        step = None if word.relocations else _constant_step(operation)
        result, source, amount = step if step and max(step[:2]) < SP else (SP, SP, 0)
        holder, (root, offset) = known.tagged.get(source), known.copies.get(source, (source, 0))
        facts.advance(known.facts, operation, self.tag, bool(word.relocations))
        if changed := operation.changes:
            known.forget(changed)
        if holder and not changed & bit(holder[0]):
            known.tagged[result] = holder[0], holder[1] + amount
        if result != SP and not changed & bit(root):
            known.copies[result] = root, offset + amount
        self.items.append(word)

    def guard(self, words: Iterable[int], scratch: int | None = None, trap: int | None = None) -> None:
        """Emits one of the verifier's fixed sequences. With no trap, it fails to what follows it."""
        self.items += (Word(word, Trap(trap) if trap and guards.is_test(word) else None) for word in words)
        if scratch is not None:
            self.known.forget(bit(scratch))
            self.known.facts[scratch] = facts.UNKNOWN

    def probed(self) -> None:
        """Notes that an access through sp has just shown it to be good."""
        self.known.facts[SP] = min(self.known.facts[SP], facts.PROBED)

    def tag_in_place(self, register: int) -> None:
        self.items.append(Word(encode.move_keep(register, conventions.top_of(self.tag), 3)))
        self.known.facts[register] = facts.TAGGED

    def prepare(self, register: int) -> None:
        """Puts the tag in a register's top bits, so that one instruction can make it a tagged copy."""
        if self.known.facts[register] != facts.TAGGED:
            self.emit(encode.move_zero(register, conventions.top_of(self.tag), 3))

    def make_tagged_copy(self, base: int, holder: int) -> None:
        self.prepare(holder)
        self.emit(encode.copy_low(holder, base))
        self.known.adopt(base, holder)

    def settle_sp(self) -> None:
        """Probes the stack if sp has moved too far since the last access through it."""
        if self.known.facts[SP] > facts.AT_REST:
            self.emit(encode.PROBE)

    def reach_shadow(self) -> None:
        """Loads the distance to the shadow stack into its register, unless it is there."""
        if self.known.facts[conventions.TO_SHADOW] != facts.SHADOW_OFFSET:
            for word in facts.shadow_offset_code(self.tag):
                self.emit(word)

    def keep_conventions(self) -> None:
        """Brings sp, x16 and x17 into the state that every call and return must have."""
        self.settle_sp()
        self.prepare(conventions.TAGGED)
        self.reach_shadow()

    def scratch(self, taken: int, wanted: int = 0) -> int | None:
        """The free register whose loss costs least. `wanted` are the bases of later accesses."""
        known = self.known
        free = (register for register in SCRATCH_ORDER if not taken & bit(register))

        def worth(register: int) -> tuple[bool, bool, bool]:
            is_convention = register in (conventions.TAGGED, conventions.TO_SHADOW)
            return bool(known.served_by(register) & wanted), is_convention, known.facts[register] == facts.TAGGED

        return min(free, key=worth, default=None)
