"""Disassembly for people to read, by Capstone."""

from __future__ import annotations

from functools import cache
from typing import Any


@cache
def _disassembler() -> Any:
    import capstone

    return capstone.Cs(capstone.CS_ARCH_ARM, capstone.CS_MODE_THUMB | capstone.CS_MODE_MCLASS | capstone.CS_MODE_V8)


def disassemble(code: bytes, address: int) -> list[str]:
    """One line for each instruction, with the conditions of IT blocks. Unknown bytes show as hex."""
    lines, used = [], 0
    for _, size, mnemonic, operands in _disassembler().disasm_lite(code, address):
        lines.append(f"{mnemonic} {operands}".strip())
        used += size
    return lines + ([f".byte {code[used:].hex(' ')}"] if used < len(code) else [])
