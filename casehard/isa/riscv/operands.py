"""How the bits of a field map to an operand's value, and that to text, and back."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from casehard.isa.instruction import bits
from casehard.isa.riscv import ecr
from casehard.isa.riscv.registers import CSR_NAMES, CSR_NUMBERS, FLOAT_NAMES, NAMES, RA, SAVED

ROUNDING = {0: "rne", 1: "rtz", 2: "rdn", 3: "rup", 4: "rmm", 7: "dyn"}
ORDERINGS = ("", ".rl", ".aq", ".aqrl")
FENCE_SETS = tuple("".join("iorw"[index] for index in range(4) if raw & 8 >> index) or "0" for raw in range(16))


def _number(text: str) -> int:
    return int(text, 0)


class Codec(NamedTuple):
    """Converts one kind of operand between its bits, its value and its text."""

    unpack: Callable[[int], int | None]  # None for a reserved value
    show: Callable[[int], str] = str
    parse: Callable[[str], int] = _number  # raises KeyError or ValueError
    pack: Callable[[int], int] | None = None  # may lose bits; None where trying every raw value is quick


Spelling = tuple[Callable[[int], str], Callable[[str], int]]  # show and parse


def _named(show: Callable[[int], str], values: Iterable[int]) -> Spelling:
    return show, {show(value): value for value in values}.__getitem__


def _immediate(layout: str, signed: bool = False, nonzero: bool = False, spelling: Spelling = (str, _number)) -> Codec:
    """The codec for an immediate.

    `layout` is as the manual draws it: the bits of the value that the field holds, from left to right.
    """
    pieces, used, sign = [], 0, 0
    for piece in reversed(layout.split("|")):
        high, _, low = piece.partition(":")
        width = int(high) - int(low or high) + 1
        pieces.append((used, (1 << width) - 1, int(low or high)))
        used += width
        sign = max(sign, 1 << int(high) if signed else 0)

    def unpack(raw: int) -> int | None:
        value = 0
        for source, mask, destination in pieces:
            value |= (raw >> source & mask) << destination
        return None if nonzero and not value else (value ^ sign) - sign

    def pack(value: int) -> int:
        raw = 0
        for source, mask, destination in pieces:
            raw |= (value >> destination & mask) << source
        return raw

    return Codec(unpack, *spelling, pack)


def _upper(value: int) -> str:
    return hex(value >> 12 & 0xFFFFF)


def _parse_upper(text: str) -> int:
    field = _number(text)
    if not 0 <= field < 1 << 20:
        raise ValueError(text)
    return (field ^ 0x80000) - 0x80000 << 12


def _relative(distance: int) -> str:
    return f".{distance:+}"


def _parse_relative(text: str) -> int:
    if not text.startswith((".+", ".-")):
        raise ValueError(text)
    return _number(text[1:])


def _parse_csr(text: str) -> int:
    return CSR_NUMBERS[text] if text in CSR_NUMBERS else _number(text)


def _rounding(unwritten: int) -> Codec:
    """The codec for a rounding mode. Its text brings its own comma, as the mode `unwritten` is left out."""
    modes = {f", {name}": raw for raw, name in ROUNDING.items()} | {"": unwritten}
    texts = {raw: text for text, raw in modes.items()}
    return Codec(lambda raw: raw if raw in ROUNDING else None, texts.__getitem__, modes.__getitem__)


def _pushed(rlist: int) -> int | None:
    """The mask of the registers in a Zcmp list, or None if that is reserved. No list ends at s10."""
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


_REGISTER, _FLOAT = _named(NAMES.__getitem__, range(32)), _named(FLOAT_NAMES.__getitem__, range(32))
_UPPER, _RELATIVE = (_upper, _parse_upper), (_relative, _parse_relative)
CODECS = {
    "register": Codec(int, *_REGISTER),
    "nonzero": Codec(lambda raw: raw or None, *_REGISTER),
    "not_sp": Codec(lambda raw: None if raw == 2 else raw, *_REGISTER),
    "popular": Codec(lambda raw: raw + 8, *_REGISTER),
    "saved": Codec(SAVED.__getitem__, *_REGISTER),
    "float": Codec(int, *_FLOAT),
    "popular_float": Codec(lambda raw: raw + 8, *_FLOAT),
    "ecr": Codec(int, *_named(ecr.NAMES.__getitem__, range(16))),
    "csr": Codec(int, lambda csr: CSR_NAMES.get(csr) or hex(csr), _parse_csr, int),
    "list": Codec(_pushed, *_named(_register_list, filter(None, map(_pushed, range(16))))),
    "ordering": Codec(int, ORDERINGS.__getitem__, ORDERINGS.index),
    "fence": Codec(int, FENCE_SETS.__getitem__, FENCE_SETS.index),
    "rounding": _rounding(unwritten=7),
    "exact": _rounding(unwritten=0),
    "number": Codec(int),
    "shift": Codec(int, hex),
    "call_index": Codec(lambda raw: raw if raw >= 32 else None),
    "signed": _immediate("11:0", signed=True),
    "upper": _immediate("31:12", signed=True, spelling=_UPPER),
    "branch": _immediate("12|10:5|4:1|11", signed=True, spelling=_RELATIVE),
    "jump": _immediate("20|10:1|11|19:12", signed=True, spelling=_RELATIVE),
    "small": _immediate("5:0", signed=True),
    "small_upper": _immediate("17:12", signed=True, nonzero=True, spelling=_UPPER),
    "near_branch": _immediate("8|4:3|7:6|2:1|5", signed=True, spelling=_RELATIVE),
    "near_jump": _immediate("11|4|9:8|10|6|7|3:1|5", signed=True, spelling=_RELATIVE),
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
