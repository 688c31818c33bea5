"""What an audit needs to know about an instruction, in the same terms for every instruction set."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from casehard.isa.instruction import Flow

# Traits are plain bits, since a scan combines millions of them and enum.Flag is slow.
LOADS = 1 << 0  # fills a general register, other than pc, from the stack
MOVES = 1 << 1  # copies one general register to another, neither of them pc
READS = 1 << 2  # loads through a register other than sp and pc
WRITES = 1 << 3  # stores through a register other than sp
PIVOTS = 1 << 4  # sets sp, other than by adding a constant to it
PRIVILEGED = 1 << 5  # faults or does nothing without privilege
STORES = 1 << 6  # any store
SETS_LINK = 1 << 7  # writes the link register
VIA_LINK = 1 << 8  # goes to the address that a link register already holds
RETURNS = 1 << 9  # an indirect jump that is a return, from a function or an exception
CHANGES_MODE = 1 << 10  # writes privileged state, other than the flags and a priority mask
SETS_PROTECTION = 1 << 11  # a dedicated instruction that reprograms the MPU, PMP or MMU

INDIRECT = (Flow.INDIRECT_JUMP, Flow.INDIRECT_CALL, Flow.TABLE, Flow.SYSTEM_CALL)


class Summary(NamedTuple):
    """What an audit needs of one instruction. It does not depend on the instruction's address."""

    size: int
    name: str  # the mnemonic, without a condition or a width
    flow: Flow
    traits: int = 0
    conditional: bool = False  # it may do nothing, so even a jump or a trap lets control pass
    distance: int | None = None  # from a direct branch or call to its target
    predicates: int = 0  # how many of the following instructions it makes conditional


class Vocabulary(NamedTuple):
    """The words that an instruction set's listings can hold, against which a policy's patterns are checked."""

    mnemonics: frozenset[str]
    operands: frozenset[str]  # registers and other names


@dataclass(frozen=True, eq=False, kw_only=True)
class InstructionSet:
    """What the gadget scan and the policy's scanner need of an instruction set.

    `endings` gives aligned offsets in rising order: every one that holds an INDIRECT instruction, and few others.
    `jumps` does the same for direct jumps and calls.
    `summarize` gives the instruction that the bytes start with, or None if it is unknown or cut short.
    `listing` gives one line for each of a run of instructions, which lies at the given address.
    `vocabulary` gives every mnemonic and register name that those two can.
    """

    name: str
    alignment: int
    endings: Callable[[bytes], Iterable[int]]
    jumps: Callable[[bytes], Iterable[int]]
    summarize: Callable[[bytes], Summary | None]
    listing: Callable[[bytes, int], list[str]]
    vocabulary: Callable[[], Vocabulary]
    longest: int = 4  # bytes in the longest instruction
