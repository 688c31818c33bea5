"""The results of Zba, Zbb, Zbs and Zicond, and of the arithmetic in Zcb, all of which Unicorn lacks."""

from __future__ import annotations

from collections.abc import Callable

from casehard.isa.riscv.arithmetic import signed

_WORD = 0xFFFF_FFFF


def _rotated_right(value: int, amount: int, bits: int) -> int:
    return value >> amount % bits | value << bits - amount % bits


def _bytes(value: int, bits: int) -> bytes:
    return value.to_bytes(bits // 8, "little")


_OPERATIONS: dict[str, Callable[[int, int, int], int]] = {
    "add": lambda a, b, bits: a + b,
    "sh1add": lambda a, b, bits: (a << 1) + b,
    "sh2add": lambda a, b, bits: (a << 2) + b,
    "sh3add": lambda a, b, bits: (a << 3) + b,
    "slli": lambda a, b, bits: a << b,
    "andi": lambda a, b, bits: a & b,
    "xori": lambda a, b, bits: a ^ b,
    "mul": lambda a, b, bits: a * b,
    "andn": lambda a, b, bits: a & ~b,
    "orn": lambda a, b, bits: a | ~b,
    "xnor": lambda a, b, bits: ~(a ^ b),
    "clz": lambda a, b, bits: bits - a.bit_length(),
    "ctz": lambda a, b, bits: (a & -a).bit_length() - 1 if a else bits,
    "cpop": lambda a, b, bits: a.bit_count(),
    "max": lambda a, b, bits: max(signed(a, bits), signed(b, bits)),
    "min": lambda a, b, bits: min(signed(a, bits), signed(b, bits)),
    "maxu": lambda a, b, bits: max(a, b),
    "minu": lambda a, b, bits: min(a, b),
    "sext.b": lambda a, b, bits: signed(a, 8),
    "sext.h": lambda a, b, bits: signed(a, 16),
    "zext.h": lambda a, b, bits: a & 0xFFFF,
    "rol": lambda a, b, bits: _rotated_right(a, -b, bits),
    "ror": _rotated_right,
    "orc.b": lambda a, b, bits: int.from_bytes(bytes(0xFF if byte else 0 for byte in _bytes(a, bits)), "little"),
    "rev8": lambda a, b, bits: int.from_bytes(_bytes(a, bits), "big"),
    "bclr": lambda a, b, bits: a & ~(1 << b % bits),
    "bext": lambda a, b, bits: a >> b % bits & 1,
    "binv": lambda a, b, bits: a ^ 1 << b % bits,
    "bset": lambda a, b, bits: a | 1 << b % bits,
    "czero.eqz": lambda a, b, bits: a if b else 0,
    "czero.nez": lambda a, b, bits: 0 if b else a,
}


def result(name: str, left: int, right: int, xlen: int) -> int | None:
    """What the named instruction computes, or None if it is none of these. `right` is a register or the immediate."""
    if name.endswith(".uw"):
        name, left = name.removesuffix(".uw"), left & _WORD
    elif name.endswith("w"):
        word = result(name.removesuffix("w"), left & _WORD, right, 32)
        return None if word is None else signed(word, 32)
    operation = _OPERATIONS.get(name) or _OPERATIONS.get(name.removesuffix("i"))
    return operation(left, right, xlen) if operation else None
