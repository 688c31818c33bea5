"""Expressions, in unsigned 64-bit arithmetic. One that only the linker can work out is an error once it is needed."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass, field

from casehard.linker_scripts.cursor import Cursor
from casehard.model.errors import InputError
from casehard.model.ranges import Range, align_up

SYMBOL = re.compile(r"[A-Za-z_.$][\w.$]*", re.ASCII)
REGION = re.compile(r"[A-Za-z_.$][\w.$-]*", re.ASCII)
DEEPEST = 64
_MASK = (1 << 64) - 1
_NUMBER = re.compile(r"[0-9]\w*|\$[0-9a-fA-F]+\b", re.ASCII)
_SPELLINGS = (
    (r"(?:0x|\$)([0-9a-f]+)([km]?)", 16), (r"(0[0-7]*)([km]?)", 8), (r"([1-9][0-9]*)([km]?)", 10),
    (r"([0-9a-f]+)[hx]()", 16), (r"([0-7]+)o()", 8), (r"([01]+)b()", 2), (r"([0-9]+)d()", 10),
)  # fmt: skip
_LONGEST_NUMBER = 66
_UNARY_SIGN = re.compile(r"[-+~!]")
_BINARY_SIGN = re.compile(r"<<|>>|[<>=!]=|&&|\|\||[-+*/%&|^<>]")
_LOOSEST_FIRST = ("||", "&&", "|", "^", "&", "== !=", "< > <= >=", "<< >>", "+ -", "* / %")
_BINDING = {sign: level for level, signs in enumerate(_LOOSEST_FIRST) for sign in signs.split()}


def _signed(number: int) -> int:
    return number - (number >> 63 << 64)


def _quotient(left: int, right: int) -> int:
    """Divides as C does: signed, and rounding towards zero."""
    return abs(_signed(left)) // abs(_signed(right)) * (-1 if (left ^ right) >> 63 else 1)


_UNARY: dict[str, Callable[..., int]] = {"-": operator.neg, "+": operator.pos, "~": operator.inv, "!": operator.not_}
BINARY: dict[str, Callable[..., int]] = {
    "||": lambda a, b: bool(a or b), "&&": lambda a, b: bool(a and b), "|": operator.or_, "^": operator.xor,
    "&": operator.and_, "==": operator.eq, "!=": operator.ne, "<": operator.lt, ">": operator.gt, "<=": operator.le,
    ">=": operator.ge, "<<": lambda a, b: a << b % 64, ">>": lambda a, b: a >> b % 64, "+": operator.add,
    "-": operator.sub, "*": operator.mul, "/": _quotient, "%": lambda a, b: a - b * _quotient(a, b),
}  # fmt: skip
_FUNCTIONS: dict[tuple[str, int], Callable[..., int]] = {
    ("MIN", 2): min, ("MAX", 2): max, ("ALIGN", 2): lambda a, b: align_up(a, b or 1), ("ABSOLUTE", 1): operator.pos,
    ("LOG2CEIL", 1): lambda a: max(a - 1, 0).bit_length(),
}  # fmt: skip
_NAMES = {name for name, _ in _FUNCTIONS}


@dataclass(frozen=True)
class Unknown:
    """The value of an expression that cannot be worked out here, and why."""

    reason: str


Value = int | Unknown


@dataclass
class Scope:
    symbols: dict[str, Value] = field(default_factory=dict)
    regions: dict[str, Range] = field(default_factory=dict)

    def symbol(self, name: str) -> Value:
        return self.symbols.get(name, Unknown(f"the symbol {name:.60} has no value before it is used"))


def apply(function: Callable[..., int], *arguments: Value) -> Value:
    """Calls an operator. An unknown argument gives an unknown result."""
    if unknown := [argument for argument in arguments if isinstance(argument, Unknown)]:
        return unknown[0]
    try:
        return function(*arguments) & _MASK
    except ZeroDivisionError:
        return Unknown("it divides by zero")


def _number(text: str) -> Value:
    for pattern, base in _SPELLINGS if len(text) <= _LONGEST_NUMBER else ():
        if found := re.fullmatch(pattern, text.lower()):
            number = int(found[1], base) << {"": 0, "k": 10, "m": 20}[found[2]]
            return number if number <= _MASK else Unknown(f"{text} has more than 64 bits")
    return Unknown(f"{text:.24} is not a number such as 4096, 0x1000 or 4K")


class Expression:
    """Reads one expression. `symbols` are the names that it mentions."""

    def __init__(self, cursor: Cursor, scope: Scope) -> None:
        self._cursor, self._scope = cursor, scope
        self.symbols: set[str] = set()
        self.value = self._choice(0)

    def _choice(self, depth: int) -> Value:
        """Reads `a ? b : c`, or anything that binds tighter."""
        condition = self._binary(0, depth)
        if not self._cursor.take("?"):
            return condition
        then = self._choice(depth + 1)
        self._cursor.expect(":")
        otherwise = self._choice(depth + 1)
        return condition if isinstance(condition, Unknown) else then if condition else otherwise

    def _binary(self, loosest: int, depth: int) -> Value:
        """Reads operands that are joined by operators which bind at least as tightly as `loosest`."""
        left = self._operand(depth)
        while _BINDING.get(sign := self._cursor.peek(_BINARY_SIGN), -1) >= loosest:
            self._cursor.take(sign)
            left = apply(BINARY[sign], left, self._binary(_BINDING[sign] + 1, depth + 1))
        return left

    def _operand(self, depth: int) -> Value:
        cursor = self._cursor
        if depth > DEEPEST:
            raise InputError(f"{cursor.place}: the expression nests more than {DEEPEST} deep")
        if sign := cursor.take(_UNARY_SIGN):
            return apply(_UNARY[sign], self._operand(depth + 1))
        if cursor.take("("):
            value = self._choice(depth + 1)
            cursor.expect(")")
            return value
        if digits := cursor.take(_NUMBER):
            return _number(digits)
        name = cursor.name(SYMBOL, "a number or a symbol")
        if cursor.sees("("):
            return self._call(name, depth)
        self.symbols.add(name)
        return self._scope.symbol(name)

    def _call(self, function: str, depth: int) -> Value:
        """Reads the arguments of a built-in function, and calls it."""
        cursor, unknown = self._cursor, Unknown(f"only the linker can work out {function:.60}()")
        if function in ("DEFINED", "ORIGIN", "LENGTH"):
            cursor.expect("(")
            name = cursor.name(REGION, "a name")
            cursor.expect(")")
            if function == "DEFINED":
                return int(name in self._scope.symbols)
            if (span := self._scope.regions.get(name)) is None:
                return Unknown(f"no earlier region is called {name:.60}")
            return span.start if function == "ORIGIN" else span.size
        if function not in _NAMES:
            cursor.skip_group("(", ")")
            return unknown
        cursor.expect("(")
        arguments = [self._choice(depth + 1)]
        while cursor.take(","):
            arguments.append(self._choice(depth + 1))
        cursor.expect(")")
        known = _FUNCTIONS.get((function, len(arguments)))
        return apply(known, *arguments) if known else unknown
