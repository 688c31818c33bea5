"""Which addresses have passed an inline check. It is all about registers, which the dispatcher protects."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from casehard.isa.instruction import NO_REGISTER, Access, Instruction
from casehard.isa.thumb.arithmetic import displacement, is_move
from casehard.isa.thumb.registers import EQ, FLAGS, PC, SP
from casehard.model.ranges import Range, common, merged
from casehard.verify.state import WORD, Value, constant

_OFFSETS = Range(-8192, 8192)  # bounded, so that a loop which moves a base soon settles


class Pointer(NamedTuple):
    """base + (indexer << shift)"""

    base: int
    indexer: int = NO_REGISTER
    shift: int = 0

    def uses(self, registers: int) -> bool:
        return bool(registers >> self.base & 1 or (self.indexer >= 0 and registers >> self.indexer & 1))


class Sum(NamedTuple):
    """((pointer + amount) mod 2**32) >> dropped"""

    pointer: Pointer
    amount: int = 0
    dropped: int = 0


@dataclass(frozen=True)
class CheckedPointers:
    writable: dict[Pointer, list[Range]] = field(default_factory=dict)  # offsets from the pointer
    sums: dict[int, Sum] = field(default_factory=dict)  # what these registers hold
    tested: int = NO_REGISTER  # the flag Z says whether this register is zero

    def allows(self, access: Access) -> bool:
        """Returns whether a check has shown all bytes of the access to be writable."""
        span = Range(access.offset, access.offset + access.size)
        spans = self.writable.get(Pointer(access.base, access.index, access.shift), ())
        return any(known.covers(span) for known in spans)

    def join(self, other: CheckedPointers) -> CheckedPointers:
        if self == other:
            return self
        both = ((pointer, common(spans, other.writable.get(pointer, ()))) for pointer, spans in self.writable.items())
        return CheckedPointers(
            {pointer: spans for pointer, spans in both if spans},
            {register: held for register, held in self.sums.items() if other.sums.get(register) == held},
            self.tested if self.tested == other.tested else NO_REGISTER,
        )

    def forgetting(self, written: int) -> CheckedPointers:
        """Returns what is left once the registers in the mask `written` have changed."""
        return CheckedPointers(
            {pointer: spans for pointer, spans in self.writable.items() if not pointer.uses(written)},
            {at: held for at, held in self.sums.items() if not (written >> at & 1 or held.pointer.uses(written))},
            NO_REGISTER if self.tested < 0 or written & (FLAGS | 1 << self.tested) else self.tested,
        )

    def _learning(self, pointer: Pointer, spans: Sequence[Range]) -> CheckedPointers:
        known = merged([*self.writable.get(pointer, ()), *spans])
        return CheckedPointers({**self.writable, pointer: known}, self.sums, self.tested) if known else self

    def passed(self, register: int, size: int | None) -> CheckedPointers:
        """Returns what is known once the routine `writable` has accepted `size` bytes at `register`."""
        held = self.sums.get(register)
        if held is None or held.dropped or not size or size > _OFFSETS.end:
            return self
        start = (held.amount + (1 << 31) & WORD) - (1 << 31)
        return self._learning(held.pointer, [Range(start, start + size)])

    def at_most(self, register: int, most: int, windows: Sequence[Range]) -> CheckedPointers:
        """Returns what is known once a comparison has shown `register` to be at most `most`."""
        held = self.sums.get(register)
        if held is None or most < 0:
            return self
        lowest = -held.amount & WORD
        highest = lowest + (most + 1 << held.dropped) - 1
        spans = (Range(max(at.start - lowest, _OFFSETS.start), min(at.end - highest, _OFFSETS.end)) for at in windows)
        return self._learning(held.pointer, merged(spans))

    def assuming(self, condition: int, windows: Sequence[Range]) -> CheckedPointers:
        return self.at_most(self.tested, 0, windows) if condition == EQ else self

    def _sum(self, instruction: Instruction, registers: Sequence[Value | None]) -> Sum | None:
        """Returns what the instruction puts in its register d."""
        d, n, m, own = instruction.d, instruction.n, instruction.m, self.sums.get(instruction.d)
        own = own if own and not own.dropped else None
        shift, kind = divmod(instruction.operands.get("s", 0), 4)
        if PC in (d, n, m):
            return None
        if is_move(instruction):
            return Sum(Pointer(m)) if m != d else None
        if (amount := displacement(instruction)) is not None:
            return Sum(Pointer(n), amount) if n != d else own and own._replace(amount=own.amount + amount)
        if instruction.name == "lsr" and instruction.imm is not None and m == d:
            return own and own._replace(dropped=instruction.imm)
        if instruction.name != "add" or kind or n != d or m == d:
            return None
        if own and own.pointer.indexer == NO_REGISTER:
            return Sum(Pointer(own.pointer.base, m, shift), own.amount)
        known = constant(registers[d])
        return None if known is None or shift else Sum(Pointer(m), known)

    def after(self, instruction: Instruction, registers: Sequence[Value | None]) -> CheckedPointers:
        """Returns what is known behind an instruction. `registers` are from before it."""
        access, d = instruction.access, instruction.d
        if not instruction.writes:
            return self
        checked = self.forgetting(instruction.writes)
        moved, amount = (access.base, access.writeback) if access else (d, displacement(instruction))
        if amount and (access or instruction.n == d):
            for pointer, spans in self.writable.items():
                if pointer.base == moved != pointer.indexer and not pointer.uses(instruction.writes & ~(1 << moved)):
                    checked.writable[pointer] = [span.shifted(-amount) for span in spans]
        if access or d in (NO_REGISTER, SP):  # sp drops the two low bits of what it is given
            return checked
        if is_move(instruction):
            for pointer, spans in list(checked.writable.items()):
                if pointer.uses(1 << instruction.m):
                    base, index = (d if part == instruction.m else part for part in pointer[:2])
                    checked.writable[Pointer(base, index, pointer.shift)] = spans
        if held := self._sum(instruction, registers):
            checked.sums[d] = held
        return CheckedPointers(checked.writable, checked.sums, d if instruction.sets_flags else checked.tested)
