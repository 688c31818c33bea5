"""Symbolic 32-bit values. They are normalised and interned, so that equal code gives the very same term."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping
from itertools import count
from typing import Any
from weakref import WeakValueDictionary

WORD = 0xFFFF_FFFF


class Term:
    """An operation of `OPERATIONS`, or else a leaf, whose arguments only tell it from other leaves."""

    __slots__ = ("__weakref__", "args", "op", "reads", "serial")

    def __init__(self, op: str, args: tuple[Any, ...]) -> None:
        self.op, self.args, self.serial = op, args, next(_serials)
        self.reads: int = 1 << args[0] if op == "register" else 0  # a bit for each register that it depends on
        for argument in args:
            if isinstance(argument, Term):
                self.reads |= argument.reads


Value = Term | int
_serials = count()
_interned: WeakValueDictionary[Hashable, Term] = WeakValueDictionary()


def signed(number: int) -> int:
    return (number & WORD ^ 0x8000_0000) - 0x8000_0000


def _quotient(left: int, right: int) -> int:
    return 0 if right == 0 else abs(left) // abs(right) * (-1 if (left < 0) != (right < 0) else 1)


# A shift by 32 or more shifts everything out, a division by zero gives zero, and a comparison gives 0 or 1.
OPERATIONS: dict[str, Callable[..., int]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "mulhu": lambda a, b: a * b >> 32,
    "mulhs": lambda a, b: signed(a) * signed(b) >> 32,
    "divu": _quotient,
    "divs": lambda a, b: _quotient(signed(a), signed(b)),
    "and": lambda a, b: a & b,
    "or": lambda a, b: a | b,
    "xor": lambda a, b: a ^ b,
    "shl": lambda a, b: a << min(b, 32),
    "shr": lambda a, b: a >> min(b, 32),
    "sar": lambda a, b: signed(a) >> min(b, 32),
    "eq": lambda a, b: int(a == b),
    "ltu": lambda a, b: int(a < b),
    "lts": lambda a, b: int(signed(a) < signed(b)),
    "clz": lambda a: 32 - a.bit_length(),
    "ite": lambda test, a, b: a if test else b,
}
_COMMUTATIVE = frozenset({"add", "mul", "mulhu", "mulhs", "and", "or", "xor", "eq"})
_NEUTRAL = {"add": 0, "or": 0, "xor": 0, "shl": 0, "shr": 0, "sar": 0, "mul": 1, "and": WORD}
_ON_ITSELF = {"sub": 0, "xor": 0, "eq": 1, "ltu": 0, "lts": 0}
FIXED = frozenset({"site", "rom"})  # leaves whose first argument is their value, which is looked at only on demand


def leaf(op: str, *args: Hashable) -> Term:
    """The one term with this operation and these arguments."""
    key = (op, *args)
    if (term := _interned.get(key)) is None:
        term = _interned[key] = Term(op, args)
    return term


def split(value: Value) -> tuple[Term | None, int]:
    """A value as a base and a signed offset. A constant has no base."""
    if isinstance(value, int):
        return None, value
    if value.op == "add" and isinstance(value.args[1], int):
        return value.args[0], signed(value.args[1])
    return value, 0


def _sum(op: str, left: Value, right: Value) -> Value:
    """A sum or difference in normal form, where the constant part is outermost."""
    (first, offset), (second, other) = split(left), split(right)
    offset = (offset + other if op == "add" else offset - other) & WORD
    if second is None:
        base = first
    elif op == "sub":
        base = None if first is second else leaf(op, first or 0, second)
    else:
        base = leaf(op, *sorted((first, second), key=lambda term: term.serial)) if first else second
    return offset if base is None else leaf("add", base, offset) if offset else base


def _binary(op: str, left: Value, right: Value) -> Value:
    """An operation on two values, after the simplifications that keep terms in normal form."""
    if op in ("add", "sub"):
        return _sum(op, left, right)
    if op in _COMMUTATIVE and isinstance(right, Term) and (isinstance(left, int) or left.serial > right.serial):
        left, right = right, left
    if left is right:
        return left if op in ("and", "or") else _ON_ITSELF[op] if op in _ON_ITSELF else leaf(op, left, right)
    if isinstance(right, int) and isinstance(left, Term):
        if _NEUTRAL.get(op) == right:
            return left
        if right == 0 and op in ("and", "mul", "ltu"):
            return 0
        if op == left.op and op in ("and", "or", "xor") and isinstance(left.args[1], int):
            return make(op, left.args[0], OPERATIONS[op](left.args[1], right))
    return leaf(op, left, right)


def make(op: str, *args: Value) -> Value:
    """The value of an operation: a constant where its arguments are, and otherwise a term in normal form."""
    if Term not in map(type, args):
        return OPERATIONS[op](*args) & WORD
    if len(args) == 2:
        return _binary(op, *args)
    if op == "ite" and isinstance(args[0], int):
        return args[1] if args[0] else args[2]
    return leaf(op, *args)


def add(value: Value, offset: int) -> Value:
    return make("add", value, offset & WORD)


def negation(test: Value) -> Value:
    return make("xor", test, 1)


def extend(value: Value, size: int, is_signed: bool = False) -> Value:
    """The low `size` bytes of a value, extended to a word."""
    spare = 32 - 8 * size
    return make("sar", make("shl", value, spare), spare) if is_signed else make("and", value, WORD >> spare)


def substitute(value: Value, values: Mapping[Term, Value], fixing: bool = False) -> Value:
    """The value with some terms replaced. With `fixing`, each FIXED leaf becomes its number too."""
    done: dict[Term, Value] = {}

    def visit(term: Value) -> Value:
        if isinstance(term, int):
            return term
        if term in values:
            return values[term]
        if term not in done:
            if term.op in OPERATIONS:
                done[term] = make(term.op, *map(visit, term.args))
            else:
                done[term] = term.args[0] if fixing and term.op in FIXED else term
        return done[term]

    return visit(value)


def subterms(values: Iterable[Value]) -> list[Term]:
    """Every term in the values, each after its arguments. It does not look into leaves."""
    order: dict[Term, None] = {}
    pending = [(value, False) for value in values]
    while pending:
        term, is_ready = pending.pop()
        if isinstance(term, int) or term in order:
            continue
        if is_ready or term.op not in OPERATIONS:
            order[term] = None
        else:
            pending += [(term, True), *((argument, False) for argument in term.args)]
    return list(order)


def reads(values: Iterable[Value]) -> int:
    """The mask of the registers that the values depend on."""
    mask = 0
    for value in values:
        if isinstance(value, Term):
            mask |= value.reads
    return mask


LINK = leaf("link")  # the address that the function returns to, in whichever image
ENTRY_SP = leaf("entry sp")
REGISTERS = tuple(leaf("register", number) for number in range(36))
