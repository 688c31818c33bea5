"""Turns the instructions that follow from one pc and one mask into code for the host.

Until a jump, the masks follow from the first, so a run is unmasked once and not at each fetch. The same
address with another mask is another run, of whatever its words then decode to. A run goes on past
branches that are not taken, and hands all that is rare or that may trap back to the interpreter.
"""

from __future__ import annotations

from typing import NamedTuple

from casehard.emulation.masked_core.events import TrapError, ViolationError
from casehard.emulation.masked_core.fetch import EMB, EMR, Fetcher, Operation
from casehard.emulation.masked_core.host import BASE, BUDGET, DISPATCH, LEAVE, RESIDENT, A, B, C, Code
from casehard.emulation.masked_core.memory import LINE_BITS
from casehard.isa.riscv.ecr import next_mask
from casehard.isa.riscv.registers import ZERO

LONGEST_RUN = 32
LOADS = {"lb": 1, "lbu": 1, "lh": 2, "lhu": 2, "lw": 4}
STORES = {"sb": 1, "sh": 2, "sw": 4}
OPPOSITES = {"beq": "bne", "bne": "beq", "blt": "bge", "bge": "blt", "bltu": "bgeu", "bgeu": "bltu"}
_WITH_IMMEDIATE = frozenset({"addi", "slti", "sltiu", "xori", "ori", "andi", "slli", "srli", "srai"})
_WITH_REGISTER = frozenset({
    "add", "sub", "sll", "slt", "sltu", "xor", "srl", "sra", "or", "and",
    "mul", "mulh", "mulhsu", "mulhu", "div", "divu", "rem", "remu",
})  # fmt: skip
_FENCES = frozenset({"fence", "fence.tso", "fence.i"})  # there is one core, and a store to code counts at once


class Handover(NamedTuple):
    """An instruction for the interpreter, and how many of its run came before it."""

    pc: int
    mask: int
    retired: int


class Translation:
    """The host's code for up to `most` instructions, from one pc and one mask."""

    def __init__(self, fetcher: Fetcher, pc: int, mask: int, most: int) -> None:
        self.code = Code()
        self.handovers: dict[int, Handover] = {}  # by the offset in `code` that LEAVE is told
        self.length = 0  # the most instructions that it retires
        self.end = pc  # behind the last byte that it depends on
        self._fetcher, self._pc, self._mask = fetcher, pc, mask
        while self.length < most:
            try:
                operation = fetcher.fetch(self._pc, self._mask)
            except (TrapError, ViolationError):  # the interpreter fetches it again, if the run gets this far
                break
            self.end = self._pc + operation.size
            if not self._translate(operation):
                return
            self.length += 1
            self._pc, self._mask = self.end, next_mask(self._mask)
        self.code.constant(A, self._pc)
        self.code.constant(B, self._mask)
        self._dispatch(self.length)

    def _translate(self, operation: Operation) -> bool:
        """Translates one instruction. Returns whether the run goes on behind it."""
        name, _, _, d, n, m, imm, _ = operation
        code, result = self.code, d if d in RESIDENT else A
        if name in _WITH_IMMEDIATE:
            code.immediate(name, result, self._source(n, A), imm)
        elif name in _WITH_REGISTER:
            code.registers(name, result, self._source(n, A), self._source(m, B))
        elif name in ("lui", "auipc"):
            code.constant(result, imm + (self._pc if name == "auipc" else 0))
        elif name in LOADS:
            self._check_address(operation, LOADS[name])
            code.immediate(name, result, A, 0)
        elif name in STORES:
            self._check_address(operation, STORES[name])
            code.store(name, self._source(m, B), A, 0)
        elif name in OPPOSITES:
            self._branch(operation)
        elif name in ("jal", "jalr"):
            self._jump(operation)
            self.length += 1
            return False
        elif name not in _FENCES:
            self._hand_over()
            return False
        if d not in RESIDENT:
            code.put(result, d)
        return True

    def _source(self, register: int, spare: int) -> int:
        """The host register that holds one of the firmware's. One that is not resident is loaded into `spare`."""
        if register in RESIDENT:
            return register
        self.code.get(spare, register)
        return spare

    def _check_address(self, operation: Operation, size: int) -> None:
        """Leaves the address in A, if it is aligned and its line has the right."""
        code = self.code
        code.immediate("addi", A, self._source(operation.n, A), operation.imm)
        code.immediate("srli", B, A, LINE_BITS)
        code.registers("add", B, B, BASE)
        code.immediate("lbu", B, B, 0)
        code.immediate("andi" if operation.name in LOADS else "srli", B, B, 1)
        code.immediate("andi", C, A, size - 1)
        code.skip("bltu", C, B, 1)  # only 0 is less than a right, which is 0 or 1
        self._hand_over()

    def _branch(self, operation: Operation) -> None:
        first, second = self._source(operation.n, A), self._source(operation.m, B)
        before, self.code = self.code, Code()
        self._jump(operation, len(before) + 1)
        before.skip(OPPOSITES[operation.name], first, second, len(self.code))
        before += self.code
        self.code = before

    def _jump(self, operation: Operation, words_before: int = 0) -> None:
        """Translates a jump or a taken branch: the target goes to A, and its mask to B."""
        code, masked = self.code, self._fetcher.masked
        if operation.name == "jalr":
            code.immediate("addi", A, self._source(operation.n, A), operation.imm)
            code.immediate("andi", A, A, -2)
            if masked:
                code.immediate("andi", B, A, 2)
                code.skip("beq", B, ZERO, 1)
                self._hand_over()
        elif operation.imm % self._fetcher.alignment:
            self._hand_over(words_before)
            return
        else:
            code.constant(A, self._pc + operation.imm)
        if operation.d != ZERO:
            self._set(operation.d, self.end)
            if masked:
                self._set(EMR, next_mask(self._mask))
        if masked:
            code.get(B, EMB)
        else:
            code.constant(B, 0)
        self._dispatch(self.length + 1)

    def _set(self, register: int, value: int) -> None:
        self.code.constant(register if register in RESIDENT else B, value)
        if register not in RESIDENT:
            self.code.put(B, register)

    def _dispatch(self, retired: int) -> None:
        self.code.immediate("addi", BUDGET, BUDGET, -retired)
        self.code.go(DISPATCH)

    def _hand_over(self, words_before: int = 0) -> None:
        """Leaves for the interpreter, which takes the current instruction."""
        self.code.go(LEAVE, link=C)
        self.handovers[4 * (words_before + len(self.code))] = Handover(self._pc, self._mask, self.length)
