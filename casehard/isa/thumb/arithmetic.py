"""The results of the instructions that build constants and addresses."""

from __future__ import annotations

import operator
from collections.abc import Callable

from casehard.isa.instruction import Instruction
from casehard.isa.thumb.operands import WORD
from casehard.isa.thumb.registers import PC

ADDITIONS = {"add": 1, "addw": 1, "sub": -1, "subw": -1}
_BINARY: dict[str, Callable[[int, int], int]] = {
    "add": operator.add, "addw": operator.add, "sub": operator.sub, "subw": operator.sub,
    "and": operator.and_, "orr": operator.or_, "eor": operator.xor,
    "bic": lambda left, right: left & ~right, "rsb": lambda left, right: right - left,
}  # fmt: skip
FOLDED = frozenset({*_BINARY, "mov", "movw", "movt", "mvn", "lsl", "lsr"})


def literal_base(address: int) -> int:
    """Align(PC, 4), from which literal loads and `adr` count."""
    return address + 4 & ~3


def is_move(instruction: Instruction) -> bool:
    """Whether the instruction only copies a register."""
    return instruction.name == "mov" and instruction.imm is None


def displacement(instruction: Instruction) -> int | None:
    """The constant that the instruction adds to its register n, if that is all it does."""
    if instruction.name in ADDITIONS and instruction.imm is not None:
        return ADDITIONS[instruction.name] * instruction.imm
    return None


def fold(instruction: Instruction, address: int, constant_in: Callable[[int], int | None]) -> int | None:
    """The value written to register d, where the registers' constants decide it."""
    name, imm = instruction.name, instruction.imm
    if name not in FOLDED:
        return None

    def source(register: int) -> int | None:
        if register == PC:
            return address + 4 if imm is None else literal_base(address)
        return constant_in(register)

    if name == "movt":
        low = source(instruction.d)
        return None if low is None or imm is None else imm << 16 | low & 0xFFFF
    if name in ("lsl", "lsr"):
        if imm is None or (shifted := source(instruction.m)) is None:
            return None
        return (shifted << imm if name == "lsl" else shifted >> imm) & WORD
    amount, kind = divmod(instruction.operands.get("s", 0), 4)
    right = source(instruction.m) if imm is None else imm
    if right is None or kind:
        return None
    right = right << amount & WORD
    if name not in _BINARY:
        return right ^ WORD if name == "mvn" else right
    left = source(instruction.n)
    return None if left is None else _BINARY[name](left, right) & WORD
