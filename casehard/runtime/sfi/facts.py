"""What is known of each register in confined code, and which accesses that allows.

A fact is a number. SMALL + n: less than 2**n, with either sign. NEAR + n: less than 2**n from the lowest address with
the extension's tag. Within 2**54 of it, an address has that tag or is not valid at all.

The pass and its verifier share this file. docs/verifier.md says why, and what that costs.
"""

from __future__ import annotations

from collections.abc import Sequence

from casehard.isa.a64 import encode
from casehard.isa.a64.operation import LINK, NONE, SP, ZERO, Access, Form, Operation, Value
from casehard.runtime.sfi import conventions

UNKNOWN, RETURN_ADDRESS, HALF_OFFSET, SHADOW_OFFSET = range(4)
SMALL, NEAR = 64, 128
_BITS = 63  # the mask of n, in SMALL + n and NEAR + n
TAGGED = NEAR + 48  # its top sixteen bits are exactly the tag's
ACCESSED = NEAR + 49
MOST_BITS = 53
_IMMEDIATE, _LEAP_FROM, _LEAP_TO = SMALL + 32, 40, 47  # a counter leaps, so that loops settle sooner
SHORT_INDEX = SMALL + _LEAP_FROM

# The fact of sp is how far it may be from its stack, in these units.
DRIFT_UNIT = 8192
PROBED, AT_REST = 8, 16  # behind an access; and at each call, return and entry
MOST_DRIFT = conventions.RED_ZONE // DRIFT_UNIT - 2 * PROBED

Facts = list[int]


def at_return_site() -> Facts:
    facts = [UNKNOWN] * SP + [AT_REST]
    facts[conventions.TAGGED], facts[conventions.TO_SHADOW] = TAGGED, SHADOW_OFFSET
    return facts


def at_entry() -> Facts:
    facts = at_return_site()
    facts[LINK] = RETURN_ADDRESS
    return facts


def keeps_conventions(facts: Facts) -> bool:
    """Returns whether x16 and x17 hold what other confined code relies on."""
    return facts[conventions.TAGGED] == TAGGED and facts[conventions.TO_SHADOW] == SHADOW_OFFSET


def shadow_offset_code(tag: int) -> tuple[int, int]:
    """Returns the two instructions that load the distance from sp to the shadow stack."""
    number, register = conventions.to_shadow(tag), conventions.TO_SHADOW
    return encode.move_zero(register, number >> 48, 3), encode.move_keep(register, number >> 16 & 0xFFFF, 1)


def either(one: int, other: int) -> int:
    """Returns what is known of a register that has one of two facts."""
    is_one_kind = one >= SMALL and one & ~_BITS == other & ~_BITS
    return max(one, other) if one == other or is_one_kind else UNKNOWN


def joined(ones: Sequence[int], others: Sequence[int]) -> Facts:
    """Returns what is known where two paths meet."""
    return [*map(either, ones[:SP], others), max(ones[SP], others[SP])]


def fact_of(facts: Facts, register: int) -> int:
    """Returns the fact of an operand. NONE stands for the lower half of some register."""
    if register in (NONE, ZERO):
        return _IMMEDIATE
    return ACCESSED if register == SP else facts[register]


def _shifted(fact: int, shift: int) -> int:
    return fact + shift if not shift or SMALL <= fact <= SMALL + MOST_BITS - shift else UNKNOWN


def _sum(one: int, other: int) -> int:
    bits = max(one & _BITS, other & _BITS) + 1
    if not SMALL <= min(one, other) < NEAR or bits > MOST_BITS:
        return UNKNOWN
    return max(one, other) & ~_BITS | (max(bits, _LEAP_TO) if bits > _LEAP_FROM else bits)


def index_fact(facts: Facts, access: Access) -> int:
    return _shifted(fact_of(facts, access.index if access.extension & 3 == 3 else NONE), access.shift)


def is_confined(facts: Facts, access: Access) -> bool:
    """Returns whether an access adds a small number to an address near the extension's tag."""
    base, index = fact_of(facts, access.base), index_fact(facts, access)
    return SMALL <= min(base, index) < NEAR <= max(base, index)


def drifted(drift: int, amount: int) -> int:
    """Returns the fact of sp once `amount` has been added to it."""
    return min(drift - (-abs(amount) // DRIFT_UNIT), MOST_DRIFT + 1)


def _after_access(facts: Facts, access: Access) -> None:
    """Notes what an access that did not fault has shown of its base and its index."""
    base = access.base
    if base == SP:
        if access.index == NONE and access.form is not Form.EXCLUSIVE:
            facts[SP] = min(facts[SP], PROBED)
        facts[SP] = drifted(facts[SP], access.step or 0)
        return
    if access.form is not Form.EXCLUSIVE and facts[base] >= NEAR:
        if index_fact(facts, access) <= SHORT_INDEX:
            facts[base] = min(facts[base], ACCESSED)
        elif access.extension & 3 == 3:
            facts[access.index] = min(facts[access.index], SMALL + (facts[base] & _BITS) + 1 - access.shift)
    if access.writes_back:
        facts[base] = _sum(facts[base], fact_of(facts, access.step_register))


def _constant(facts: Facts, operation: Operation, tag: int) -> int:
    """Returns the fact of a register behind a move of an immediate."""
    first, second = shadow_offset_code(tag)
    if operation.word == first:
        return HALF_OFFSET
    if operation.value is not Value.NEW_LOW:
        return TAGGED if operation.amount == conventions.top_of(tag) else UNKNOWN
    old = fact_of(facts, operation.result)
    if (old, operation.word) == (HALF_OFFSET, second):
        return SHADOW_OFFSET
    return TAGGED if old == TAGGED else UNKNOWN


def _result(facts: Facts, operation: Operation, tag: int, is_relocated: bool) -> int:
    value = operation.value
    if value is Value.OTHER or (is_relocated and not operation.access):
        return UNKNOWN
    if value is Value.SMALL:
        return SMALL + operation.amount
    if value in (Value.TOP, Value.NEW_TOP, Value.NEW_LOW):
        return _constant(facts, operation, tag)
    first = fact_of(facts, operation.first)
    if value is Value.OFFSET:
        return _sum(first, _IMMEDIATE) if operation.amount else first
    second = _shifted(fact_of(facts, operation.second), operation.amount)
    if value is Value.EITHER:
        return either(first, second)
    return UNKNOWN if value is Value.DIFFERENCE and second >= NEAR else _sum(first, second)


def steps_sp(operation: Operation) -> bool:
    """Returns whether sp moves by a constant that keeps it aligned, so that no two shadow slots overlap."""
    if access := operation.access:
        return access.step is not None and access.step % 16 == 0
    return operation.value is Value.OFFSET and operation.first == SP and operation.amount % 16 == 0


def advance(facts: Facts, operation: Operation, tag: int, is_relocated: bool = False) -> None:
    """Moves the facts past an instruction that is confined, and changes sp only as `steps_sp` allows."""
    result = _result(facts, operation, tag, is_relocated)
    if operation.access:
        _after_access(facts, operation.access)
    written = operation.writes
    while written:
        register = written.bit_length() - 1
        written ^= 1 << register
        facts[register] = drifted(facts[SP], operation.amount) if register == SP else result
