"""The results of the instructions that build constants and addresses."""

from __future__ import annotations

import operator
from collections.abc import Callable

from casehard.isa.instruction import Instruction
from casehard.isa.riscv.registers import ZERO

_BINARY: dict[str, Callable[[int, int], int]] = {
    "add": operator.add, "addi": operator.add, "addw": operator.add, "addiw": operator.add, "sub": operator.sub,
    "and": operator.and_, "andi": operator.and_, "or": operator.or_, "ori": operator.or_,
    "xor": operator.xor, "xori": operator.xor, "slli": operator.lshift, "srli": operator.rshift,
}  # fmt: skip
FOLDED = frozenset({*_BINARY, "lui", "auipc"})


def signed(value: int, bits: int) -> int:
    """The low `bits` bits of a value, as a two's complement number."""
    sign = 1 << bits - 1
    return (value & 2 * sign - 1 ^ sign) - sign


def split(value: int) -> tuple[int, int]:
    """The part for `lui` or `auipc`, and the twelve bits that the next instruction adds."""
    low = signed(value, 12)
    return value - low, low


def moved_register(instruction: Instruction) -> int | None:
    """The source, if the instruction only copies it."""
    if instruction.name == "addi" and instruction.imm == 0:
        return instruction.n
    if instruction.name == "add" and ZERO in (instruction.n, instruction.m):
        return instruction.n or instruction.m
    return None


def fold(instruction: Instruction, address: int, xlen: int, constant_in: Callable[[int], int | None]) -> int | None:
    """The value written to register d, where the registers' constants decide it."""
    name, imm, mask = instruction.name, instruction.imm, (1 << xlen) - 1
    if name in ("lui", "auipc"):
        return (imm or 0) + (address if name == "auipc" else 0) & mask
    if name not in _BINARY or (left := constant_in(instruction.n)) is None:
        return None
    right = constant_in(instruction.m) if imm is None else imm
    if right is None:
        return None
    result = _BINARY[name](left, right)
    return (signed(result, 32) if name.endswith("w") else result) & mask
