"""What a shortcut is made of on a Cortex-M. It compares with ip, which on ARMv6-M holds the pointer."""

from __future__ import annotations

from casehard.isa.instruction import Instruction
from casehard.isa.thumb.arithmetic import literal_base
from casehard.isa.thumb.decode import decode
from casehard.isa.thumb.registers import FLAGS, IP, LR, PC, SP
from casehard.verify.callable import Shortcuts
from casehard.verify.context import Context
from casehard.verify.thumb.trusted import core_of


class ThumbShortcuts(Shortcuts):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        borrowed = 0b11 | 1 << SP if core_of(context).is_armv6m else 0  # r0 and r1, which it pushes
        self._scratch = FLAGS | 1 << IP | 1 << LR | 1 << PC | borrowed

    def _decode(self, address: int) -> Instruction | None:
        return decode(self._context.image.read(address, 4))

    def _only_uses_scratch(self, instruction: Instruction) -> bool:
        is_local = instruction.access is None or instruction.access.base == PC or instruction.name in ("push", "pop")
        return is_local and not instruction.writes & ~self._scratch

    def _compares_pointer(self, instruction: Instruction) -> bool:
        return bool(instruction.writes & FLAGS and instruction.reads >> IP & 1)

    def _follow(self, address: int, instruction: Instruction, constants: dict[int, int | None]) -> int | None:
        if (access := instruction.access) and access.base == PC:
            constants[access.registers[0]] = self._context.image.number(literal_base(address) + access.offset)
        elif instruction.name == "mov":
            constants[instruction.d] = constants.get(instruction.m)
        elif instruction.name == "bx" and (pointer := constants.pop(instruction.m, None)):
            return pointer & ~1
        return None
