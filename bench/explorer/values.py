"""Words of 32 bits that may depend on the attacker, and the solver that answers questions about them.

A word that is known is a plain `int`, so most instructions never reach the solver. A condition is a word that is 0
or 1. Equal terms are one object, which makes states cheap to compare and lets the solver's answers be kept.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache, partial, reduce
from random import Random
from typing import Any

import z3  # type: ignore[import-untyped]

WORD = 0xFFFF_FFFF
FIXED_MEMORY = "fixed memory"  # counts among the unknowns of whatever is read from there


@dataclass(frozen=True, eq=False, slots=True)
class Term:
    operation: str
    operands: tuple[Any, ...]
    unknowns: frozenset[Hashable]  # the names of those that it depends on
    zeros: int = 0  # the bits that are known to be clear
    ones: int = 0

    def __repr__(self) -> str:
        shown = (hex(operand) if isinstance(operand, int) else str(operand) for operand in self.operands)
        return f"{self.operation}({', '.join(shown)})"


Value = int | Term
Facts = frozenset[Term]  # conditions that are true

_ON_INTEGERS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add, "sub": operator.sub, "mul": operator.mul, "and": operator.and_, "or": operator.or_,
    "xor": operator.xor, "shl": lambda word, count: word << min(count, 32), "shr": operator.rshift,
    "eq": operator.eq, "below": operator.lt,
}  # fmt: skip
_ON_BIT_VECTORS: dict[str, Callable[[Any, Any], Any]] = {
    **_ON_INTEGERS,
    "shl": operator.lshift,
    "shr": z3.LShR,
    "eq": lambda left, right: z3.If(left == right, z3.BitVecVal(1, 32), z3.BitVecVal(0, 32)),
    "below": lambda left, right: z3.If(z3.ULT(left, right), z3.BitVecVal(1, 32), z3.BitVecVal(0, 32)),
}
_CONNECTIVES = {"and": z3.And, "or": z3.Or, "xor": z3.Xor}
_GUESSES = 8
_SOLVER = z3.SimpleSolver()
_COMMUTATIVE = ("add", "mul", "and", "or", "xor", "eq")
_BYTE_AT = z3.Function("byte", z3.BitVecSort(32), z3.BitVecSort(8))


@cache
def unknown(name: Hashable) -> Term:
    return Term("unknown", (name,), frozenset([name]))


def unknowns_of(value: Value) -> frozenset[Hashable]:
    return frozenset() if isinstance(value, int) else value.unknowns


@cache
def fixed_byte(address: Value) -> Term:
    """Returns the byte at an address that the attacker cannot write. It may be any byte, but always the same."""
    return Term("byte", (address,), unknowns_of(address) | {FIXED_MEMORY}, zeros=WORD ^ 0xFF)


def fixed_bytes(address: Value, size: int) -> Value:
    return either(*(apply("shl", fixed_byte(add(address, at)), 8 * at) for at in range(size)))


def _known_bits(operation: str, left: Value, right: Value) -> tuple[int, int]:
    (zeros, ones), (other_zeros, other_ones) = (
        (side ^ WORD, side) if isinstance(side, int) else (side.zeros, side.ones) for side in (left, right)
    )
    match operation:
        case "and":
            return zeros | other_zeros, ones & other_ones
        case "or":
            return zeros & other_zeros, ones | other_ones
        case "xor":
            return zeros & other_zeros | ones & other_ones, zeros & other_ones | ones & other_zeros
        case "shl" if isinstance(right, int):
            return ~((zeros ^ WORD) << right) & WORD, ones << right & WORD
        case "shr" if isinstance(right, int):
            return (zeros ^ WORD) >> right ^ WORD, ones >> right
        case "eq":
            return (WORD if zeros & other_ones or ones & other_zeros else WORD ^ 1), 0
        case "below":
            return WORD ^ 1, 0
    return 0, 0


def _simpler(operation: str, left: Term, right: int) -> Value | None:
    """Returns a simpler form of an operation with a constant, if there is one."""
    if right == 0 and operation in ("add", "or", "xor", "shl", "shr"):
        return left
    if operation == "sub":
        return add(left, -right)
    if operation == "and" and right | left.zeros == WORD:
        return left
    if operation == "eq" and left.zeros == WORD ^ 1 and right <= 1:
        return left if right else negated(left)
    if left.operation == "add" and isinstance(addend := left.operands[1], int):
        if operation == "add":
            return add(left.operands[0], addend + right)
        if operation == "eq":
            return equal(left.operands[0], right - addend & WORD)
    if (operation, left.operation, right) == ("eq", "sub", 0):
        return equal(*left.operands)
    if operation == left.operation == "xor" and left.operands[1] == right:
        return apply("or", left.operands[0], 0)
    return None


@cache
def _term(operation: str, left: Value, right: Value) -> Value:
    if isinstance(left, int) and operation in _COMMUTATIVE:
        left, right = right, left
    if left is right and operation in ("sub", "xor", "below", "eq"):
        return int(operation == "eq")
    if isinstance(left, Term) and isinstance(right, int) and (found := _simpler(operation, left, right)) is not None:
        return found
    zeros, ones = _known_bits(operation, left, right)
    if zeros | ones == WORD:
        return ones
    return Term(operation, (left, right), unknowns_of(left) | unknowns_of(right), zeros, ones)


def apply(operation: str, left: Value, right: Value) -> Value:
    if isinstance(left, int) and isinstance(right, int):
        return _ON_INTEGERS[operation](left, right) & WORD
    return _term(operation, left, right)


def add(left: Value, right: Value) -> Value:
    return apply("add", left, right & WORD if isinstance(right, int) else right)


def equal(left: Value, right: Value) -> Value:
    return apply("eq", left, right)


def below(left: Value, right: Value) -> Value:
    return apply("below", left, right)


def negated(condition: Value) -> Value:
    return apply("xor", condition, 1)


def both(*conditions: Value) -> Value:
    return reduce(partial(apply, "and"), (1, *conditions))


def either(*values: Value) -> Value:
    return reduce(partial(apply, "or"), (0, *values))


def bits(value: Value, lowest: int, count: int = 1) -> Value:
    return apply("and", apply("shr", value, lowest), (1 << count) - 1)


def matches(value: Value, mask: int, pattern: int) -> Value:
    return equal(apply("and", value, mask), pattern)


def within(address: Value, size: Value, spans: Iterable[tuple[int, int]]) -> Value:
    """Returns the condition that the bytes from an address lie in one of the spans, each a start and an end."""
    end = add(address, size)
    inside = (negated(either(below(address, start), below(stop, end))) for start, stop in spans)
    return both(negated(below(end, address)), either(*inside))


@cache
def replaced(term: Term, old: Term, new: Value) -> Value:
    """Returns the term with a value in the place of the unknown `old`."""
    if term is old:
        return new
    if old.operands[0] not in term.unknowns:
        return term
    operands = [part if isinstance(part, int) else replaced(part, old, new) for part in term.operands]
    return fixed_byte(*operands) if term.operation == "byte" else apply(term.operation, *operands)


def with_code(value: Value, code: Mapping[int, int]) -> Value:
    """Returns the value with these bytes of the fixed memory filled in."""
    if isinstance(value, int) or FIXED_MEMORY not in value.unknowns:
        return value
    if value.operation == "byte":
        return code.get(value.operands[0], value)
    return apply(value.operation, *(with_code(operand, code) for operand in value.operands))


@cache
def _bit_vector(value: Value) -> Any:
    if isinstance(value, int):
        return z3.BitVecVal(value, 32)
    if value.operation == "unknown":
        return z3.BitVec(repr(value.operands[0]), 32)
    operands = map(_bit_vector, value.operands)
    if value.operation == "byte":
        return z3.ZeroExt(24, _BYTE_AT(*operands))
    return _ON_BIT_VECTORS[value.operation](*operands)


@cache
def _formula(condition: Term) -> Any:
    if not _has_conditions(condition):
        if condition.operation in ("eq", "below"):
            return (operator.eq if condition.operation == "eq" else z3.ULT)(*map(_bit_vector, condition.operands))
        return _bit_vector(condition) == 1
    parts = (z3.BoolVal(bool(part)) if isinstance(part, int) else _formula(part) for part in condition.operands)
    return _CONNECTIVES[condition.operation](*parts)


def _has_conditions(term: Term) -> bool:
    """Returns whether the term joins two conditions."""
    return term.operation in _CONNECTIVES and all(
        part <= 1 if isinstance(part, int) else part.zeros == WORD ^ 1 for part in term.operands
    )


def _bearing_on(value: Term, facts: Facts) -> Facts:
    """Returns the facts that share an unknown with the value, or with each other fact that does."""
    names, found = set(value.unknowns), set[Term]()
    while more := [fact for fact in facts if fact not in found and not names.isdisjoint(fact.unknowns)]:
        found.update(more)
        names.update(*(fact.unknowns for fact in more))
    return frozenset(found)


@cache
def _solution(facts: Facts) -> Any:
    _SOLVER.push()
    _SOLVER.add(*map(_formula, facts))
    answer = _SOLVER.check()
    model = _SOLVER.model() if answer == z3.sat else None
    _SOLVER.pop()
    if answer == z3.unknown:
        raise RuntimeError(f"the solver gave up: {_SOLVER.reason_unknown()}")
    return model


@cache
def _guessed(value: Value, guess: int) -> int:
    """Returns the value if each unknown is a small number, a random one or all ones, as the guess has it."""
    if isinstance(value, int):
        return value
    if value.operation == "byte":
        return Random(_guessed(value.operands[0], guess) + guess).getrandbits(8)
    if value.operation == "unknown":
        source = Random(f"{value}{guess}")
        return source.choice((source.getrandbits(32), source.getrandbits(32), source.getrandbits(2), WORD))
    return _ON_INTEGERS[value.operation](*(_guessed(operand, guess) for operand in value.operands)) & WORD


@cache
def _is_satisfiable(facts: Facts) -> bool:
    """A lucky guess saves a call of the solver. Only the solver can say no."""
    guesses = (all(_guessed(fact, guess) for fact in facts) for guess in range(_GUESSES))
    return any(guesses) or _solution(facts) is not None


def is_possible(condition: Value, facts: Facts) -> bool:
    if isinstance(condition, int):
        return bool(condition)
    if condition in facts or negated(condition) in facts:
        return condition in facts
    return _is_satisfiable(_bearing_on(condition, facts) | {condition})


def is_certain(condition: Value, facts: Facts) -> bool:
    if isinstance(condition, Term) and condition.operation == "and" and _has_conditions(condition):
        return all(is_certain(part, facts) for part in condition.operands)  # each depends on fewer facts
    return not is_possible(negated(condition), facts)


def examples(value: Term, facts: Facts, most: int) -> list[int]:
    """Returns numbers that the value can be: all of them, or `most` if there are more."""
    if value.operation == "add" and isinstance(offset := value.operands[1], int):  # the words of a frame share this
        return [number + offset & WORD for number in examples(value.operands[0], facts, most)]
    facts, found = _bearing_on(value, facts), list[int]()
    lucky = (guess for guess in range(8 * most) if all(_guessed(fact, guess) for fact in facts))
    if len(guessed := {_guessed(value, guess) for guess in lucky}) >= most:
        return sorted(guessed)[:most]
    while len(found) < most and (model := _solution(facts)) is not None:
        found.append(model.eval(_bit_vector(value), model_completion=True).as_long())
        if not isinstance(other := negated(equal(value, found[-1])), Term):
            break
        facts |= {other}
    return sorted(found)
