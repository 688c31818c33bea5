"""Encodes the few A64 instructions that casehard adds, and changes the address in those that it moves."""

from __future__ import annotations

from casehard.isa.a64.operation import SP, Access, Form, Operation
from casehard.isa.instruction import EncodingError

NOP, RET, B, BL = 0xD503_201F, 0xD65F_03C0, 0x1400_0000, 0x9400_0000
AUTIASP, AUTIBSP = 0xD503_23BF, 0xD503_23FF
PROBE = 0xF940_03FF  # ldr xzr, [sp]


def _fitting(number: int, bits: int, unit: int = 1) -> int:
    """The field of `bits` bits for a signed number of units. Raises EncodingError if it does not fit."""
    if number % unit or not -(1 << bits - 1) <= number // unit < 1 << bits - 1:
        raise EncodingError(f"{number} does not fit {bits} bits in steps of {unit}")
    return number // unit % (1 << bits)


def add(result: int, source: int, amount: int) -> int:
    """Encodes `add` or `sub` of a constant. Either register may be sp."""
    if abs(amount) >= 4096:
        raise EncodingError(f"{amount} does not fit twelve bits")
    return (0xD100_0000 if amount < 0 else 0x9100_0000) | abs(amount) << 10 | source << 5 | result


def add_register(result: int, base: int, index: int, extension: int = 3, shift: int = 0) -> int:
    return 0x8B20_0000 | index << 16 | extension << 13 | shift << 10 | base << 5 | result


def move(result: int, source: int) -> int:
    return add(result, source, 0) if SP in (result, source) else 0xAA00_03E0 | source << 16 | result


def move_zero(result: int, number: int, half: int = 0) -> int:
    """movz result, #number, lsl #(16 * half)"""
    return 0xD280_0000 | half << 21 | number << 5 | result


def move_keep(result: int, number: int, half: int) -> int:
    """movk result, #number, lsl #(16 * half)"""
    return 0xF280_0000 | half << 21 | number << 5 | result


def copy_low(result: int, source: int) -> int:
    """bfxil result, source, #0, #48"""
    return 0xB340_BC00 | source << 5 | result


def subtract(result: int, first: int, second: int) -> int:
    return 0xCB00_0000 | second << 16 | first << 5 | result


def exclusive_or(result: int, first: int, second: int) -> int:
    return 0xCA00_0000 | second << 16 | first << 5 | result


def clear_bits(register: int, low: int, count: int) -> int:
    """An `and` with all ones, but for `count` zeros from bit `low` up."""
    if not (0 < count < 64 and low + count < 64):
        raise EncodingError(f"no mask clears {count} bits from bit {low}")
    return 0x9240_0000 | (64 - low - count) << 16 | (63 - count) << 10 | register << 5 | register


def if_not_zero(register: int) -> int:
    """A cbnz over the next instruction."""
    return 0xB500_0040 | register


def trap(number: int) -> int:
    return 0xD420_0000 | number << 5


def branch_to(register: int) -> int:
    return 0xD61F_0000 | register << 5


def adr(result: int) -> int:
    return 0x1000_0000 | result


def adrp(result: int) -> int:
    return 0x9000_0000 | result


def store_at_sp_plus(register: int, index: int) -> int:
    return 0xF820_6BE0 | index << 16 | register


def load_at_sp_plus(register: int, index: int) -> int:
    return 0xF860_6BE0 | index << 16 | register


def spill(register: int) -> int:
    """stur register, [sp, #-16]"""
    return 0xF81F_03E0 | register


def reload(register: int) -> int:
    return 0xF85F_03E0 | register


def pair_at_sp(first: int, second: int, offset: int, loads: bool) -> int:
    """ldp or stp first, second, [sp, #offset]"""
    return (0xA940_03E0 if loads else 0xA900_03E0) | _fitting(offset, 7, 8) << 15 | second << 10 | first


def inverted(word: int) -> int:
    """The conditional branch with the opposite condition. `al` and `nv` have none, and give a nop."""
    if word >> 24 != 0x54:
        return word ^ 1 << 24
    return NOP if word & 14 == 14 else word ^ 1


def with_distance(word: int, distance: int) -> int:
    """The direct branch, `adr` or literal load with another distance to its target."""
    if word & 0x7C00_0000 == B:
        return word & 0xFC00_0000 | _fitting(distance, 26, 4)
    if word & 0x9F00_0000 == 0x1000_0000:
        number = _fitting(distance, 21)
        return word & 0x9F00_001F | (number & 3) << 29 | number >> 2 << 5
    bits = 14 if word & 0x7E00_0000 == 0x3600_0000 else 19
    return word & ~((1 << bits) - 1 << 5) | _fitting(distance, bits, 4) << 5


def with_base(word: int, base: int) -> int:
    """The load or store with another base register."""
    return word & ~0x3E0 | base << 5


def with_index(word: int, base: int, index: int) -> int:
    """The load or store with other base and index registers."""
    return with_base(word, base) & ~0x1F_0000 | index << 16


def at_offset(operation: Operation, access: Access, base: int, offset: int) -> int | None:
    """The same transfer at [base, #offset], with no index and no write-back, if an encoding holds that."""
    word, size = with_base(operation.word, base), access.size
    if access.form is Form.SINGLE and offset % size == 0 and 0 <= offset < 4096 * size:
        return word & 0xFEC0_03FF | 1 << 24 | offset // size << 10
    if access.form in (Form.SINGLE, Form.NEAR):
        kept = 0xFEC0_03FF if access.form is Form.SINGLE else 0xFFC0_03FF
        return word & kept | offset % 512 << 12 if -256 <= offset < 256 else None
    if access.form is Form.PAIR:
        fits = offset % size == 0 and -64 <= offset // size < 64
        return word & 0xFE40_7FFF | 1 << 24 | offset // size % 128 << 15 if fits else None
    if offset:
        return None
    return word & ~0x9F_0000 if access.form is Form.STRUCTURES else word
