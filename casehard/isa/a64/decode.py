"""Decodes A64 by the groups of the Arm ARM (DDI 0487, C4.1). Capstone only says whether an encoding is allocated."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache

from casehard.isa.a64.memory import decode_access
from casehard.isa.a64.operation import (
    LINK,
    NONE,
    SYSTEM,
    TAGGING,
    UNKNOWN,
    ZERO,
    Operation,
    Value,
    bit,
    field,
    or_zero,
    signed,
)
from casehard.isa.a64.summary import A64
from casehard.isa.instruction import Flow
from casehard.isa.printer import CACHED_ENCODINGS

_HINT_MASK, _HINT = 0xFFFF_F01F, 0xD503_201F
_IDLE_HINTS = (0, 1, 6, 20, 32, 34, 36, 38)  # nop, yield, dgh, csdb and the four of bti
_SIGNING_HINTS = (7, *range(24, 32))  # they sign, check or strip x30
_BARRIERS = (2, 4, 5, 6, 7)  # clrex, dsb, dmb, isb and sb
_MOST_SCALE = 6  # of an index; a larger shift may be building a pointer
RETAA, RETAB = 0xD65F_0BFF, 0xD65F_0FFF


def _computes(word: int, result: int, *sources: int, carries: bool = False) -> Operation:
    """An operation that computes `result` from the `sources`.

    With `carries`, the low bits of the result depend on no higher bit of a source.
    """
    reads = 0
    for source in sources:
        reads |= bit(source)
    plain = Operation(word, reads=reads, writes=bit(result), result=result)
    if not word >> 31:
        return replace(plain, value=Value.SMALL, amount=32)
    return replace(plain, carried=reads) if carries else replace(plain, whole=reads)


def _described(plain: Operation, value: Value, first: int = NONE, second: int = NONE, amount: int = 0) -> Operation:
    """Adds how the result comes about, if it has 64 bits. A 32-bit one is known to be SMALL already."""
    return replace(plain, value=value, first=first, second=second, amount=amount) if plain.word >> 31 else plain


def _move_wide(word: int) -> Operation:
    """Decodes movn, movz and movk."""
    result, kind, half, number = or_zero(word, 0), field(word, 29, 2), field(word, 21, 2), field(word, 5, 16)
    if kind == 3:
        value = Value.NEW_TOP if half == 3 else Value.NEW_LOW
        return _described(_computes(word, result, result, carries=True), value, amount=number)
    if half == 3 and kind == 2:
        return _described(_computes(word, result), Value.TOP, amount=number)
    return _described(_computes(word, result), Value.SMALL if half < 2 else Value.OTHER, amount=33)


def _bitfield(word: int) -> Operation:
    """Decodes sbfm, bfm and ubfm, which include the shifts by a constant."""
    result, source, rotation, last = or_zero(word, 0), or_zero(word, 5), field(word, 16, 6), field(word, 10, 6)
    width, shift = (last - rotation + 1, 0) if last >= rotation else (last + 1, 64 - rotation)
    if field(word, 29, 2) == 1:
        value = Value.NEW_LOW if width + shift <= 48 else Value.OTHER
        return _described(_computes(word, result, result, source), value)
    plain = _computes(word, result, source, carries=last < rotation)
    plain = replace(plain, whole=0, carried=0) if last < 48 else plain
    if width <= 32 and shift <= _MOST_SCALE:
        return _described(plain, Value.SMALL, amount=32 + shift)
    if width + shift == 64 and 0 < shift <= _MOST_SCALE:
        return _described(plain, Value.SUM, ZERO, source, shift)
    return plain


def _with_immediate(word: int) -> Operation:
    """Decodes the group "Data Processing -- Immediate"."""
    group, sets_flags = field(word, 23, 3), word >> 29 & 1
    if group < 2:
        distance = None if word >> 31 else signed(word, 5, 19) << 2 | field(word, 29, 2)
        return Operation(word, writes=bit(or_zero(word, 0)), result=or_zero(word, 0), distance=distance)
    if group == 2:
        result, source = or_zero(word, 0) if sets_flags else word & 31, field(word, 5, 5)
        amount = (field(word, 10, 12) << 12 * field(word, 22, 1)) * (-1 if word >> 30 & 1 else 1)
        return _described(_computes(word, result, source, carries=not sets_flags), Value.OFFSET, source, amount=amount)
    if group == 4:
        kind, rotation, ones = field(word, 29, 2), field(word, 16, 6), field(word, 10, 6) + 1
        plain = _computes(word, or_zero(word, 0) if kind == 3 else word & 31, or_zero(word, 5), carries=kind != 3)
        if kind in (0, 3) and word >> 22 & 1 and -rotation % 64 + ones <= 32:
            return _described(replace(plain, whole=0, carried=0), Value.SMALL, amount=32)
        return plain
    if group == 7:
        return _computes(word, or_zero(word, 0), or_zero(word, 5), or_zero(word, 16))
    return _move_wide(word) if group == 5 else _bitfield(word) if group == 6 else Operation(word, unfit=TAGGING)


def _sum_or_logic(word: int) -> Operation:
    """Decodes additions and logic on a shifted or extended register."""
    result, first, second = or_zero(word, 0), or_zero(word, 5), or_zero(word, 16)
    is_left, shift = field(word, 22, 2) == 0, field(word, 10, 6)
    if not word >> 24 & 1:
        plain = _computes(word, result, first, second, carries=is_left and field(word, 29, 2) != 3)
        return _described(plain, Value.OFFSET, second) if word & 0xFFE0_FFE0 == 0xAA00_03E0 else plain
    sets_flags, value = word >> 29 & 1, Value.DIFFERENCE if word >> 30 & 1 else Value.SUM
    if word >> 21 & 1:
        result, first, shift = result if sets_flags else word & 31, field(word, 5, 5), field(word, 10, 3)
        plain = _computes(word, result, first, second, carries=not sets_flags)
        return _described(plain, value, first, second if field(word, 13, 2) == 3 else NONE, shift)
    plain = _computes(word, result, first, second, carries=is_left and not sets_flags)
    return _described(plain, value, first, second, shift) if is_left and shift <= _MOST_SCALE else plain


def _with_registers(word: int) -> Operation:
    """Decodes the group "Data Processing -- Register"."""
    if not word >> 28 & 1:
        return _sum_or_logic(word)
    result, first, second, group = or_zero(word, 0), or_zero(word, 5), or_zero(word, 16), field(word, 21, 4)
    if group >= 8:
        return _computes(word, result, first, second, or_zero(word, 10), carries=group & 3 != 2)
    if group == 2:
        return _computes(word, ZERO, first, ZERO if word >> 11 & 1 else second)
    if group == 4:
        plain = _computes(word, result, first, second, carries=True)
        return plain if word & 0x4000_0400 else _described(plain, Value.EITHER, first, second)
    if group == 6 and word >> 30 & 1:
        if field(word, 16, 5) == 1:  # pointer authentication, in place
            return _computes(word, result, result, NONE if field(word, 13, 2) else field(word, 5, 5))
        return _computes(word, result, first)
    if group == 6 and field(word, 10, 6) in (0, 4, 5, 12):
        return Operation(word, unfit=UNKNOWN if field(word, 10, 6) == 12 else TAGGING)
    if group == 6 and field(word, 10, 6) in (19, 23):  # crc32x reads 64 bits
        return _computes(word, result, first, second)
    is_known = group == 6 or (group == 0 and not field(word, 10, 6))
    return _computes(word, result, first, second) if is_known else Operation(word, unfit=UNKNOWN)


def _vector(word: int) -> Operation:
    """Decodes floating-point and SIMD instructions. Only conversions and copies touch a general register."""
    if word & 0x5F00_0000 == 0x1E00_0000 and (not word >> 21 & 1 or not field(word, 10, 6)):
        reads_one = field(word, 16, 3) in (2, 3, 7)
    elif word & 0xBFE0_8400 == 0x0E00_0400 and field(word, 11, 4):
        reads_one = field(word, 11, 4) in (1, 3)
    else:
        return Operation(word)
    source = bit(or_zero(word, 5))
    return Operation(word, reads=source, whole=source) if reads_one else Operation(word, writes=bit(or_zero(word, 0)))


def _system(word: int) -> Operation:
    """Decodes `brk`, hints and barriers. Any other system instruction is unfit for an extension."""
    if word & 0xFFE0_001F == 0xD420_0000:
        return Operation(word, Flow.TRAP)
    if word & _HINT_MASK == _HINT and field(word, 5, 7) in _SIGNING_HINTS:
        return Operation(word, reads=bit(LINK), writes=bit(LINK), whole=bit(LINK))
    is_idle = word & _HINT_MASK == _HINT and field(word, 5, 7) in _IDLE_HINTS
    is_barrier = word & _HINT_MASK == 0xD503_301F and field(word, 5, 3) in _BARRIERS
    return Operation(word, unfit="" if is_idle or is_barrier else SYSTEM)


def _to_register(word: int) -> Operation:
    """Decodes br, blr and ret."""
    kind, target = field(word, 21, 4), LINK if word in (RETAA, RETAB) else or_zero(word, 5)
    flow = Flow.INDIRECT_CALL if kind & 7 == 1 else Flow.INDIRECT_JUMP
    is_plain = word & 0xFF9F_FC1F == 0xD61F_0000 and target != ZERO
    unfit = "" if is_plain else SYSTEM if kind in (4, 5) else "a branch with pointer authentication"
    link = bit(LINK) if flow is Flow.INDIRECT_CALL else 0
    return Operation(word, flow, bit(target), link, bit(target), first=target, unfit=unfit)


def _control(word: int) -> Operation:
    """Decodes the group "Branches, Exception Generating and System instructions"."""
    tested = bit(or_zero(word, 0))
    if word & 0x7C00_0000 == 0x1400_0000:
        flow = Flow.CALL if word >> 31 else Flow.JUMP
        return Operation(word, flow, writes=bit(LINK) if word >> 31 else 0, distance=4 * signed(word, 0, 26))
    if word & 0x7C00_0000 == 0x3400_0000:
        distance = 4 * signed(word, 5, 14 if word >> 25 & 1 else 19)
        return Operation(word, Flow.BRANCH, tested, whole=tested if word >> 31 else 0, distance=distance)
    if word >> 24 == 0x54:
        return Operation(word, Flow.BRANCH, distance=4 * signed(word, 5, 19))
    return _to_register(word) if word >> 25 == 0x6B else _system(word)


@lru_cache(maxsize=CACHED_ENCODINGS)
def decode(word: int) -> Operation:
    """What an instruction does. One that casehard does not know, or cannot confine, has `unfit` set."""
    group = field(word, 25, 4)
    if word >> 16 == 0:
        return Operation(word, Flow.TRAP)
    if group < 4:
        return Operation(word, unfit="an SVE instruction" if group == 2 else UNKNOWN)
    if A64.summarize(word.to_bytes(4, "little")) is None:
        return Operation(word, unfit=UNKNOWN)
    if group >> 1 in (4, 5):
        return _control(word) if group >> 1 == 5 else _with_immediate(word)
    if group & 5 == 4:
        return decode_access(word)
    return _with_registers(word) if group & 7 == 5 else _vector(word)


def text_of(word: int, address: int = 0) -> str:
    return A64.listing(word.to_bytes(4, "little"), address)[0]
