"""The sequences that the verifier accepts only word for word. A branch into one is judged as ordinary code."""

from __future__ import annotations

from casehard.isa.a64 import encode
from casehard.isa.a64.operation import LINK, SP
from casehard.runtime.sfi import conventions
from casehard.runtime.sfi.conventions import TO_SHADOW, WINDOW_BITS

SAVE_RETURN = encode.store_at_sp_plus(LINK, TO_SHADOW)


def is_test(word: int) -> bool:
    """Returns whether a word is a sequence's `cbnz`. It may branch anywhere: what lies there gains nothing by it."""
    return word >> 24 == encode.if_not_zero(0) >> 24


def check_return(scratch: int) -> list[int]:
    """Returns the sequence that compares the link register with its shadow slot."""
    return [
        encode.load_at_sp_plus(scratch, TO_SHADOW),
        encode.exclusive_or(scratch, scratch, LINK),
        encode.if_not_zero(scratch),
    ]


def set_sp(value: int, scratch: int) -> list[int]:
    """Returns the sequence that sets sp, which stays aligned and in its window, where only the stack is mapped."""
    return [
        encode.move(scratch, SP),
        encode.exclusive_or(scratch, scratch, value),
        encode.clear_bits(scratch, 4, WINDOW_BITS - 4),
        encode.if_not_zero(scratch),
        encode.move(SP, value),
        encode.PROBE,
    ]


def jump(target: int, scratch: int, bits: int) -> list[int]:
    """Returns the sequence that follows `adr scratch, TABLE`, and goes to one of its 2**bits words."""
    return [
        encode.subtract(scratch, target, scratch),
        encode.clear_bits(scratch, 2, bits),
        encode.if_not_zero(scratch),
        encode.branch_to(target),
    ]


def entry_wrapper() -> list[int]:
    """Returns an entry's wrapper. Relocations fill in its row of the table, and the runtime's routine."""
    return [encode.adrp(conventions.CARRIER), encode.add(conventions.CARRIER, conventions.CARRIER, 0), encode.B]
