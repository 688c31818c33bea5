"""How an operand's value maps to the bits of its field, and to text."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache

from casehard.isa.instruction import bits
from casehard.isa.thumb.registers import CONDITIONS, LR, NAMES, NUMBERS, PC, SP, SPECIAL, register_list

WORD = 0xFFFF_FFFF
SHIFTS = ("lsl", "lsr", "asr", "ror")
_NUMBER = r"-?(?:0x[0-9a-f]+|\d+)"
_SHIFT = r"(?:, \w+(?: #\d+)?)?"
_REGISTER = "|".join(reversed(NAMES))


@dataclass(frozen=True)
class Codec:
    """Converts one kind of operand between its bits, its value and its text.

    `pack` may return anything for a value that does not fit: the encoder unpacks it again to see.
    """

    unpack: Callable[[int], int | None]
    pack: Callable[[int], int]
    pattern: str = _NUMBER
    parse: Callable[[str], int] = lambda text: int(text, 0)
    show: Callable[[int], str] = str


def _signed(raw: int, width: int) -> int:
    return raw - (raw >> (width - 1) << width)


def expand_immediate(raw: int) -> int | None:
    """ThumbExpandImm, A5.3.2."""
    if raw >> 10:
        byte, rotation = 0x80 | raw & 0x7F, raw >> 7
        return (byte >> rotation | byte << (32 - rotation)) & WORD
    if raw >> 8 and not raw & 0xFF:
        return None
    return (raw & 0xFF) * (1, 0x0001_0001, 0x0100_0100, 0x0101_0101)[raw >> 8]


@cache
def modified_immediates() -> dict[int, int]:
    """Every constant that a data-processing instruction can hold, with its field."""
    return {value: raw for raw in range(4096) if (value := expand_immediate(raw)) is not None}


def _flip_jump_bits(raw: int) -> int:
    """I1 and I2 of a wide branch are J1 and J2, inverted unless the sign is set (A7.7.12)."""
    return raw if raw >> 23 & 1 else raw ^ 0x60_0000


def _named(names: Mapping[int, str], pattern: str = r"[\w.-]+") -> Codec:
    """The codec for an operand whose values have names.

    `parse` raises KeyError for text that fits the pattern but is no name.
    """
    numbers = {name: number for number, name in names.items()}
    return Codec(lambda raw: raw if raw in names else None, int, pattern, numbers.__getitem__, names.__getitem__)


def _registers_but(*banned: int) -> Codec:
    return Codec(lambda raw: None if raw in banned else raw, int, _REGISTER, NUMBERS.__getitem__, NAMES.__getitem__)


def _parse_list(text: str) -> int:
    mask = 0
    for part in text[1:-1].split(", "):
        first, _, last = part.partition("-")
        mask |= (2 << NUMBERS[last or first]) - (1 << NUMBERS[first])
    return mask


def _list(unpack: Callable[[int], int | None], pack: Callable[[int], int] = int) -> Codec:
    pattern = rf"\{{(?:{_REGISTER})(?:(?:, |-)(?:{_REGISTER}))*\}}"
    return Codec(unpack, pack, pattern, _parse_list, lambda mask: register_list(bits(mask)))


def _short_list(ninth: int) -> Codec:
    """The codec for the list of a 16-bit push or pop, whose ninth bit stands for the register `ninth`."""
    return _list(lambda raw: raw & 0xFF | raw >> 8 << ninth or None, lambda mask: mask & 0xFF | mask >> ninth << 8)


def _float_list(prefix: str, words: int) -> Codec:
    """The codec for a floating-point list. Its value is first << 8 | count, in single-precision registers."""

    def unpack(raw: int) -> int | None:
        first, count = (raw >> 8) * words, raw & 0xFF
        return first << 8 | count if count and count % words == 0 and first + count <= 32 else None

    def parse(text: str) -> int:
        numbers = [int(number) for number in re.findall(r"\d+", text)]
        first, last = numbers[0], numbers[-1]
        return first * words << 8 | (last - first + 1) * words if 0 <= last - first < 32 else 0

    def show(value: int) -> str:
        first = (value >> 8) // words
        last = first + (value & 0xFF) // words - 1
        return f"{{{prefix}{first}}}" if first == last else f"{{{prefix}{first}-{prefix}{last}}}"

    pattern = rf"\{{{prefix}\d+(?:-{prefix}\d+)?\}}"
    return Codec(unpack, lambda value: (value >> 8) // words << 8 | value & 0xFF, pattern, parse, show)


def _shift_names(kinds: range = range(4)) -> dict[int, str]:
    """The text of each shift. The field is amount << 2 | kind. An amount of zero means no shift, 32 or rrx (A7.4.2)."""
    zero = ("", ", lsr #32", ", asr #32", ", rrx")
    return {
        amount << 2 | kind: f", {SHIFTS[kind]} #{amount}" if amount else zero[kind]
        for amount in range(32)
        for kind in kinds
    }


def _distance(unpack: Callable[[int], int], pack: Callable[[int], int]) -> Codec:
    """The codec for a branch's target. Branches count halfwords from four bytes past the instruction."""
    return Codec(
        lambda raw: unpack(raw) * 2 + 4,
        lambda distance: pack((distance - 4) // 2),
        r"\.[+-]\d+",
        lambda text: int(text[1:]),
        lambda distance: f".{distance:+}",
    )


def _float_immediate(raw: int) -> str:
    """VFPExpandImm, A6.4.1."""
    exponent = (raw >> 4 & 3) + (-3 if raw & 0x40 else 1)
    return repr((-1 if raw & 0x80 else 1) * (16 + (raw & 15)) / 16 * 2.0**exponent)


_CODECS = {
    "reg": _registers_but(SP, PC),
    "sp": _registers_but(PC),
    "pc": _registers_but(SP),
    "any": _registers_but(),
    "list": _list(lambda raw: raw or None),
    "push": _short_list(LR),
    "pop": _short_list(PC),
    "many": _list(lambda raw: raw if raw.bit_count() > 1 and not raw >> SP & 1 and raw >> LR != 3 else None),
    "single": _named({number: f"s{number}" for number in range(32)}),
    "double": _named({number: f"d{number}" for number in range(16)}),
    "pair": _named({number: f"s{number}, s{number + 1}" for number in range(31)}, r"s\d+, s\d+"),
    "singles": _float_list("s", 1),
    "doubles": _float_list("d", 2),
    "float": _named({raw: _float_immediate(raw) for raw in range(256)}),
    "const": Codec(expand_immediate, lambda value: modified_immediates().get(value, -1)),
    "nonzero": Codec(lambda raw: raw or None, int),
    "upto32": Codec(lambda raw: raw or 32, lambda value: value % 32),
    "plus1": Codec(lambda raw: raw + 1, lambda value: value - 1),
    "from16": Codec(lambda raw: 16 - raw if raw <= 16 else None, lambda value: 16 - value),
    "from32": Codec(lambda raw: 32 - raw, lambda value: 32 - value),
    "minus": Codec(lambda raw: -raw or None, lambda value: -value),
    "shift": _named(_shift_names(), _SHIFT),
    "lsl": _named({raw >> 2: name for raw, name in _shift_names(range(1)).items()}, _SHIFT),
    "asr": _named({amount: f", asr #{amount}" for amount in range(1, 32)}, _SHIFT),
    "asr32": _named({amount: f", asr #{amount or 32}" for amount in range(32)}, _SHIFT),
    "ror": _named({0: "", 1: ", ror #8", 2: ", ror #16", 3: ", ror #24"}, _SHIFT),
    "condition": _named(dict(enumerate(CONDITIONS[:-1]))),
    "special": _named(SPECIAL),
    "interrupts": _named({1: "f", 2: "i", 3: "if"}),
    "forward": _distance(int, int),
    "far": _distance(lambda raw: _signed(_flip_jump_bits(raw), 24), lambda half: _flip_jump_bits(half & 0xFF_FFFF)),
}


def it_conditions(field: int) -> list[int]:
    """The condition of each instruction in an IT block, from firstcond:mask."""
    first, mask = field >> 4, field & 15
    length = 4 - bits(mask)[0]
    return [first] + [first & 14 | mask >> (4 - slot) & 1 for slot in range(1, length)]


def _it_names() -> dict[int, str]:
    names = {}
    for field in range(0xE0):
        if field & 15:
            first, *rest = it_conditions(field)
            names[field] = "".join("t" if other == first else "e" for other in rest) + " " + CONDITIONS[first]
    return names


@cache
def codec(name: str, width: int) -> Codec:
    """The codec that the table of forms calls `name`, for a field of `width` bits."""
    if name == "it":
        return _named(_it_names(), r"\w* \w+")
    if name == "near":
        return _distance(lambda raw: _signed(raw, width), lambda half: half & ((1 << width) - 1))
    if name.startswith("x"):
        scale = int(name[1:])
        return Codec(lambda raw: raw * scale, lambda value: value // scale)
    if name.startswith("signed"):  # the U bit, then a magnitude
        step, up = int(name.removeprefix("signed")), 1 << (width - 1)
        return Codec(
            lambda raw: (raw - up if raw & up else -raw) * step,
            lambda value: abs(value) // step | (up if value >= 0 else 0),
        )
    return _CODECS[name]
