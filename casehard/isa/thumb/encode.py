"""Assembly text to instructions, and back."""

from __future__ import annotations

import re
from functools import cache, lru_cache

from casehard.isa.instruction import EncodingError, Instruction
from casehard.isa.thumb.decode import match, word_of
from casehard.isa.thumb.forms import Form, all_forms

_SYNONYMS = {"add": "addw", "sub": "subw", "mov": "movw"}


@cache
def _forms_for(mnemonic: str) -> tuple[Form, ...]:
    """The forms that a mnemonic may stand for."""

    def spells(form: Form) -> bool:
        has_suffix = form.source.startswith("<", len(form.name))  # a condition, or the pattern of an IT block
        return mnemonic.startswith(form.name) if has_suffix else form.name in (mnemonic, mnemonic.removesuffix("s"))

    return tuple(filter(spells, all_forms()))


def _encode_with(form: Form, text: str, in_it: bool) -> Instruction | None:
    """The line in this form, or None if it does not fit."""
    if any((sign in text) != (sign in form.source) for sign in ("[", "!", "], ")):  # cheaper than compiling the pattern
        return None
    found = form.regex.fullmatch(text)
    if not found:
        return None
    sets_flags = bool(found.groupdict().get("flags"))
    if form.flags_outside_it and sets_flags == in_it:
        return None
    try:
        word = form.pack({key: operand.codec.parse(found[key]) for key, operand in form.operands.items()})
    except (EncodingError, KeyError):
        return None
    decoded = match(word | (form.flag_bit if sets_flags else 0), in_it)
    return decoded[1] if decoded and decoded[0] is form else None


@lru_cache(maxsize=1 << 16)
def try_encode(text: str, in_it: bool = False) -> Instruction | None:
    """Like `encode`, but gives None where no encoding fits."""
    mnemonic, space, operands = text.partition(" ")
    wide, mnemonic = mnemonic.endswith(".w"), mnemonic.removesuffix(".w")
    spellings = [mnemonic + space + operands]
    if re.search(r"\[\w+\]$", operands):
        spellings.append(f"{spellings[0][:-1]}, #0]")
    if mnemonic in _SYNONYMS:
        spellings.append(f"{_SYNONYMS[mnemonic]} {operands}")
    for spelling in spellings:
        for form in _forms_for(spelling.partition(" ")[0]):
            if (form.size == 4 or not wide) and (instruction := _encode_with(form, spelling, in_it)):
                return instruction
    return None


def encode(text: str, in_it: bool = False) -> Instruction:
    """The shortest encoding of one line of unified syntax, with every operand written out.

    `.w` asks for 32 bits. In an IT block the condition is left out. A branch target is `.+DISTANCE`.
    """
    instruction = try_encode(text, in_it)
    if instruction is None:
        raise EncodingError(f"no Thumb encoding holds `{text}`")
    return instruction


def render(instruction: Instruction, **changed: int) -> str:
    """The text that `encode` reads, with the operands in `changed` replaced."""
    found = match(word_of(instruction.code) or 0)
    if found is None:
        raise EncodingError(f"{instruction.code.hex()} is not an instruction")
    shown = {key: found[0].operands[key].codec.show(value) for key, value in (instruction.operands | changed).items()}
    return instruction.syntax.format(flags="s" if instruction.sets_flags else "", **shown)
