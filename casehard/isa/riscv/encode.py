"""Assembly text to instructions, and back."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from typing import NamedTuple

from casehard.isa.instruction import EncodingError, Instruction
from casehard.isa.riscv.core import Core
from casehard.isa.riscv.decode import form_of, matcher
from casehard.isa.riscv.effects import describe
from casehard.isa.riscv.forms import Form, forms_of
from casehard.isa.riscv.operands import ORDERINGS, ROUNDING
from casehard.isa.riscv.registers import ZERO

_WIDE = ".wide"
_OPERAND = re.compile(r"\{[^{}]*\}|[^\s,(){}]+")
_HINT_WHEN_ZERO = ("addi", "slli", "srli", "srai")


class _Reading(NamedTuple):
    """One way to take a line's operands."""

    form: Form
    parsers: tuple[tuple[str, Callable[[str], int]], ...]  # for those that are written, from left to right
    preset: dict[str, int]  # those that the mnemonic gives, or that are left out


def _shape(operands: str) -> str:
    """The punctuation, as in `_,_(_)`."""
    return _OPERAND.sub("_", operands).replace(" ", "")


def _spellings(form: Form) -> Iterator[tuple[str, str, _Reading]]:
    """Each mnemonic and shape of a form. Only an ordering or a rounding mode makes for several."""
    operands = form.syntax.partition(" ")[2]
    has_rounding = operands.endswith("}{r}")
    operands = operands.removesuffix("{r}") if has_rounding else operands
    keys = [placeholder[1] for placeholder in _OPERAND.findall(operands)]
    shape, parsers = _shape(operands), tuple((key, form.fields[key].codec.parse) for key in keys)
    if has_rounding:
        modes = {name: mode for mode, name in ROUNDING.items()}
        yield form.name, shape, _Reading(form, parsers, {"r": form.fields["r"].codec.parse("")})
        yield form.name, shape + ",_", _Reading(form, (*parsers, ("r", modes.__getitem__)), {})
    elif "o" in form.fields:
        for ordering, suffix in enumerate(ORDERINGS):
            yield form.name + suffix, shape, _Reading(form, parsers, {"o": ordering})
    else:
        yield form.name, shape, _Reading(form, parsers, {})


@cache
def _readings(core: Core) -> dict[tuple[str, str], list[_Reading]]:
    """The ways to read a line, by its mnemonic and shape, with the shortest encoding first."""
    readings: dict[tuple[str, str], list[_Reading]] = {}
    for form in sorted(forms_of(core), key=lambda form: form.size):
        for mnemonic, shape, reading in _spellings(form):
            for name in (mnemonic, mnemonic + _WIDE) if form.size == 4 else (mnemonic,):
                readings.setdefault((name, shape), []).append(reading)
    return readings


def _is_compressed_hint(form: Form, values: dict[str, int]) -> bool:
    """Whether a 16-bit encoding is a hint, and so must not be chosen.

    The C extension keeps for hints what would change no register, except for c.nop.
    """
    if values.get("d") == ZERO:
        is_nop = form.name == "addi" and "<n=d>" in form.source and values["i"] == 0
        return not is_nop and form.name not in ("jal", "jalr")
    return form.name in _HINT_WHEN_ZERO and "<n=d>" in form.source and values["i"] == 0


@lru_cache(maxsize=1 << 17)
def try_encode(text: str, core: Core) -> Instruction | None:
    """Like `encode`, but gives None where no encoding fits."""
    mnemonic, _, operands = text.partition(" ")
    written = _OPERAND.findall(operands)
    values: dict[str, int] = {}
    parsed_by = None
    for form, parsers, preset in _readings(core).get((mnemonic, _shape(operands)), ()):
        if parsers != parsed_by:  # the forms of one mnemonic mostly spell their operands alike
            try:
                values = {key: parse(operand) for (key, parse), operand in zip(parsers, written, strict=True)} | preset
            except (KeyError, ValueError):
                continue
            parsed_by = parsers
        word = form.pack(values)
        if word is None or (form.size == 2 and _is_compressed_hint(form, values)):
            continue
        # Another extension may have taken a compressed encoding over. A 32-bit one can only have a second name.
        found = matcher(core)(word.to_bytes(form.size, "little"))
        if found and (found[0] is form or form.size == 4):
            return describe(*found, word, core.xlen)
    return None


def encode(text: str, core: Core) -> Instruction:
    """The shortest encoding of one line in the table's syntax: no aliases, and every operand written out.

    `.wide` after the mnemonic asks for 32 bits. A branch target is `.+DISTANCE`. The result has the
    very operands that were given, so `add a0, zero, a1` is compressed and `addi a0, a1, 0` is not.
    """
    instruction = try_encode(text, core)
    if instruction is None:
        raise EncodingError(f"no encoding that this RV{core.xlen} core has holds `{text}`")
    return instruction


def render(instruction: Instruction, core: Core, **changed: int) -> str:
    """The text that `encode` reads, with the operands in `changed` replaced."""
    form = form_of(instruction.code, core)
    if form is None:
        raise EncodingError(f"{instruction.code.hex()} is not an instruction of this RV{core.xlen} core")
    shown = {key: form.fields[key].codec.show(value) for key, value in instruction.operands.items()}
    for key, value in changed.items():
        try:
            codec = form.fields[key].codec
            shown[key] = codec.show(value)
            is_exact = (codec.parse(shown[key]) - value) % (1 << core.xlen) == 0
        except (LookupError, ValueError):
            is_exact = False
        if not is_exact:
            raise EncodingError(f"`{form.syntax}` cannot be written with {key} = {value}")
    return form.syntax.format(**shown)
