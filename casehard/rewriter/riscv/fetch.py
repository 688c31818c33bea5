"""Decodes for the lifter, which takes the sequences that a linker or a debugger treats as one as one instruction."""

from __future__ import annotations

from dataclasses import replace

from casehard.image.image import Image
from casehard.isa.instruction import NO_REGISTER, Flow, Instruction
from casehard.isa.riscv.core import Core
from casehard.isa.riscv.decode import decode
from casehard.isa.riscv.registers import A0, A1, GP, SP, ZERO

CONSTANT, SEMIHOST = "constant", "semihost"
_SEMIHOST_CODE = bytes.fromhex("1310f001 73001000 13507040")  # slli zero, zero, 31; ebreak; srai zero, zero, 7


def _joined(first: Instruction, second: Instruction) -> Instruction:
    return replace(second, size=first.size + second.size, code=first.code + second.code, reads=0, n=NO_REGISTER)


def fetch(image: Image, address: int, core: Core) -> Instruction | None:
    """What `auipc` computes keeps its old value, so it becomes a constant, or with `jalr` a plain jump."""
    first = decode(image.read(address, 4), core) if address % core.alignment == 0 else None
    if first is None or first.name not in ("auipc", "lui", "slli"):
        return first
    if first.name == "slli":
        if first.d != ZERO or image.read(address, len(_SEMIHOST_CODE)) != _SEMIHOST_CODE:
            return first
        return replace(
            first, name=SEMIHOST, size=12, code=_SEMIHOST_CODE, reads=1 << A0 | 1 << A1, writes=1 << A0, d=A0
        )
    # Half an address in sp or gp would look like another stack or other globals.
    if first.d == ZERO or (first.name == "lui" and first.d not in (SP, GP)):
        return first
    mask, second = (1 << core.xlen) - 1, decode(image.read(address + first.size, 4), core)
    value = (first.imm or 0) + (address if first.name == "auipc" else 0)
    if second is not None and second.n == first.d:
        if second.name == "addi" and second.d == first.d:
            return replace(_joined(first, second), name=CONSTANT, imm=value + (second.imm or 0) & mask)
        if second.name == "jalr" and first.name == "auipc":
            flow, target = Flow.JUMP if second.d == ZERO else Flow.CALL, value + (second.imm or 0) & mask & ~1
            return replace(_joined(first, second), name="jal", flow=flow, imm=target - address)
    return replace(first, name=CONSTANT, imm=value & mask)
