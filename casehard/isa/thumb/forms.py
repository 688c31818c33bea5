"""One encoding of one instruction: the fields in its bits, and the operands in its syntax."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cache, cached_property

from casehard.isa.instruction import EncodingError
from casehard.isa.thumb import table
from casehard.isa.thumb.operands import Codec, codec
from casehard.isa.thumb.registers import NUMBERS

CORE_FIELDS = "dhnmatu"
_PLACEHOLDER = re.compile(r"<(\w)(?:\+(\w+))?(?::(\w+)|=(\w+))?>")
_REPEATS_SOURCE = frozenset({"rev", "rev16", "rbit", "revsh", "clz"})
_ENCODES_LAST_BIT = frozenset({"bfi", "bfc"})

Runs = tuple[tuple[int, int], ...]  # (position, width) of a field's pieces, high to low


@dataclass(frozen=True)
class Operand:
    """One operand of a form: where its bits lie, and how they map to its value."""

    key: str
    codec: Codec
    runs: Runs = ()
    implied: int | str | None = None  # a value, or the key of the operand that it repeats

    def extract(self, word: int) -> int:
        raw = 0
        for position, width in self.runs:
            raw = raw << width | word >> position & ((1 << width) - 1)
        return raw

    def insert(self, value: int) -> int:
        raw, word = self.codec.pack(value), 0
        if raw < 0 or raw >> sum(width for _, width in self.runs) or self.codec.unpack(raw) != value:
            raise EncodingError(f"{value} does not fit operand {self.key}")
        for position, width in reversed(self.runs):
            word |= (raw & ((1 << width) - 1)) << position
            raw >>= width
        return word


class Form:
    """One line of the table: a bit pattern, and the syntax that goes with it."""

    def __init__(self, line: str) -> None:
        pattern, self.source = line.split(" | ")
        self._pattern = pattern.replace(" ", "")
        self.size = len(self._pattern) // 8
        self.mask = int(re.sub("[^01]", "0", self._pattern.replace("0", "1")), 2)
        self.value = int(re.sub("[^1]", "0", self._pattern), 2)
        self.name = re.split("[ {<]", self.source)[0]
        self.flag_bit = 1 << 20 if "{S}" in self.source else 0
        self.flags_outside_it = "{s}" in self.source
        self.syntax = _PLACEHOLDER.sub(r"{\1}", self.source.replace("{S}", "{flags}").replace("{s}", "{flags}"))

    def _runs(self, letters: str) -> Runs:
        found = (match for letter in letters for match in re.finditer(f"{letter}+", self._pattern))
        return tuple((len(self._pattern) - match.end(), len(match[0])) for match in found)

    @cached_property
    def operands(self) -> dict[str, Operand]:
        """Each operand, by its letter."""
        operands: dict[str, Operand] = {}
        for key, appended, codec_name, implied in _PLACEHOLDER.findall(self.source):
            if implied in operands:
                operands[key] = Operand(key, operands[implied].codec, implied=implied)
            elif implied in NUMBERS:
                operands[key] = Operand(key, codec("any", 4), implied=NUMBERS[implied])
            elif implied:
                operands[key] = Operand(key, codec("x1", 0), implied=int(implied))
            else:
                runs = self._runs(key + key.upper().replace("S", "") + appended)
                default = "reg" if key in CORE_FIELDS else "x1"
                operands[key] = Operand(key, codec(codec_name or default, sum(width for _, width in runs)), runs)
        return operands

    @cached_property
    def regex(self) -> re.Pattern[str]:
        def group(match: re.Match[str]) -> str:
            key = match[1]
            return "(?P<flags>s?)" if key == "flags" else f"(?P<{key}>{self.operands[key].codec.pattern})"

        return re.compile(re.sub(r"\\\{(\w+)\\\}", group, re.escape(self.syntax)))

    def unpack(self, word: int) -> dict[str, int] | None:
        """The operands of `word`, which matches this form's fixed bits."""
        values: dict[str, int] = {}
        for key, operand in self.operands.items():
            implied = operand.implied
            value = values[implied] if isinstance(implied, str) else implied
            if value is None and (value := operand.codec.unpack(operand.extract(word))) is None:
                return None
            values[key] = value
        if self.name in _ENCODES_LAST_BIT:
            values["k"] -= values["i"]
        if self.size == 4 and self.name in _REPEATS_SOURCE and word >> 16 & 15 != values["m"]:
            return None
        return values if self._predictable(values) else None

    def pack(self, values: dict[str, int]) -> int:
        """The encoding, without the S bit. Raises EncodingError for an operand that does not fit."""
        if not self._predictable(values):
            raise EncodingError("the architecture leaves these operands unpredictable")
        word = self.value
        for key, operand in self.operands.items():
            if operand.implied is None:
                is_last_bit = key == "k" and self.name in _ENCODES_LAST_BIT  # the syntax gives a width instead
                word |= operand.insert(values[key] + values["i"] if is_last_bit else values[key])
            elif values[key] != (values[operand.implied] if isinstance(operand.implied, str) else operand.implied):
                raise EncodingError(f"operand {key} is fixed in this encoding")
        return word | (values["m"] << 16 if self.size == 4 and self.name in _REPEATS_SOURCE else 0)

    def _predictable(self, values: dict[str, int]) -> bool:
        """Whether the operands meet the architecture's constraints that tie one to another."""
        get, name = values.get, self.name
        if name in ("bfi", "bfc", "ubfx", "sbfx"):
            return 0 < values["k"] <= 32 - values["i"]
        if name.startswith(("ldm", "stm")):
            listed, written_back = bool(values["r"] >> values["n"] & 1), "!" in self.source
            if self.size == 2 and name == "ldm":
                return listed != written_back
            lowest = self.size == 2 and values["r"] & -values["r"] == 1 << values["n"]
            return lowest or not (listed and written_back)
        if name.startswith(("strex", "stlex")):
            return values["d"] not in (values["t"], values["n"])
        if ("]!" in self.source or "], " in self.source) and name[0] != "v" and get("n") in (get("t"), get("u")):
            return False
        if name == "ldrd" or self.source.startswith("vmov <t>, <u>"):
            return values["t"] != values["u"]
        if name == "msr":
            return get("k", 8) >= 8
        if self.size == 4 and get("d") == NUMBERS["sp"] and "s" in values:
            return values["s"] & 3 == 0
        return "h" not in values or values["h"] != values["d"]


@cache
def all_forms() -> tuple[Form, ...]:
    return tuple(map(Form, table.lines()))
