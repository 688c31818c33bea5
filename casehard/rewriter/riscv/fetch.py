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
    """Returns the instruction at the address, or the sequence there as one instruction.

    What `auipc` computes keeps its old value, so it becomes a constant, or with `jalr` a plain jump.
    """
    first = decode(image.read(address, 4), core) if address % core.alignment == 0 else None
    if first is None or first.name not in ("auipc", "lui", "slli"):
        return first
    if first.name == "slli":
        if first.d != ZERO or image.read(address, len(_SEMIHOST_CODE)) != _SEMIHOST_CODE:
            return first
        return replace(
            first, name=SEMIHOST, size=12, code=_SEMIHOST_CODE, reads=1 << A0 | 1 << A1, writes=1 << A0, d=A0
        )
    if first.d == ZERO:
        return first
    # Half an address in sp or gp would look like another stack or other globals.
    is_constant = first.name == "auipc" or first.d in (SP, GP)
    mask, second = (1 << core.xlen) - 1, decode(image.read(address + first.size, 4), core)
    value = (first.imm or 0) + (address if first.name == "auipc" else 0)
    if second is not None and second.n == first.d:
        whole = value + (second.imm or 0) & mask
        if second.name == "addi" and second.d == first.d and is_constant:
            return replace(_joined(first, second), name=CONSTANT, imm=whole)
        # Start-up code jumps to its own link address with `lui`, to leave a mirror of flash.
        if second.name == "jalr" and (first.name == "auipc" or (second.d == ZERO and image.read(whole, 2))):
            flow = Flow.JUMP if second.d == ZERO else Flow.CALL
            return replace(_joined(first, second), name="jal", flow=flow, imm=(whole & ~1) - address)
    return replace(first, name=CONSTANT, imm=value & mask) if is_constant else first
