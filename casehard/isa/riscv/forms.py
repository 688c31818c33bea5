"""One encoding of one instruction: the fields in its bits, and the operands in its syntax."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache, cached_property

from casehard.isa.riscv import table
from casehard.isa.riscv.core import Core
from casehard.isa.riscv.operands import CODECS, Codec
from casehard.isa.riscv.registers import NUMBERS

_PLACEHOLDER = re.compile(r"<(\w)(?:\+(\w))?(?::(\w+)|=([-\w]+))?>")
_DEFAULT_CODECS = {"i": "signed", **dict.fromkeys("dhnm", "register"), **dict.fromkeys("fstu", "float")}
_FIXED = str.maketrans({"0": "1"} | dict.fromkeys("-abcdefghijklmnopqrstuvwxyz", "0"))
_ONES = str.maketrans(dict.fromkeys("-abcdefghijklmnopqrstuvwxyz", "0"))
_MOST_REMEMBERED = 1 << 13

Runs = tuple[tuple[int, int], ...]  # (position, width) of a field's pieces, high to low


class Field(dict[int, int | None]):
    """Maps `word & mask` to an operand's value, or to None where that is reserved.

    It fills as it is used, and forms share it, so that a scan mostly looks operands up.
    """

    def __init__(self, runs: Runs, codec: Codec, implied: int | None) -> None:
        super().__init__({} if implied is None else {0: implied})
        self.runs, self.codec = runs, codec
        self.mask = sum(((1 << width) - 1) << position for position, width in runs)

    def __missing__(self, word: int) -> int | None:
        raw = 0
        for position, width in self.runs:
            raw = raw << width | word >> position & ((1 << width) - 1)
        value = self.codec.unpack(raw)
        if len(self) < _MOST_REMEMBERED:
            self[word] = value
        return value

    def _placed(self, raw: int) -> int:
        word = 0
        for position, width in reversed(self.runs):
            word |= (raw & ((1 << width) - 1)) << position
            raw >>= width
        return word

    @cached_property
    def _inverse(self) -> dict[int | None, list[int]]:
        words: dict[int | None, list[int]] = {}
        for word in map(self._placed, range(1 << self.mask.bit_count())):
            words.setdefault(self[word], []).append(word)
        return words

    def words_for(self, value: int) -> Sequence[int]:
        """Each setting of the field's bits that reads back as exactly `value`."""
        if self.codec.pack is None:
            return self._inverse.get(value, ())
        word = self._placed(self.codec.pack(value))
        return (word,) if self[word] == value else ()


@cache
def _field(runs: Runs, codec_name: str, implied: int | None = None) -> Field:
    return Field(runs, CODECS[codec_name], implied)


class Form:
    """One line of the table: a bit pattern, and the syntax that goes with it."""

    def __init__(self, needs: tuple[str, ...], line: str) -> None:
        pattern, self.source = line.split(" | ")
        self._pattern = pattern.replace(" ", "")
        self.extension = needs[0]
        self.needs = frozenset(needs)  # with any second extension, and rv32 or rv64 where only one has the form
        self.size = len(self._pattern) // 8
        self.mask = int(self._pattern.translate(_FIXED), 2)
        self.value = int(self._pattern.translate(_ONES), 2)
        self.name = self.source.partition(" ")[0].partition("<")[0]

    @cached_property
    def syntax(self) -> str:
        return _PLACEHOLDER.sub(r"{\1}", self.source)

    @cached_property
    def fields(self) -> dict[str, Field]:
        """The field of each operand, by its letter. An operand that repeats another has the same field."""
        fields: dict[str, Field] = {}
        for key, leading, codec_name, implied in _PLACEHOLDER.findall(self.source):
            codec_name = codec_name or _DEFAULT_CODECS[key]
            if implied in fields:
                fields[key] = fields[implied]
            elif implied:
                fields[key] = _field((), codec_name, NUMBERS[implied] if implied in NUMBERS else int(implied))
            else:
                found = (match for letter in leading + key for match in re.finditer(f"{letter}+", self._pattern))
                runs = tuple((len(self._pattern) - match.end(), len(match[0])) for match in found)
                fields[key] = _field(runs, codec_name)
        return fields

    @cached_property
    def _lookups(self) -> tuple[tuple[str, int, Field], ...]:
        return tuple((key, field.mask, field) for key, field in self.fields.items())

    def unpack(self, word: int) -> dict[str, int] | None:
        """The operands of `word`, which matches this form's fixed bits, or None if they are reserved."""
        values = {}
        for key, mask, field in self._lookups:
            value = field[word & mask]
            if value is None:
                return None
            values[key] = value
        return None if "h" in values and values["h"] == values["d"] else values

    def pack(self, values: dict[str, int]) -> int | None:
        """The word with these operands, or None if one does not fit, or two disagree about bits that they share."""
        word, settled = self.value, 0
        for key, mask, field in self._lookups:
            for bits in field.words_for(values[key]):
                if not (bits ^ word) & mask & settled:
                    break
            else:
                return None
            word |= bits
            settled |= mask
        return word


@cache
def all_forms() -> tuple[Form, ...]:
    return tuple(Form(needs, line) for needs, line in table.lines())


@cache
def forms_of(core: Core) -> tuple[Form, ...]:
    features = core.extensions | {f"rv{core.xlen}"}
    forms = (form for form in all_forms() if form.needs <= features)
    if "zcmt" in features:  # what Zcmp and Zcmt leave of c.fsdsp is reserved
        forms = (form for form in forms if not (form.name == "fsd" and "<n=sp>" in form.source))
    return tuple(forms)
