"""A32 and T32 encodings as text: Capstone's, with its slips put right and the mnemonic taken apart."""

from __future__ import annotations

import re
from typing import NamedTuple

from casehard.isa.printer import Capstone, Line, without_target
from casehard.isa.thumb.registers import ALWAYS, CONDITIONS
from casehard.isa.thumb.text import block_conditions, number

DATA_PROCESSING = frozenset({
    "and", "eor", "sub", "rsb", "add", "adc", "sbc", "rsc", "orr", "orn", "mov", "bic", "mvn",
    "lsl", "lsr", "asr", "ror", "rrx",
})  # fmt: skip
_WITH_FLAG_SUFFIX = {f"{name}s" for name in (*DATA_PROCESSING, "mul", "mla", "umull", "umlal", "smull", "smlal")}
_DIRECT = ("b", "bl", "blx", "cbz", "cbnz")
_M_PROFILE_ONLY = ("bxns", "blxns", "sg", "tt", "ttt", "tta", "ttat", "vlstm", "vlldm")
_NUMBERED = {"sb": "r9", "sl": "r10", "fp": "r11"}
_ALIAS = re.compile(r"\b(?:sb|sl|fp)\b")
_LITERAL = re.compile(r"(.*)\[pc(?:, #(-?\w+))?\]")
_PC_PLUS_CONSTANT = re.compile(r"(?!pc)(\w+), (?:pc, )?#(-?\w+)")

# ARMv8 added encodings, and dropped `swp` and most coprocessors.
A32_PRINTER = Capstone("ARM", ("V8",), ())
T32_PRINTER = Capstone("ARM", ("THUMB", "V8"), ("THUMB",))


class Decoded(NamedTuple):
    size: int
    name: str
    operands: str
    line: Line
    conditional: bool
    sets_flags: bool


def _line(name: str, mnemonic: str, operands: str, condition: str, thumb: bool) -> Line:
    """The text of an instruction. A target or a literal's address is kept apart, as a distance."""
    if name in _DIRECT and "#" in operands:
        return without_target(mnemonic, operands, 32, granule=4 if name == "blx" else 1)
    ahead = 4 if thumb else 8  # what pc reads as
    if "[pc" in operands and (literal := _LITERAL.fullmatch(operands)):
        return Line(f"{mnemonic} {literal[1]}".rstrip(), ahead + int(literal[2] or "0", 0), granule=4)
    adds_to_pc = name == "adr" or (name in ("add", "sub", "addw", "subw") and ", pc, #" in operands)
    if adds_to_pc and not mnemonic.startswith(("adds", "subs")) and (parts := _PC_PLUS_CONSTANT.fullmatch(operands)):
        offset = int(parts[2], 0) * (-1 if name.startswith("sub") else 1)
        return Line(f"adr{condition} {parts[1]},", ahead + offset, granule=4)
    return Line(f"{mnemonic} {operands}".rstrip())


def _take_apart(size: int, mnemonic: str, operands: str, condition: str, thumb: bool) -> Decoded:
    """Splits the condition and the flag-setting `s` off Capstone's mnemonic."""
    operands = operands.lower()
    if "sb" in operands or "sl" in operands or "fp" in operands:
        operands = _ALIAS.sub(lambda alias: _NUMBERED[alias[0]], operands)
    stem = mnemonic.partition(".")[0]
    name = stem.removesuffix(condition)
    conditional, sets_flags = name != stem, name in _WITH_FLAG_SUFFIX
    if sets_flags:
        name = name[:-1]
    line = _line(name, mnemonic, operands, condition, thumb)
    return Decoded(size, "adr" if line.text.startswith("adr") else name, operands, line, conditional, sets_flags)


def decode_a32(word: int) -> Decoded | None:
    condition = CONDITIONS[word >> 28] if word >> 28 < ALWAYS else ""
    text = A32_PRINTER.text(word.to_bytes(4, "little"))
    if text is None:
        return None
    mnemonic, operands = text
    if (mnemonic == "hvc" and condition) or (mnemonic.startswith("rfe") and word & 0xFFFF != 0x0A00):
        return None  # Capstone overlooks bits that are fixed
    if mnemonic == "trap":  # LLVM's name for one `udf`
        mnemonic, operands = "udf", f"#{number(word >> 4 & 0xFFF0 | word & 15)}"
    elif mnemonic.startswith("pop") and word & 0x0E80_0000 == 0x0400_0000:  # this load steps down, not up
        mnemonic, operands = f"ldr{condition}", f"{operands[1:-1]}, [sp], #-4"
    return _take_apart(4, mnemonic, operands, condition, thumb=False)


def decode_t32(word: int) -> Decoded | None:
    """Decodes a halfword, or two with the first in the high bits, as it reads outside an IT block."""
    if word >> 8 == 0xDE:  # Capstone renames one of these and rejects another
        return _take_apart(2, "udf", f"#{number(word & 0xFF)}", "", thumb=True)
    size = 4 if word >> 16 else 2
    swapped = word if size == 2 else word >> 16 | (word & 0xFFFF) << 16
    text = T32_PRINTER.text(swapped.to_bytes(size, "little"))
    if text is None or text[0] in _M_PROFILE_ONLY:
        return None
    mnemonic, operands = text
    condition = mnemonic[1:3] if mnemonic[0] == "b" and mnemonic[1:3] in CONDITIONS else ""
    decoded = _take_apart(size, mnemonic, operands, condition, thumb=True)
    if conditions := block_conditions(word):
        return decoded._replace(name="it") if max(conditions) <= ALWAYS else None
    return decoded
