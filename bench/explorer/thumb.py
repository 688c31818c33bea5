"""The Thumb instructions that the routines use, after the pseudocode of DDI 0403, A7.7.

Capstone decodes them, so nothing here depends on casehard's own tables. Any other instruction stops the explorer.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import capstone

from bench.explorer.image import FAULTS
from bench.explorer.state import BrokenError, State
from bench.explorer.values import WORD, Value, add, apply, below, bits, both, equal, negated, unknown
from casehard.model.findings import Property

GENERAL = (*(f"r{number}" for number in range(12)), "ip", "lr")
FLAGS = ("n", "z", "c", "v")
REGISTERS = (*GENERAL, *FLAGS, "xpsr", "any carry")
PSP = 0xFFFF_F000  # psp is kept as a word of memory, since it is part of what a handler leaves behind
_ALIASES = {"sb": "r9", "sl": "r10", "fp": "r11"}
_CONDITIONS: dict[str, Callable[[Value, Value, Value, Value], Value]] = {
    "eq": lambda n, z, c, v: z,
    "hs": lambda n, z, c, v: c,
    "mi": lambda n, z, c, v: n,
    "vs": lambda n, z, c, v: v,
    "hi": lambda n, z, c, v: both(c, negated(z)),
    "ge": lambda n, z, c, v: equal(n, v),
    "gt": lambda n, z, c, v: both(equal(n, v), negated(z)),
}
_OPPOSITES = {"ne": "eq", "lo": "hs", "pl": "mi", "vc": "vs", "ls": "hi", "lt": "ge", "le": "gt"}
_LOGIC = {"and": "and", "tst": "and", "bic": "and", "orr": "or", "orn": "or", "eor": "xor", "teq": "xor", "mul": "mul"}
_COMPARISONS = ("cmp", "cmn", "tst", "teq")
_ARITHMETIC = ("add", "addw", "sub", "subw", "rsb", "cmp", "cmn")
_SIZES = {"": 4, "d": 4, "h": 2, "b": 1}


@dataclass(frozen=True)
class Instruction:
    size: int
    name: str
    operands: tuple[str, ...]
    text: str

    @property
    def is_test(self) -> bool:
        """Whether it is a comparison or a branch."""
        return self.name in (*_COMPARISONS, "b", "bl", "bx", "cbz", "cbnz") or _condition(self.name) is not None


def _condition(name: str) -> str | None:
    return name[1:] if name[0] == "b" and name[1:] in (*_CONDITIONS, *_OPPOSITES) else None


@cache
def unknown_registers(when: str, depth: int) -> dict[str, Value]:
    return {name: unknown((when, depth, name)) for name in REGISTERS}


@cache
def decode(code: bytes, address: int) -> Instruction:
    decoder = capstone.Cs(capstone.CS_ARCH_ARM, capstone.CS_MODE_THUMB | capstone.CS_MODE_MCLASS)
    _, size, mnemonic, operands = next(decoder.disasm_lite(code, address, 1))
    words = (_ALIASES.get(word, word) for word in re.findall(r"ls[lr] #\w+|[-\w]+|[\]!]", operands))
    return Instruction(size, mnemonic.removesuffix(".w"), tuple(words), f"{mnemonic} {operands}")


def _read(state: State, operand: str, shift: str = "") -> Value:
    if operand == "pc":
        return add(state.pc, 4)
    value = state.registers[operand] if operand[0].isalpha() else int(operand, 0) & WORD
    return apply("shl" if shift.startswith("lsl") else "shr", value, int(shift[5:], 0)) if shift else value


def _exchange(state: State, target: Value) -> Value:
    """BXWritePC. The address keeps bit 0 only if it is an EXC_RETURN."""
    if isinstance(target, int) and target >> 24 == 0xFF:
        return target
    if not state.decide(bits(target, 0)):
        return FAULTS
    return add(target, -1)


def _set_flags(state: State, result: Value, **others: Value) -> None:
    state.registers.update(n=bits(result, 31), z=equal(result, 0), **others)


def _arithmetic(state: State, name: str, left: Value, right: Value, sets_flags: bool) -> Value:
    if name == "rsb":
        left, right = right, left
    adds = name in ("add", "addw", "cmn")
    result = apply("add" if adds else "sub", left, right)
    if sets_flags:
        signs_differ = bits(apply("xor", left, right), 31)
        overflow = both(negated(signs_differ) if adds else signs_differ, bits(apply("xor", left, result), 31))
        _set_flags(state, result, c=below(result, left) if adds else negated(below(left, right)), v=overflow)
    return result


def _compute(state: State, instruction: Instruction) -> None:
    name, operands = instruction.name, list(instruction.operands)
    sets_flags = name.endswith("s") or name in _COMPARISONS
    name, shift = name.removesuffix("s"), operands.pop() if " " in operands[-1] else ""
    left, right = _read(state, operands[-2]), _read(state, operands[-1], shift)
    # No routine uses the carry out of a wide constant or a shifted operand, so it is taken to be anything.
    carry = {"c": state.registers["any carry"]} if shift or (isinstance(right, int) and right > 0xFF) else {}
    if name in _ARITHMETIC:
        result, sets_flags = _arithmetic(state, name, left, right, sets_flags), False
    elif name in _LOGIC:
        result = apply(_LOGIC[name], left, apply("xor", right, WORD) if name in ("bic", "orn") else right)
    elif name in ("lsl", "lsr") and not operands[-1][0].isalpha():
        count = int(operands[-1], 0)
        result = apply("shl" if name == "lsl" else "shr", left, count)
        carry = {"c": bits(left, 32 - count if name == "lsl" else count - 1)}
    elif name in ("mov", "movw", "mvn"):
        result = apply("xor", right, WORD) if name == "mvn" else right
    elif name in ("uxtb", "uxth"):
        result = bits(right, 0, 8 * _SIZES[name[3]])
    else:
        raise NotImplementedError(f"the model lacks {instruction.text}")
    if sets_flags:
        _set_flags(state, result, **carry)
    if name not in _COMPARISONS:
        state.registers[operands[0]] = result


def _transfer(state: State, loads: bool, names: tuple[str, ...], address: Value, size: int = 4) -> None:
    for number, name in enumerate(names):
        if loads:
            state.registers[name] = state.load(add(address, 4 * number), size)
        else:
            state.store(add(address, 4 * number), state.registers[name], size)


def _single(state: State, instruction: Instruction) -> None:
    operands, count = instruction.operands, 2 if instruction.name.endswith("d") else 1
    base, *offset = operands[count : operands.index("]")]
    behind = operands[operands.index("]") + 1 :]
    address = apply("and", _read(state, base), WORD - 3) if base == "pc" else state.registers[base]
    if offset:
        address = add(address, _read(state, *offset))
    _transfer(state, instruction.name[0] == "l", operands[:count], address, _SIZES[instruction.name[3:]])
    if behind:
        state.registers[base] = address if behind == ("!",) else add(address, _read(state, *behind))


def _multiple(state: State, instruction: Instruction) -> None:
    name = instruction.name
    operands = ("sp", "!", *instruction.operands) if name in ("push", "pop") else instruction.operands
    names = tuple(operand for operand in operands[1:] if operand != "!")
    start = state.registers[operands[0]]
    end = add(start, -4 * len(names) if name == "push" else 4 * len(names))
    _transfer(state, name in ("ldm", "pop"), names, end if name == "push" else start)
    if "!" in operands:
        state.registers[operands[0]] = end


def _branch(state: State, instruction: Instruction, following: Value) -> Value:
    name, target = instruction.name, _read(state, instruction.operands[-1])
    if name == "bx":
        return _exchange(state, target)
    taken: Value = 1
    if name == "bl":
        state.registers["lr"] = add(following, 1)
    elif name in ("cbz", "cbnz"):
        taken = equal(equal(_read(state, instruction.operands[0]), 0), int(name == "cbz"))
    elif condition := _condition(name):
        taken = _CONDITIONS[_OPPOSITES.get(condition, condition)](*(state.registers[flag] for flag in FLAGS))
        taken = negated(taken) if condition in _OPPOSITES else taken
    return target if state.decide(taken) else following


def execute(state: State, instruction: Instruction) -> None:
    """Runs the instruction at the state's pc."""
    name, operands, following = instruction.name, instruction.operands, add(state.pc, instruction.size)
    if instruction.is_test and name not in _COMPARISONS:
        following = _branch(state, instruction, following)
    elif name[:3] in ("ldr", "str"):
        _single(state, instruction)
    elif name in ("ldm", "stm", "push", "pop"):
        _multiple(state, instruction)
    elif name == "mrs" and operands[1] in ("ipsr", "psp"):
        state.registers[operands[0]] = (0, *state.active)[-1] if operands[1] == "ipsr" else state.memory[PSP]
    elif name == "mla":
        left, right, addend = (_read(state, operand) for operand in operands[1:])
        state.registers[operands[0]] = add(apply("mul", left, right), addend)
    elif name == "ubfx":
        state.registers[operands[0]] = bits(_read(state, operands[1]), int(operands[2], 0), int(operands[3], 0))
    elif name == "udf":
        raise BrokenError(Property.FORWARD_CFI, "it runs past its end")
    elif name not in ("nop", "dsb", "isb", "dmb"):
        _compute(state, instruction)
    if "pc" in state.registers:
        raise NotImplementedError(f"the model lacks {instruction.text}")
    state.pc = following
