"""Bytes to instructions."""

from __future__ import annotations

from functools import cache, lru_cache

from casehard.isa.instruction import Instruction
from casehard.isa.thumb.effects import describe
from casehard.isa.thumb.forms import Form, all_forms

FIRST_WIDE = 0xE800  # a halfword from here up starts a 32-bit instruction


@cache
def _candidates(size: int, prefix: int) -> tuple[Form, ...]:
    """The forms that agree with the top twelve bits."""
    shift = size * 8 - 12
    return tuple(
        form for form in all_forms() if form.size == size and prefix & form.mask >> shift == form.value >> shift
    )


@lru_cache(maxsize=1 << 17)
def match(word: int, in_it: bool = False) -> tuple[Form, Instruction] | None:
    """Decodes a halfword, or two with the first in the high bits."""
    size = 4 if word >> 16 else 2
    for form in _candidates(size, word >> (size * 8 - 12)):
        if word & form.mask == form.value and (values := form.unpack(word)) is not None:
            return form, describe(form, values, word, in_it)
    return None


def word_of(code: bytes) -> int | None:
    """The first instruction's halfword, or its two with the first in the high bits. None if it is cut short."""
    if len(code) < 2:
        return None
    first = code[0] | code[1] << 8
    if first < FIRST_WIDE:
        return first
    return first << 16 | code[2] | code[3] << 8 if len(code) >= 4 else None


@lru_cache(maxsize=1 << 17)
def decode(code: bytes, in_it: bool = False) -> Instruction | None:
    """The instruction that `code` starts with, or None if it is unknown, unpredictable or cut short."""
    word = word_of(code)
    found = None if word is None else match(word, in_it)
    return found[1] if found else None
