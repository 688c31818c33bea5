"""RV32I and Zicsr, after "The RISC-V Instruction Set Manual", volume I, chapter 2, and volume II, chapter 3.

It decodes for itself, so nothing here depends on casehard's own tables. Any other instruction stops the explorer.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import capstone

from bench.explorer.state import State
from bench.explorer.values import WORD, Value, add, apply, below, equal, negated, unknown

NAMES: tuple[str, ...] = (
    "zero",
    "ra",
    "sp",
    "gp",
    "tp",
    "t0",
    "t1",
    "t2",
    "s0",
    "s1",
    *(f"a{number}" for number in range(8)),
)
NAMES += (*(f"s{number}" for number in range(2, 12)), "t3", "t4", "t5", "t6")
GENERAL = NAMES[1:]
MIE, MPIE, MPP, MPRV = 1 << 3, 1 << 7, 3 << 11, 1 << 17
MRET = 0xFFFF_FFF0  # stands for pc once `mret` is reached
_CSRS = {0x300: "mstatus", 0x340: "mscratch", 0x341: "mepc", 0x342: "mcause"}
_LOAD, _IMMEDIATE, _AUIPC, _STORE, _REGISTER, _LUI = 0x03, 0x13, 0x17, 0x23, 0x33, 0x37
_BRANCH, _JALR, _JAL, _SYSTEM = 0x63, 0x67, 0x6F, 0x73
_OPERATIONS = {0: "add", 1: "shl", 3: "below", 4: "xor", 5: "shr", 6: "or", 7: "and"}
_SIGN = 1 << 31


@dataclass(frozen=True)
class Instruction:
    word: int
    text: str
    size: int = 4

    @property
    def is_store(self) -> bool:
        return self.field(0, 7) == _STORE

    def field(self, lowest: int, count: int) -> int:
        return self.word >> lowest & (1 << count) - 1

    def immediate(self, *pieces: tuple[int, int], shift: int = 0) -> int:
        """Returns the fields, the highest first, joined behind the sign in bit 31."""
        value = -self.field(31, 1)
        for lowest, count in pieces:
            value = value << count | self.field(lowest, count)
        return value << shift & WORD


@cache
def decode(code: bytes, address: int) -> Instruction:
    decoder = capstone.Cs(capstone.CS_ARCH_RISCV, capstone.CS_MODE_RISCV32)  # only for the text
    text = " ".join(next(decoder.disasm_lite(code, address, 1))[2:])
    return Instruction(int.from_bytes(code, "little"), text.strip())


@cache
def unknown_registers(when: str, depth: int) -> dict[str, Value]:
    return {name: unknown((when, depth, name)) for name in (*GENERAL, "mscratch", "mepc", "mcause")}


def _is_taken(kind: int, left: Value, right: Value) -> Value:
    if kind & 6 == 4:
        left, right = apply("xor", left, _SIGN), apply("xor", right, _SIGN)
    condition = below(left, right) if kind & 4 else equal(left, right)
    return negated(condition) if kind & 1 else condition


def _computed(instruction: Instruction, left: Value, right: Value) -> Value:
    kind, is_register = instruction.field(12, 3), instruction.field(0, 7) == _REGISTER
    variant = instruction.field(25, 7) if is_register or kind in (1, 5) else 0
    if (kind, variant) == (0, 0x20):
        return apply("sub", left, right)
    if variant or kind not in _OPERATIONS:
        raise NotImplementedError(f"the model lacks {instruction.text}")
    return apply(_OPERATIONS[kind], left, apply("and", right, 31) if kind in (1, 5) else right)


def _loaded(state: State, kind: int, address: Value) -> Value:
    value, sign = state.load(address, 1 << (kind & 3)), 1 << (8 << (kind & 3)) - 1
    return add(apply("xor", value, sign), -sign) if kind < 2 else value


def _exchanged(state: State, instruction: Instruction, source: Value) -> Value:
    kind, name = instruction.field(12, 3), _CSRS.get(instruction.field(20, 12))
    if not kind or not name:
        raise NotImplementedError(f"the model lacks {instruction.text}")
    old, operand = state.registers[name], instruction.field(15, 5) if kind & 4 else source
    written = (operand, apply("or", old, operand), apply("and", old, apply("xor", operand, WORD)))
    state.registers[name] = written[(kind & 3) - 1]
    return old


def execute(state: State, instruction: Instruction) -> None:
    """Runs the instruction at the state's pc."""
    opcode, kind, following = instruction.field(0, 7), instruction.field(12, 3), add(state.pc, 4)
    left, right = (state.registers.get(NAMES[instruction.field(at, 5)], 0) for at in (15, 20))
    constant, result = instruction.immediate((20, 11)), None
    if opcode in (_LUI, _AUIPC):
        result = add(state.pc if opcode == _AUIPC else 0, instruction.word & ~0xFFF)
    elif opcode == _JAL:
        result, following = following, add(state.pc, instruction.immediate((12, 8), (20, 1), (21, 10), shift=1))
    elif opcode == _JALR:
        result, following = following, apply("and", add(left, constant), WORD - 1)
    elif opcode == _BRANCH:
        if state.decide(_is_taken(kind, left, right)):
            following = add(state.pc, instruction.immediate((7, 1), (25, 6), (8, 4), shift=1))
    elif opcode == _LOAD:
        result = _loaded(state, kind, add(left, constant))
    elif opcode == _STORE:
        state.store(add(left, instruction.immediate((25, 6), (7, 5))), right, 1 << kind)
    elif opcode in (_IMMEDIATE, _REGISTER):
        result = _computed(instruction, left, right if opcode == _REGISTER else constant)
    elif instruction.text == "mret":
        following = MRET
    elif opcode == _SYSTEM:
        result = _exchanged(state, instruction, left)
    else:
        raise NotImplementedError(f"the model lacks {instruction.text}")
    if result is not None and instruction.field(7, 5):
        state.registers[NAMES[instruction.field(7, 5)]] = result
    state.pc = following
