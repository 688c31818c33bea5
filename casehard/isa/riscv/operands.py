"""How the bits of a field map to an operand's value, and that to text."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from casehard.isa.instruction import bits
from casehard.isa.riscv.registers import CSR_NAMES, FLOAT_NAMES, NAMES, RA, SAVED

ROUNDING = {0: "rne", 1: "rtz", 2: "rdn", 3: "rup", 4: "rmm", 7: "dyn"}
ORDERINGS = ("", ".rl", ".aq", ".aqrl")
FENCE_SETS = tuple("".join("iorw"[index] for index in range(4) if raw & 8 >> index) or "0" for raw in range(16))


class Codec(NamedTuple):
    unpack: Callable[[int], int | None]  # None for a reserved value
    show: Callable[[int], str] = str


def _immediate(layout: str, signed: bool = False, nonzero: bool = False, show: Callable[[int], str] = str) -> Codec:
    """`layout` is as the manual draws it: the bits of the value that the field holds, from left to right."""
    pieces, used, sign = [], 0, 0
    for piece in reversed(layout.split("|")):
        high, _, low = piece.partition(":")
        width = int(high) - int(low or high) + 1
        pieces.append((used, (1 << width) - 1, int(low or high)))
        used += width
        sign = max(sign, signed << int(high))

    def unpack(raw: int) -> int | None:
        value = 0
        for source, mask, destination in pieces:
            value |= (raw >> source & mask) << destination
        return None if nonzero and not value else (value ^ sign) - sign

    return Codec(unpack, show)


def _upper(value: int) -> str:
    return hex(value >> 12 & 0xFFFFF)


def _relative(distance: int) -> str:
    return f".{distance:+}"


def _pushed(rlist: int) -> int | None:
    """A mask of registers. There is no list that ends at s10."""
    if rlist < 4:
        return None
    return sum(1 << register for register in (RA, *SAVED[: 12 if rlist == 15 else rlist - 4]))


def _register_list(mask: int) -> str:
    saved = [NAMES[register] for register in bits(mask)[1:]]
    return "{ra" + (f", {saved[0]}" if saved else "") + (f"-{saved[-1]}" if saved[1:] else "") + "}"


def _stack_adjustment(width: int, sign: int) -> Codec:
    """The room for the listed registers, rounded up to 16 bytes, and up to 48 bytes more."""

    def unpack(raw: int) -> int | None:
        mask = _pushed(raw >> 2)
        return None if mask is None else sign * (((mask.bit_count() * width + 15) & -16) + 16 * (raw & 3))

    return Codec(unpack)


CODECS = {
    "register": Codec(int, NAMES.__getitem__),
    "nonzero": Codec(lambda raw: raw or None, NAMES.__getitem__),
    "not_sp": Codec(lambda raw: None if raw == 2 else raw, NAMES.__getitem__),
    "popular": Codec(lambda raw: raw + 8, NAMES.__getitem__),
    "saved": Codec(SAVED.__getitem__, NAMES.__getitem__),
    "float": Codec(int, FLOAT_NAMES.__getitem__),
    "popular_float": Codec(lambda raw: raw + 8, FLOAT_NAMES.__getitem__),
    "csr": Codec(int, lambda csr: CSR_NAMES.get(csr) or hex(csr)),
    "list": Codec(_pushed, _register_list),
    "ordering": Codec(int, ORDERINGS.__getitem__),
    "fence": Codec(int, FENCE_SETS.__getitem__),
    "rounding": Codec(lambda raw: raw if raw in ROUNDING else None, lambda raw: f", {ROUNDING[raw]}" * (raw != 7)),
    "exact": Codec(lambda raw: raw if raw in ROUNDING else None, lambda raw: f", {ROUNDING[raw]}" * (raw != 0)),
    "number": Codec(int),
    "shift": Codec(int, hex),
    "call_index": Codec(lambda raw: raw if raw >= 32 else None),
    "signed": _immediate("11:0", signed=True),
    "upper": _immediate("31:12", signed=True, show=_upper),
    "branch": _immediate("12|10:5|4:1|11", signed=True, show=_relative),
    "jump": _immediate("20|10:1|11|19:12", signed=True, show=_relative),
    "small": _immediate("5:0", signed=True),
    "small_upper": _immediate("17:12", signed=True, nonzero=True, show=_upper),
    "near_branch": _immediate("8|4:3|7:6|2:1|5", signed=True, show=_relative),
    "near_jump": _immediate("11|4|9:8|10|6|7|3:1|5", signed=True, show=_relative),
    "frame": _immediate("9|4|6|8:7|5", signed=True, nonzero=True),
    "in_frame": _immediate("5:4|9:6|2|3", nonzero=True),
    "byte": _immediate("0|1"),
    "half": _immediate("1"),
    "word": _immediate("5:3|2|6"),
    "double": _immediate("5:3|7:6"),
    "load_word": _immediate("5|4:2|7:6"),
    "load_double": _immediate("5|4:3|8:6"),
    "store_word": _immediate("5:2|7:6"),
    "store_double": _immediate("5:3|8:6"),
    "push32": _stack_adjustment(4, -1),
    "push64": _stack_adjustment(8, -1),
    "pop32": _stack_adjustment(4, 1),
    "pop64": _stack_adjustment(8, 1),
}
