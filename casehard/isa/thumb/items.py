"""What the assembler lays out: instructions, and the things whose bytes depend on addresses."""

from __future__ import annotations

import re
from collections.abc import Hashable
from dataclasses import dataclass

from casehard.isa.instruction import NO_REGISTER, Instruction
from casehard.isa.layout import Address, Data, Label, word
from casehard.isa.thumb.encode import encode
from casehard.isa.thumb.registers import ALWAYS, CONDITIONS, NUMBERS


@dataclass(frozen=True, slots=True)
class Jump:
    """A branch or a call to a label or symbol. The assembler picks the shortest form that reaches."""

    target: Hashable
    condition: int = ALWAYS
    link: bool = False
    tested: int = NO_REGISTER  # `cbz` or `cbnz` on this register, with condition EQ or NE
    spends_link: bool = False  # lr is dead at the target, so ARMv6-M may go there by `bl`


@dataclass(frozen=True, slots=True)
class LoadLiteral:
    """A load of a constant, for which the assembler finds a place in a literal pool."""

    head: str  # the mnemonic and destination, such as "ldrd r0, r1"
    value: bytes | Address


@dataclass(frozen=True, slots=True)
class Switch:
    """A table branch on an index that is known to be in range."""

    index: int
    targets: tuple[Hashable, ...]


Item = Instruction | Label | Jump | LoadLiteral | Switch | Data

_JUMP = re.compile(rf"b(l?)({'|'.join(CONDITIONS[:-1])})? ([a-z_]\w*)")
_ZERO_TEST = re.compile(r"cb(n?)z (\w+), ([a-z_]\w*)")
_LITERAL = re.compile(r"(ldr \w+), =(\S+)")
_WIDE_ACCESSES, _SINGLE_ACCESSES = ".wide_accesses", ("ldr", "ldrh", "ldrb", "str", "strh", "strb")


def parse(listing: str) -> list[Item]:
    """Reads assembly with labels, `ldr rN, =VALUE`, `.word`, `.asciz` and `@` comments.

    Labels are private to this listing; any other name is a symbol. Conditions go on branches alone.
    With `.wide_accesses`, every load and store of one register takes its 32-bit encoding.
    """
    lines = [" ".join(line.partition("@")[0].split()) for line in listing.splitlines()]
    scope, is_wide = object(), _WIDE_ACCESSES in lines
    local = {line[:-1] for line in lines if line.endswith(":")}

    def name(text: str) -> Hashable:
        return (scope, text) if text in local else text

    def value(text: str) -> bytes | Address:
        symbol, _, addend = text.partition("+")
        return word(int(text, 0)) if text[0] in "-0123456789" else Address(name(symbol), int(addend or 0))

    def item(line: str) -> Item:
        if line.endswith(":"):
            return Label(name(line[:-1]))
        if line.startswith(".word "):
            return Data(value(line.removeprefix(".word ")))
        if line.startswith(".asciz "):
            return Data(line.removeprefix(".asciz ").strip('"').encode().decode("unicode_escape").encode() + b"\0")
        if found := _JUMP.fullmatch(line):
            return Jump(name(found[3]), CONDITIONS.index(found[2] or "al"), link=bool(found[1]))
        if found := _ZERO_TEST.fullmatch(line):
            return Jump(name(found[3]), len(found[1]), tested=NUMBERS[found[2]])
        if found := _LITERAL.fullmatch(line):
            return LoadLiteral(found[1], value(found[2]))
        mnemonic, _, operands = line.partition(" ")
        return encode(f"{mnemonic}.w {operands}" if is_wide and mnemonic in _SINGLE_ACCESSES else line)

    return [item(line) for line in lines if line not in ("", _WIDE_ACCESSES)]
