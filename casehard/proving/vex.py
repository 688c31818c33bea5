"""What a Thumb instruction computes, according to angr's lifter."""

from __future__ import annotations

import re
from functools import cache
from typing import Any

from casehard.proving.path import UnsupportedError
from casehard.proving.terms import REGISTERS, WORD, Value, extend, make, negation

N, Z, C, V = range(16, 20)
_LEAD = 32  # the lifter looks back for an IT instruction
_PLAIN = {
    "Add32": "add", "Sub32": "sub", "Mul32": "mul", "And32": "and", "Or32": "or", "Xor32": "xor", "Shl32": "shl",
    "Shr32": "shr", "Sar32": "sar", "CmpEQ32": "eq", "CmpLT32U": "ltu", "CmpLT32S": "lts", "DivU32": "divu",
    "DivS32": "divs", "Clz32": "clz", "And8": "and",
}  # fmt: skip
_COPY, _ADD, _SUB, _ADC, _SBB, _LOGIC, _MUL = range(7)  # how VEX says that the flags are to be computed


def _operation(name: str, args: list[Any]) -> Any:
    """The term for one of VEX's operations. A 64-bit value is a pair, with the low word first."""
    if name in _PLAIN:
        return make(_PLAIN[name], *args)
    if name in ("CmpNE32", "CmpLE32U", "CmpLE32S"):
        return negation(make({"2": "eq", "U": "ltu", "S": "lts"}[name[-1]], args[1], args[0]))
    if name in ("Not32", "Not1"):
        return make("xor", args[0], WORD if name == "Not32" else 1)
    if name in ("MullU32", "MullS32"):
        return make("mul", *args), make(f"mulh{name[4].lower()}", *args)
    if name == "Add64":
        low = make("add", args[0][0], args[1][0])
        return low, make("add", make("add", args[0][1], args[1][1]), make("ltu", low, args[0][0]))
    if name in ("32HLto64", "64to32", "64HIto32"):
        return (args[1], args[0]) if name == "32HLto64" else args[0][1 if name == "64HIto32" else 0]
    if name in ("1Uto32", "8Uto32", "16Uto32", "32to1"):
        return make("and", args[0], 1) if name == "32to1" else args[0]
    if found := re.fullmatch(r"(8|16)Sto32|32to(8|16)", name):
        return extend(args[0], int(found[1] or found[2]) // 8, is_signed=bool(found[1]))
    raise UnsupportedError(name)


def _flags(how: Value, first: Value, second: Value, third: Value) -> list[Value]:
    """N, Z, C and V, from the four values in which VEX keeps them."""
    if how in (_ADD, _ADC):
        result = make("add", make("add", first, second), third if how == _ADC else 0)
        carry = make("ltu", result, first)
        carry = make("ite", third if how == _ADC else 0, negation(make("ltu", first, result)), carry)
        overflow = make("shr", make("and", make("xor", result, first), make("xor", result, second)), 31)
    elif how in (_SUB, _SBB):
        result = make("sub", make("sub", first, second), negation(third) if how == _SBB else 0)
        carry = negation(make("ltu", first, second))
        carry = make("ite", third if how == _SBB else 1, carry, make("ltu", second, first))
        overflow = make("shr", make("and", make("xor", first, second), make("xor", first, result)), 31)
    elif how in (_LOGIC, _MUL):
        result = first
        carry, overflow = (second, third) if how == _LOGIC else (REGISTERS[C], REGISTERS[V])
    else:
        raise UnsupportedError("flags")
    return [make("shr", result, 31), make("eq", result, 0), carry, overflow]


class _Reader:
    """Turns the statements of a VEX block into terms."""

    def __init__(self, names: dict[int, str]) -> None:
        self._names = names
        self.temporaries: dict[int, Any] = {}
        self.state: dict[str, Any] = {}

    def value(self, expression: Any) -> Any:
        kind = expression.tag.removeprefix("Iex_")
        if kind == "RdTmp":
            return self.temporaries[expression.tmp]
        if kind == "Const" and expression.con.size <= 32:
            return expression.con.value
        if kind == "Get":
            name = self._names[expression.offset]
            if name.startswith("cc_") or name == "itstate":
                return 0  # only the helpers below look at the flags, and the caller sees to IT blocks
            if re.fullmatch(r"r\d+", name):
                return self.state.get(name, REGISTERS[int(name[1:])])
        if kind == "ITE":
            return make("ite", *map(self.value, (expression.cond, expression.iftrue, expression.iffalse)))
        if kind in ("Unop", "Binop"):
            return _operation(expression.op.removeprefix("Iop_"), list(map(self.value, expression.args)))
        if kind == "CCall" and expression.cee.name in ("armg_calculate_flag_c", "armg_calculate_flag_v"):
            return REGISTERS[C if expression.cee.name.endswith("c") else V]
        raise UnsupportedError(kind)

    def run(self, statement: Any) -> None:
        if statement.tag == "Ist_WrTmp":
            self.temporaries[statement.tmp] = self.value(statement.data)
        elif statement.tag == "Ist_Put":
            self.state[self._names[statement.offset]] = self.value(statement.data)
        elif statement.tag not in ("Ist_IMark", "Ist_NoOp"):
            raise UnsupportedError(statement.tag)


@cache
def _architecture() -> tuple[Any, dict[int, str]]:
    import pyvex

    arch: Any = pyvex.ARCH_ARM_LE
    others = ("cc_op", "cc_dep1", "cc_dep2", "cc_ndep", "itstate")
    names = {arch.get_register_offset(name): name for name in others}
    first = arch.get_register_offset("r0")
    return arch, names | {first + 4 * number: f"r{number}" for number in range(15)} | {first + 60: "pc"}


@cache
def results(code: bytes) -> dict[int, Value] | None:
    """The registers and flags that an instruction writes outside an IT block. None if terms cannot say what it does."""
    import pyvex

    arch, names = _architecture()
    reader, data = _Reader(names), bytes(_LEAD) + code + bytes(8)
    try:
        block = pyvex.lift(data, 0x1001, arch, max_bytes=len(code), max_inst=1, bytes_offset=_LEAD + 1, opt_level=1)
        if block.size != len(code) or block.jumpkind != "Ijk_Boring":
            return None
        for statement in block.statements:
            reader.run(statement)
        written = {int(name[1:]): value for name, value in reader.state.items() if name[0] == "r"}
        if "cc_op" in reader.state:
            thunk = (reader.state[f"cc_{part}"] for part in ("op", "dep1", "dep2", "ndep"))
            written.update(zip((N, Z, C, V), _flags(*thunk), strict=True))
    except (UnsupportedError, KeyError, pyvex.PyVEXError):
        return None
    return written
