"""What a shortcut is made of on RISC-V. It compares the pointer in t1 with constants in t2."""

from __future__ import annotations

from casehard.isa.instruction import Flow, Instruction
from casehard.isa.riscv.core import Core
from casehard.isa.riscv.decode import decode
from casehard.isa.riscv.registers import T1, T2, ZERO
from casehard.verify.callable import Shortcuts
from casehard.verify.context import Context


class RiscVShortcuts(Shortcuts):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._core = Core.from_isa_string(int(context.manifest.arch[2:]), context.image.isa)

    def _decode(self, address: int) -> Instruction | None:
        return decode(self._context.image.read(address, 4), self._core)

    def _only_uses_scratch(self, instruction: Instruction) -> bool:
        return instruction.access is None and not instruction.writes & ~(1 << ZERO | 1 << T2)

    def _compares_pointer(self, instruction: Instruction) -> bool:
        return instruction.flow is Flow.BRANCH and {instruction.n, instruction.m} == {T1, T2}

    def _follow(self, address: int, instruction: Instruction, constants: dict[int, int | None]) -> int | None:
        upper = constants.pop(instruction.n, None)
        if instruction.name == "auipc":  # the first half of a far jump
            constants[instruction.d] = address + (instruction.imm or 0)
        return upper + (instruction.imm or 0) if instruction.name == "jalr" and upper is not None else None
