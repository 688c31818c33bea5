"""Assembles one line of a plug-in's text. Only what our decoder reads in the bytes goes on to the rewriter."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Container, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any

from casehard.isa.instruction import EncodingError, Flow, Instruction
from casehard.isa.riscv import items as riscv_items
from casehard.isa.riscv import registers as riscv
from casehard.isa.riscv.core import Core
from casehard.isa.riscv.decode import decode as decode_riscv
from casehard.isa.thumb import registers as thumb
from casehard.isa.thumb.core import exists_in_armv6m
from casehard.isa.thumb.decode import decode
from casehard.isa.thumb.encode import encode, render, try_encode
from casehard.model.errors import InputError

_LEAVES = "added code may only branch to its own labels"
_FLOATING = "added code cannot use floating-point registers"
_CONDITIONS = {name: name for name in thumb.CONDITIONS[:-1]} | {"cs": "hs", "cc": "lo", "al": "", "": ""}
_BRANCH = re.compile(rf"b({'|'.join(_CONDITIONS)})(?:\.[nw])? (\S+)")
_ZERO_TEST = re.compile(r"(cbn?z) (\w+), (\S+)")
_LITERAL = re.compile(r"ldr (\w+), = ?(.*)")
_INSTRUCTION = re.compile(r"[a-z][a-z0-9.]*(?: [\w #,!{}\[\]()<>|&~*+-]*)?", re.ASCII)
_OPERAND_WORDS = re.compile(r"\b[a-z_]\w*")
_NEGATIVE_OFFSET = re.compile(r"\[\w+, #? ?-")


class Assembler(ABC):
    """What a plug-in's text is read with, for one instruction set."""

    comment: str
    names: Sequence[str]
    numbers: Mapping[str, int]
    lendable: Sequence[int]
    flags = 0

    def registers_in(self, text: str) -> int:
        """The mask of the registers that the text names."""
        return sum({1 << self.numbers[word] for word in _OPERAND_WORDS.findall(text) if word in self.numbers})

    @abstractmethod
    def assemble(self, line: str, labels: Container[str]) -> tuple[str, int]:
        """The line for a patch's listing, and a mask of what it writes. Raises EncodingError."""


@cache
def _keystone() -> Any:
    try:
        import keystone
    except ImportError as error:
        raise InputError(
            f"plug-ins for a Cortex-M need Keystone ({error}); in casehard's checkout, run: pip install '.[plugins]'"
        ) from error
    return keystone


@lru_cache(maxsize=1 << 12)
def _thumb_instruction(line: str) -> Instruction:
    keystone = _keystone()
    if line.startswith(("mrs ", "msr ")):  # Keystone knows only the system registers of the A profile
        return encode(line)
    try:
        code = keystone.Ks(keystone.KS_ARCH_ARM, keystone.KS_MODE_THUMB).asm(line, as_bytes=True)[0] or b""
    except keystone.KsError as error:
        if instruction := try_encode(line):
            return instruction
        raise EncodingError(f"Keystone says: {error}") from error
    instruction = decode(code)
    if instruction is None or instruction.size != len(code):
        raise EncodingError(f"Keystone makes {code.hex(' ') or 'nothing'} of it, which is not one Cortex-M instruction")
    if _NEGATIVE_OFFSET.search(line) and instruction.access and instruction.access.offset >= 0:
        raise EncodingError(f"Keystone makes `{render(instruction)}` of it, as it has no negative offset")
    return instruction


class ThumbAssembler(Assembler):
    """Assembles with Keystone.

    Keystone gets branches wrong, and would put literals in the code's way. The rewriter lays out both.
    """

    comment, names, lendable, flags = "@", thumb.NAMES, thumb.LOW, thumb.FLAGS
    numbers = thumb.NUMBERS | {"sb": 9, "sl": 10, "fp": 11, "r12": 12, "r13": 13, "r14": 14, "r15": 15}

    def __init__(self, is_armv6m: bool) -> None:
        self._is_armv6m = is_armv6m

    def assemble(self, line: str, labels: Container[str]) -> tuple[str, int]:
        if (found := _BRANCH.fullmatch(line)) and found[2] in labels:
            return f"b{_CONDITIONS[found[1]]} {found[2]}", 0
        if found or _ZERO_TEST.fullmatch(line):
            raise EncodingError(_LEAVES if found else "it takes only low registers; use cmp and a branch")
        if found := _LITERAL.fullmatch(line):
            return self._literal(*found.groups())
        if not _INSTRUCTION.fullmatch(line):
            raise EncodingError("it is no instruction; directives are not taken")
        instruction = _thumb_instruction(line)
        if instruction.name.startswith("it"):
            raise EncodingError("use a branch in place of an IT block")
        if instruction.flow not in (Flow.NEXT, Flow.TRAP) or instruction.reads >> thumb.PC & 1:
            raise EncodingError(f"{_LEAVES}, and cannot read pc")
        if instruction.name.startswith("v"):
            raise EncodingError(_FLOATING)
        text = render(instruction)
        emitted = encode(text)
        if any(getattr(emitted, effect) != getattr(instruction, effect) for effect in ("reads", "writes", "access")):
            raise EncodingError(f"`{text}` has no encoding that does the same")
        if self._is_armv6m and not exists_in_armv6m(emitted):
            raise EncodingError("ARMv6-M has no such instruction")
        return text, instruction.writes

    def _literal(self, register: str, value: str) -> tuple[str, int]:
        if register not in self.numbers or not re.fullmatch(r"-?(?:0x[0-9a-f]{1,8}|0|[1-9][0-9]{0,9})", value):
            raise EncodingError("expected a register and a number of 32 bits")
        if not -(1 << 31) <= (number := int(value, 0)) < 1 << 32:
            raise EncodingError("the number has more than 32 bits")
        return f"ldr {self.names[self.numbers[register]]}, ={number & 0xFFFFFFFF}", 1 << self.numbers[register]


class RiscVAssembler(Assembler):
    """Assembles with casehard's own tables, as Keystone has no RISC-V."""

    comment, names, numbers, lendable = "#", riscv.NAMES, riscv.NUMBERS, (*range(10, 18), *range(28, 32))

    def __init__(self, core: Core) -> None:
        self._core = core

    def assemble(self, line: str, labels: Container[str]) -> tuple[str, int]:
        if not _INSTRUCTION.fullmatch(line):
            raise EncodingError("it is no instruction; directives are not taken")
        try:
            items = riscv_items.parse(line, self._core)
        except (ValueError, LookupError) as error:
            raise EncodingError("this core has no such instruction, or an operand does not fit") from error
        writes = 0
        for item in items:
            if isinstance(item, riscv_items.Branch | riscv_items.Jump):
                if item.target not in labels or (isinstance(item, riscv_items.Jump) and (item.link or item.always_far)):
                    raise EncodingError(_LEAVES)
                continue
            decoded = decode_riscv(item.code, self._core) if isinstance(item, Instruction) else None
            if decoded is None or decoded.flow not in (Flow.NEXT, Flow.TRAP) or decoded.name == "auipc":
                raise EncodingError(f"{_LEAVES}, and cannot read pc")
            if decoded.name.startswith("f") and not decoded.name.startswith("fence"):
                raise EncodingError(_FLOATING)
            writes |= decoded.writes & ~(1 << riscv.ZERO)
        return line, writes
