"""Disassembly for people to read, from our own table, so that each line matches its bytes."""

from __future__ import annotations

from collections.abc import Callable

from casehard.isa.instruction import Instruction
from casehard.isa.printer import Line, unknown
from casehard.isa.thumb.decode import word_of
from casehard.isa.thumb.forms import Form, all_forms
from casehard.isa.thumb.operands import it_conditions
from casehard.isa.thumb.registers import CONDITIONS, NAMES, PC

BARRIERS = ("dsb", "dmb", "isb")
_FULL_SYSTEM = 15
_SETS_FLAGS_OUTSIDE_IT = range(0x0040, 0x4400)  # 16-bit data processing, after `movs` of a register
_NO_CONDITION = ("it", "cb", "cps", "bkpt", "udf", "hlt", "setend", *(f"b{name}" for name in CONDITIONS))


def _names_with_16_bits() -> frozenset[str]:
    return frozenset(form.name for form in all_forms() if form.size == 2)


def number(value: int) -> str:
    """A constant as Capstone prints it: hexadecimal from 10 up."""
    return str(value) if abs(value) < 10 else hex(value)


def line_of(form: Form, instruction: Instruction) -> Line:
    """The text of an instruction, as it reads outside an IT block."""
    name, values = form.name, instruction.operands
    shown = {key: form.operands[key].codec.show(value) for key, value in values.items()}
    offset = instruction.imm
    is_branch = offset is not None and shown["i"].startswith(".")
    if offset is not None:
        shown["i"] = "" if is_branch else number(offset)
    text = form.syntax.format(flags="s" if instruction.sets_flags else "", **shown).replace(", #0]", "]").strip()
    mnemonic, _, operands = text.partition(" ")
    if form.size == 4 and name in _names_with_16_bits():
        mnemonic += ".w"
    if is_branch:
        return Line(f"{mnemonic} {operands}".strip(), offset)
    if instruction.n == PC and offset is not None:
        if instruction.access:
            return Line(f"{mnemonic} {operands.partition(' [')[0]}", 4 + offset, granule=4)
        distance = 4 - offset if name == "subw" else 4 + offset
        return Line(f"adr{'.w' if form.size == 4 else ''} {NAMES[instruction.d]},", distance, granule=4)
    if name in BARRIERS and values["k"] == _FULL_SYSTEM:
        operands = "sy"
    return Line(f"{mnemonic} {operands.lower()}".strip())


def block_conditions(word: int) -> list[int]:
    """The conditions that an `it` lays down. Any other instruction has none."""
    return it_conditions(word & 0xFF) if word >> 8 == 0xBF and word & 15 else []


def _with_condition(text: str, word: int, condition: int) -> str:
    if text.startswith(_NO_CONDITION) or condition >= len(CONDITIONS):
        return text
    mnemonic, space, operands = text.partition(" ")
    stem, dot, suffix = mnemonic.partition(".")
    if word in _SETS_FLAGS_OUTSIDE_IT:
        stem = stem.removesuffix("s")
    return f"{stem}{CONDITIONS[condition]}{dot}{suffix}{space}{operands}"


def list_run(code: bytes, address: int, line_for: Callable[[int], Line | None]) -> list[str]:
    """Joins lines that were printed one at a time, and gives each the condition of its IT block."""
    lines, offset = [], 0
    pending: list[int] = []
    while (word := word_of(code[offset : offset + 4])) is not None:
        size = 4 if word >> 16 else 2
        line = line_for(word)
        text = (line or unknown(code[offset : offset + size])).at(address + offset, 32)
        lines.append(_with_condition(text, word, pending[0]) if pending and line else text)
        pending = block_conditions(word) or pending[1:]
        offset += size
    return [*lines, unknown(code[offset:]).text] if offset < len(code) else lines
