"""Runs a few instructions on numbers, to tell what an idiom does however its toolchain spells it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from casehard.image.image import Image
from casehard.isa.instruction import NO_REGISTER, Access, Flow, Instruction, bits
from casehard.isa.thumb.arithmetic import fold, literal_base
from casehard.isa.thumb.decode import decode
from casehard.isa.thumb.operands import WORD
from casehard.isa.thumb.registers import EQ, FLAGS, HI, HS, PC, SP
from casehard.model.ranges import Range
from casehard.rewriter.values import Kind, State, number_of

_REGISTERS = 0xFFFF


def constants_in(state: State) -> dict[int, int]:
    held = (number_of(value, Kind.CONSTANT) for value in state.registers)
    return {register: number for register, number in enumerate(held) if number is not None}


def condition_holds(condition: int, left: int, right: int) -> bool | None:
    """Returns whether a condition holds once the two numbers are compared. None unless it is an unsigned one."""
    holds = {EQ: left == right, HS: left >= right, HI: left > right}.get(condition & ~1)
    return None if holds is None else holds != bool(condition & 1)  # an odd condition is the opposite one


def straight_line(image: Image, address: int, most: int) -> Iterator[tuple[int, Instruction]]:
    """Yields the instructions from `address` on, through calls, up to and with the first jump, branch or `it`."""
    for _ in range(most):
        if (instruction := decode(image.read(address, 4))) is None:
            return
        yield address, instruction
        if instruction.flow not in (Flow.NEXT, Flow.CALL) or instruction.name == "it":
            return
        address += instruction.size


class Evaluator:
    """Runs instructions on known numbers.

    A register that is missing from `registers` is unknown. Memory is the image, and what was pushed.
    """

    def __init__(self, image: Image, registers: Mapping[int, int]) -> None:
        self.registers = dict(registers)
        self.reads: list[Range] = []  # of the image
        self._image = image
        self._pushed: dict[int, int | None] = {}
        self._compared: tuple[int, int] | None = None

    def execute(self, address: int, instruction: Instruction) -> None:
        """Runs one instruction. A jump through a register leaves its target in pc."""
        results: dict[int, int | None] = dict.fromkeys(bits(instruction.writes & _REGISTERS))
        if instruction.access:
            results |= self._transfer(address, instruction, instruction.access)
        elif instruction.name == "bx":
            results[PC] = self.registers.get(instruction.m)
        elif instruction.d != NO_REGISTER:
            results[instruction.d] = fold(instruction, address, self.registers.get)
        if instruction.writes & FLAGS:
            left = self.registers.get(instruction.n) if instruction.name == "cmp" else None
            right = self.registers.get(instruction.m) if instruction.imm is None else instruction.imm
            self._compared = None if left is None or right is None else (left, right)
        for register, value in results.items():
            if value is None:
                self.registers.pop(register, None)
            else:
                self.registers[register] = value & WORD

    def run(self, address: int, most: int) -> int | None:
        """Follows the code to its first jump through a register. Returns the target, if the numbers decide it."""
        for _ in range(most):
            instruction = decode(self._image.read(address, 4))
            if instruction is None or instruction.name == "it":
                return None
            if instruction.access and instruction.access.store and instruction.access.base != SP:
                return None
            self.execute(address, instruction)
            if instruction.flow is Flow.INDIRECT_JUMP:
                return self.registers.get(PC)
            if (is_taken := self._is_taken(instruction)) is None:
                return None
            address += instruction.imm or 0 if is_taken else instruction.size
        return None

    def _is_taken(self, instruction: Instruction) -> bool | None:
        if instruction.flow in (Flow.NEXT, Flow.JUMP):
            return instruction.flow is Flow.JUMP
        if instruction.flow is not Flow.BRANCH or "c" not in instruction.operands or self._compared is None:
            return None
        return condition_holds(instruction.operands["c"], *self._compared)

    def _transfer(self, address: int, instruction: Instruction, access: Access) -> dict[int, int | None]:
        """Makes a load or store, and returns the registers that it changes."""
        base = literal_base(address) if access.base == PC else self.registers.get(access.base)
        index = 0 if access.index == NO_REGISTER else self.registers.get(access.index)
        if base is None or index is None or access.floating:
            return {}
        results: dict[int, int | None] = {access.base: base + access.writeback} if access.writeback else {}
        for position, register in enumerate(access.registers):
            at = base + access.offset + (index << access.shift) + position * access.width & WORD
            if access.store:
                self._pushed[at] = self.registers.get(register)
            elif access.base == SP:
                results[register] = self._pushed.get(at)
            elif len(data := self._image.read(at, access.width)) == access.width:
                self.reads.append(Range(at, at + access.width))
                results[register] = int.from_bytes(data, "little", signed=instruction.name in ("ldrsb", "ldrsh"))
        return results
