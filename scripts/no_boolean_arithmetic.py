"""A mypy plug-in that reports a boolean used as a multiplier, in a shift or as an index.

`[note] * flag` and `(a, b)[flag]` are short, and slow to read. Write an `if` or a conditional expression.
"""

from collections.abc import Callable

from mypy.errorcodes import ErrorCode
from mypy.plugin import MethodContext, Plugin
from mypy.plugins.default import DefaultPlugin
from mypy.types import Instance, LiteralType, Type, UnionType, get_proper_type

CODE = ErrorCode("boolean-arithmetic", "A boolean serves as a number", "General")
TYPES = ("bool", "int", "float", "str", "bytes", "bytearray", "list", "tuple")
METHODS = ("__mul__", "__rmul__", "__imul__", "__lshift__", "__rlshift__", "__rshift__", "__rrshift__", "__getitem__")
WATCHED = {f"builtins.{name}.{method}" for name in TYPES for method in METHODS}


def is_boolean(operand: Type) -> bool:
    """Whether a value of this type may be a boolean, or a slice that is bounded by one."""
    operand = get_proper_type(operand)
    if isinstance(operand, UnionType):
        return any(map(is_boolean, operand.items))
    if isinstance(operand, LiteralType):
        return is_boolean(operand.fallback)
    if isinstance(operand, Instance) and operand.type.fullname == "builtins.slice":
        return any(map(is_boolean, operand.args))
    return isinstance(operand, Instance) and operand.type.fullname == "builtins.bool"


class NoBooleanArithmetic(Plugin):
    def get_method_hook(self, fullname: str) -> Callable[[MethodContext], Type] | None:
        if fullname not in WATCHED:
            return None
        usual = DefaultPlugin(self.options).get_method_hook(fullname)

        def check(call: MethodContext) -> Type:
            if any(map(is_boolean, [call.type, *call.arg_types[0]])):
                call.api.fail("A boolean serves as a number here: write an `if`", call.context, code=CODE)
            return usual(call) if usual else call.default_return_type

        return check


def plugin(version: str) -> type[Plugin]:
    return NoBooleanArithmetic
