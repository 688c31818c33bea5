"""Expands a routine's template into the assembly for one image.

Stored images carry their templates, so this language can grow but must never change its meaning. Its directives are
those of GNU as: `.if`, `.else`, `.endif`, `.rept`, `.irp`, `.endr` and `.set`. `$name` and `${expression}` stand for
a value. docs/runtime.md describes it.
"""

from __future__ import annotations

import ast
import hashlib
import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from string import digits
from typing import Any

from casehard.isa.instruction import EncodingError
from casehard.isa.thumb.sequences import is_immediate, leading_immediate

Parameters = Mapping[str, int]
Values = Mapping[str, int | str]  # a text is the name of a register

VALUE = re.compile(r"\$(?:\{([^}]*)\}|(\w+(?:\.[A-Z]\w*)?))")
_MOST_REPETITIONS = 1024
_NESTING = {".if": 1, ".rept": 1, ".irp": 1, ".endif": -1, ".endr": -1}
_FUNCTIONS: dict[str, Callable[..., int]] = {
    function.__name__: function for function in (min, max, is_immediate, leading_immediate)
}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.floordiv,
    ast.Mod: operator.mod, ast.LShift: operator.lshift, ast.RShift: operator.rshift, ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_, ast.BitXor: operator.xor, ast.USub: operator.neg, ast.Invert: operator.invert,
    ast.Not: operator.not_, ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.Gt: operator.gt,
    ast.LtE: operator.le, ast.GtE: operator.ge,
}  # fmt: skip


def digest(content: bytes) -> str:
    """Returns what the verifier's table knows a template or a binary by."""
    return hashlib.sha256(content).hexdigest()


@lru_cache(maxsize=4096)
def _parsed(expression: str) -> ast.expr:
    in_python = re.sub("!(?!=)", " not ", expression).replace("&&", " and ").replace("||", " or ")
    return ast.parse(in_python.strip(), mode="eval").body


def evaluate(expression: str, values: Values) -> Any:
    """Returns the value of an expression. Raises KeyError if that needs a name which has no value."""

    def value(node: ast.expr) -> Any:
        match node:
            case ast.Constant(constant):
                return constant
            case ast.Name(name):
                return values[name]
            case ast.UnaryOp(operation, operand):
                return _OPERATORS[type(operation)](value(operand))
            case ast.BinOp(left, operation, right) | ast.Compare(left, [operation], [right]):
                return _OPERATORS[type(operation)](value(left), value(right))
            case ast.BoolOp(operation, operands):
                return (all if isinstance(operation, ast.And) else any)(map(value, operands))
            case ast.Call(ast.Name(name), arguments):
                return _FUNCTIONS[name](*map(value, arguments))
        raise SyntaxError(f"a template cannot compute {expression}")

    return value(_parsed(expression))


def _block(lines: Iterator[str]) -> tuple[list[str], list[str]]:
    """Takes the lines up to the end of the open block. Returns those before its `.else`, and those behind."""
    before, behind, depth = list[str](), list[str](), 1
    part = before
    for line in lines:
        depth += _NESTING.get(line.partition(" ")[0], 0)
        if depth == 0:
            return before, behind
        if line == ".else" and depth == 1:
            part = behind
        else:
            part.append(line)
    raise SyntaxError("a template lacks an .endif or .endr")


def substituted(lines: Sequence[str], arguments: Mapping[str, object]) -> list[str]:
    r"""Returns the lines with each `\NAME` replaced by that argument."""
    for name in sorted(arguments, key=len, reverse=True):
        lines = [line.replace(f"\\{name}", str(arguments[name])) for line in lines]
    return list(lines)


def _expanded(template: Sequence[str], values: dict[str, int | str]) -> Iterator[str]:
    lines = iter(template)
    for line in lines:
        directive, _, operands = line.partition(" ")
        if directive == ".if":
            chosen, otherwise = _block(lines)
            yield from _expanded(chosen if evaluate(operands, values) else otherwise, values)
        elif directive == ".rept":
            body, count = _block(lines)[0], evaluate(operands, values)
            if count > _MOST_REPETITIONS:
                raise EncodingError(f"a routine cannot repeat lines {count} times")
            for number in range(count):
                yield from _expanded(substituted(body, {"+": number}), values)
        elif directive == ".irp":
            body, (names, *rows) = _block(lines)[0], (part.split() for part in operands.split(","))
            for row in rows:
                yield from _expanded(substituted(body, dict(zip(names, row, strict=True))), values)
        elif directive == ".set":
            name, _, expression = operands.partition(",")
            values[name] = evaluate(expression, values)
        elif directive == ".requires":
            if not evaluate(operands, values):
                raise EncodingError(f"the routine requires {operands}")
        elif directive != ".parameters":
            yield VALUE.sub(lambda found: str(evaluate(found[1] or found[2], values)), line)


def expand(template: str, parameters: Parameters, facts: Values) -> str:
    """Returns the assembly. Raises KeyError for a missing parameter, and EncodingError if the routine does not apply.

    The parameters are the manifest's word, so the template sees only those that its `.parameters` lines declare,
    and none takes the place of a fact.
    """
    lines, values, declared = template.splitlines(), dict[str, int | str](), set()
    for line in lines:
        if line.startswith(".parameters "):
            for name, _, default in (entry.partition("=") for entry in line.partition(" ")[2].split(", ")):
                declared.add(name)
                if default:
                    values[name] = int(default)
    values |= {name: value for name, value in parameters.items() if {name, f"{name.rstrip(digits)}N"} & declared}
    return "\n".join(_expanded(lines, {**values, **facts}))
