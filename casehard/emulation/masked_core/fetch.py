"""The fetch stage: reads a word, unmasks it and decodes it."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from casehard.emulation.masked_core.events import Cause, TrapError, ViolationError
from casehard.emulation.masked_core.memory import Memory, in_ram
from casehard.isa.riscv import ecr
from casehard.isa.riscv.core import Core
from casehard.isa.riscv.decode import matcher

PLAIN_CORE = Core(32, ecr.CORE.extensions - {ecr.EXTENSION} | {"zca"})
FIRST_ECR = 32  # the mask registers are numbered behind the integer ones
REGISTERS = FIRST_ECR + len(ecr.NAMES)
EMB, EMR, EME, EMT, EMN = (FIRST_ECR + number for number in (ecr.EMB, ecr.EMR, ecr.EME, ecr.EMT, ecr.EMN))

_LACKING = frozenset({"sret", "sfence.vma", "ecr.enter"})
_BEFORE_SEMIHOSTING, _AFTER_SEMIHOSTING = 0x01F0_1013, 0x4070_5013  # slli zero, zero, 31 and srai zero, zero, 7


class Operation(NamedTuple):
    """A decoded instruction.

    `ecr.lui`, `ecr.addi`, `ecr.lw` and `ecr.sw` appear as the ordinary instructions, on registers from 32 up.
    """

    name: str
    size: int
    word: int
    d: int
    n: int
    m: int
    imm: int
    csr: int


@lru_cache(maxsize=1 << 17)
def _decode(word: int, size: int, masked: bool) -> Operation | None:
    found = matcher(ecr.CORE if masked else PLAIN_CORE)(word.to_bytes(size, "little"))
    if found is None or found[0].name in _LACKING:
        return None
    name, values = found[0].name.removeprefix("ecr."), found[1]
    if "e" in values:
        values["d"] = FIRST_ECR + values["e"]
    if "g" in values:
        values["m" if name == "sw" else "n"] = FIRST_ECR + values["g"]
    return Operation(name, size, word, *(values.get(key, 0) for key in "dnmic"))


class Fetcher:
    def __init__(self, memory: Memory, masked: bool) -> None:
        self._memory = memory
        self.masked = masked
        self.alignment = 4 if masked else 2

    def misaligned(self, target: int) -> Exception:
        """The error for a misaligned jump. No masked code lies there, so a masked core halts and takes no trap."""
        return ViolationError("a misaligned jump") if self.masked else TrapError(Cause.MISALIGNED_JUMP, target)

    def fetch(self, pc: int, mask: int) -> Operation:
        if pc % self.alignment:
            raise self.misaligned(pc)
        if self.masked:
            operation = _decode(self._stored(pc, 4) ^ mask, 4, True)
            if operation is None:
                raise ViolationError("the unmasked word is no instruction")
            return operation
        word, size = self._stored(pc, 2), 2
        if word & 3 == 3:
            word, size = word | self._stored(pc + 2, 2) << 16, 4
        operation = _decode(word, size, False)
        if operation is None:
            raise TrapError(Cause.ILLEGAL_INSTRUCTION, word)
        return operation

    def is_semihosting(self, pc: int, mask: int) -> bool:
        """Whether the `ebreak` at `pc` stands between the two shifts, masked as one run with it."""
        try:
            before, after = (self._stored(at, 2) | self._stored(at + 2, 2) << 16 for at in (pc - 4, pc + 4))
        except TrapError:
            return False
        mask = mask if self.masked else 0
        return ecr.next_mask(before ^ _BEFORE_SEMIHOSTING) == mask and after ^ ecr.next_mask(mask) == _AFTER_SEMIHOSTING

    def _stored(self, address: int, size: int) -> int:
        if not in_ram(address, size):
            raise TrapError(Cause.FETCH_ACCESS_FAULT, address)
        return int.from_bytes(self._memory.fetch(address, size), "little")
