"""Decodes loads and stores (Arm ARM DDI 0487, "A64 instruction set encoding: Loads and Stores")."""

from __future__ import annotations

from casehard.isa.a64.operation import (
    NONE,
    SYSTEM,
    TAGGING,
    UNKNOWN,
    ZERO,
    Access,
    Form,
    Operation,
    Value,
    bit,
    field,
    or_zero,
    signed,
)

_STRUCTURE_REGISTERS = {0: 4, 2: 4, 4: 3, 6: 3, 7: 1, 8: 2, 10: 2}


def _operation(word: int, access: Access, stored: int = 0, loaded: int = 0, is_wide: bool = True) -> Operation:
    """The operation for an access that stores and loads the registers in these two masks."""
    if access.writes_back and (stored | loaded) & bit(access.base):  # constrained unpredictable
        return Operation(word, unfit=UNKNOWN)
    address = bit(access.base) | bit(access.index) | bit(access.step_register)
    return Operation(
        word,
        reads=stored | address,
        writes=loaded,
        whole=(stored if is_wide else 0) | bit(access.step_register),
        access=access,
        value=Value.OTHER if is_wide else Value.SMALL,
        amount=32,
    )


def _structures(word: int) -> Operation:
    """Decodes the SIMD loads and stores of structures, ld1 to st4."""
    base, stepper = field(word, 5, 5), field(word, 16, 5)
    if word >> 24 & 1:
        scale = field(word, 10, 2) if field(word, 14, 2) == 3 else field(word, 14, 2) + (word & 0xC400 == 0x8400)
        total = (2 * field(word, 13, 1) + field(word, 21, 1) + 1) << scale
    else:
        total = _STRUCTURE_REGISTERS.get(field(word, 12, 4), 0) * (16 if word >> 30 & 1 else 8)
    if word >> 31 or not total:
        return Operation(word, unfit=UNKNOWN)
    if not word >> 23 & 1:
        return _operation(word, Access(Form.STRUCTURES, base, total))
    if stepper == 31:
        return _operation(word, Access(Form.STRUCTURES, base, total, step=total))
    return _operation(word, Access(Form.STRUCTURES, base, total, step_register=stepper))


def _is_unpredictable(word: int) -> bool:
    """Whether the registers of an exclusive or ordered access make it constrained unpredictable (K1.2).

    A processor may then do nothing, or store to any address.
    """
    data, base, second, status = (field(word, low, 5) for low in (0, 5, 10, 16))
    is_ordered, loads, is_double = word >> 23 & 1, word >> 22 & 1, word >> 21 & 1
    is_pair = is_double and not is_ordered and word >> 31
    if not is_pair and second != 31:
        return True
    if is_double and not is_pair:
        return False
    if loads or is_ordered:
        return status != 31 or bool(is_pair and data == second)
    return status == data or status == base != 31 or bool(is_pair and status == second)


def _ordered(word: int) -> Operation:
    """Decodes exclusives, acquire and release, and compare-and-swap."""
    size, is_ordered, loads, is_double = word >> 30, word >> 23 & 1, word >> 22 & 1, word >> 21 & 1
    data, status = or_zero(word, 0), or_zero(word, 16)
    if _is_unpredictable(word):
        return Operation(word, unfit=UNKNOWN)
    if is_double and (is_ordered or size < 2):
        compared, new = bit(status), bit(data)
        if not is_ordered:
            compared, new = ((mask | mask << 1) & 0x7FFF_FFFF for mask in (compared, new))
        return _operation(word, Access(Form.BARE, field(word, 5, 5), 1 << size), compared | new, compared)
    access = Access(Form.BARE if is_ordered else Form.EXCLUSIVE, field(word, 5, 5), 1 << size)
    registers = bit(data) | (bit(or_zero(word, 10)) if is_double else 0)
    if loads:
        return _operation(word, access, 0, registers, size == 3)
    return _operation(word, access, registers, 0 if is_ordered else bit(status))


def _pair(word: int) -> Operation:
    kind, is_vector, mode, loads = word >> 30, word >> 26 & 1, field(word, 23, 2), word >> 22 & 1
    if kind == 3 or (kind == 1 and not is_vector and not (loads and mode)):
        return Operation(word, unfit=TAGGING if kind == 1 and mode else UNKNOWN)
    if loads and field(word, 0, 5) == field(word, 10, 5):  # constrained unpredictable
        return Operation(word, unfit=UNKNOWN)
    size = 4 << (kind if is_vector else kind >> 1)
    offset = signed(word, 15, 7) * size
    access = Access(Form.PAIR, field(word, 5, 5), size, 0 if mode == 1 else offset, offset if mode & 1 else None)
    registers = 0 if is_vector else bit(or_zero(word, 0)) | bit(or_zero(word, 10))
    return _operation(word, access, 0 if loads else registers, registers if loads else 0, size == 8)


def _atomic(word: int) -> Operation:
    kind, access = field(word, 12, 4), Access(Form.BARE, field(word, 5, 5), 1 << (word >> 30))
    if word >> 26 & 1 or (kind > 8 and kind != 12):
        return Operation(word, unfit=UNKNOWN)
    return _operation(word, access, bit(or_zero(word, 16)), bit(or_zero(word, 0)), access.size == 8)


def _single(word: int, form: Form) -> Operation:
    """Decodes a load or store of one register, with any kind of address."""
    is_vector, kind, base, mode = word >> 26 & 1, field(word, 22, 2), field(word, 5, 5), field(word, 10, 2)
    scale = 4 if is_vector and kind >> 1 else word >> 30
    if form is Form.SINGLE and word >> 24 & 1:
        access = Access(form, base, 1 << scale, field(word, 10, 12) << scale)
    elif word >> 21 & 1:
        if mode != 2:
            return Operation(word, unfit=UNKNOWN) if mode else _atomic(word)
        index, shift = or_zero(word, 16), scale * field(word, 12, 1)
        index = NONE if index == ZERO else index
        access = Access(form, base, 1 << scale, index=index, extension=field(word, 13, 3), shift=shift)
    elif mode == 2:  # ldtr and sttr obey another level's tag checks
        return Operation(word, unfit=SYSTEM)
    else:
        offset = signed(word, 12, 9)
        access = Access(form, base, 1 << scale, 0 if mode == 1 else offset, offset if mode else None)
    if not is_vector and scale == 3 and kind >> 1:  # a prefetch, which has no effect
        is_prefetch = kind == 2 and form is Form.SINGLE and not access.writes_back
        return Operation(word, reads=bit(base) | bit(access.index), unfit="" if is_prefetch else UNKNOWN)
    register = 0 if is_vector else bit(or_zero(word, 0))
    return _operation(word, access, 0 if kind else register, register if kind else 0, scale == 3)


def _literal(word: int) -> Operation:
    kind, distance = word >> 30, 4 * signed(word, 5, 19)
    if word >> 26 & 1:
        return Operation(word, distance=distance, literal=4 << kind)
    loaded = bit(or_zero(word, 0)) if kind < 3 else 0  # the fourth kind is a prefetch
    return Operation(word, writes=loaded, distance=distance, literal=8 if kind == 1 else 4)


def decode_access(word: int) -> Operation:
    """Decodes an instruction of the group "Loads and Stores"."""
    group, is_vector, is_second_half = field(word, 28, 2), word >> 26 & 1, word >> 24 & 1
    if group == 3:
        return _single(word, Form.SINGLE)
    if group == 2:
        return _pair(word)
    if group == 0:
        return _structures(word) if is_vector else Operation(word, unfit=UNKNOWN) if is_second_half else _ordered(word)
    if not is_second_half:
        return _literal(word)
    if not is_vector and not word & 0x0020_0C00:
        return _single(word, Form.NEAR)
    return Operation(word, unfit=TAGGING if word & 0xFF20_0000 == 0xD920_0000 else UNKNOWN)
