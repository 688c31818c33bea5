"""What the assembler lays out, and the assembly language that passes and routines are written in."""

from __future__ import annotations

import re
from collections.abc import Hashable
from dataclasses import dataclass, replace

from casehard.isa.instruction import Instruction
from casehard.isa.layout import Address, Data, Label, word
from casehard.isa.riscv.arithmetic import signed, split
from casehard.isa.riscv.core import Core
from casehard.isa.riscv.encode import encode
from casehard.isa.riscv.machine import TRAP
from casehard.isa.riscv.registers import NUMBERS, RA, T2, ZERO


@dataclass(frozen=True, slots=True)
class Jump:
    """A jump or, with a `link`, a call. The assembler picks the shortest form that reaches."""

    target: Hashable
    link: int = ZERO
    via: int = T2  # free for a jump beyond 1 MB that has no link
    always_far: bool = False


@dataclass(frozen=True, slots=True)
class Branch:
    """A conditional branch on two registers, to any distance."""

    name: str
    first: int
    second: int
    target: Hashable
    via: int = T2


@dataclass(frozen=True, slots=True)
class Relative:
    """An `auipc` into `register`, and a line that adds the rest of the way to the target as its `{}`."""

    register: int
    line: str
    target: int | Address


@dataclass(frozen=True, slots=True)
class Slots:
    """One jump of four bytes for each target."""

    targets: tuple[Hashable, ...]


@dataclass(frozen=True, slots=True)
class Align:
    """Pads with nops."""

    boundary: int


Item = Instruction | Label | Jump | Branch | Relative | Slots | Align | Data

_BRANCH = re.compile(r"(b(?:eq|ne|lt|ge|ltu|geu)) (\w+), (\w+), ([a-z_]\w*)")
_ALIASES = {
    "mv": "add {0}, zero, {1}", "jr": "jalr zero, 0({0})", "beqz": "beq {0}, zero, {1}", "bnez": "bne {0}, zero, {1}",
    "csrr": "csrrs {0}, {1}, zero", "csrw": "csrrw zero, {0}, {1}", "csrs": "csrrs zero, {0}, {1}",
    "csrc": "csrrc zero, {0}, {1}", "csrci": "csrrci zero, {0}, {1}", "j": "jal zero, {0}",
}  # fmt: skip
_BY_WIDTH = {32: {"lx": "lw", "sx": "sw", "lwu": "lw"}, 64: {"lx": "ld", "sx": "sd"}}


def load_constant(register: str, value: int, xlen: int) -> list[str]:
    """The lines that `li` stands for."""
    value = signed(value, xlen)
    high, low = split(value)
    if not high:
        return [f"addi {register}, zero, {low}"]
    if xlen == 32 or high == signed(high, 32):
        lines = [f"lui {register}, {high >> 12 & 0xFFFFF}"]
    else:
        zeros = (high & -high).bit_length() - 1
        shift = zeros - 12 if zeros > 12 and high >> zeros - 12 == signed(high >> zeros - 12, 32) else zeros
        lines = [*load_constant(register, high >> shift, xlen), f"slli {register}, {register}, {shift}"]
    return [*lines, f"addi {register}, {register}, {low}"] if low else lines


def add_constant(destination: str, source: str, amount: int, spare: str = "") -> list[str]:
    """The lines that set `destination` to `source` plus a constant.

    `spare` is needed where the two are one register, and the amount takes more than twelve bits.
    """
    if amount == signed(amount, 12):
        if amount:
            return [f"addi {destination}, {source}, {amount}"]
        return [] if destination == source else [f"mv {destination}, {source}"]
    if destination == source:
        return [f"li {spare}, {amount}", f"add {destination}, {source}, {spare}"]
    return [f"li {destination}, {amount}", f"add {destination}, {destination}, {source}"]


def _expanded(line: str, xlen: int) -> list[str]:
    """The real instructions for a line that may use an alias."""
    mnemonic, _, rest = line.partition(" ")
    if mnemonic == "li":
        register, value = rest.split(", ")
        return load_constant(register, int(value, 0), xlen)
    if mnemonic in _ALIASES:
        return [_ALIASES[mnemonic].format(*rest.split(", "))]
    return [f"{_BY_WIDTH[xlen].get(mnemonic, mnemonic)} {rest}".rstrip()]


def parse(listing: str, core: Core) -> list[Item]:
    """Reads assembly with labels, `#` comments and the usual aliases. `lx` and `sx` move a whole register.

    Labels are private to this listing; any other name is a symbol. `call` and `tail` reach any distance.
    `.slots TARGET, COUNT` is that many jumps of four bytes.
    """
    written = (" ".join(line.partition("#")[0].split()) for line in listing.splitlines())
    lines = [part for line in written if line for part in _expanded(line, core.xlen)]
    scope, local = object(), {line[:-1] for line in lines if line.endswith(":")}

    def name(text: str) -> Hashable:
        return (scope, text) if text in local else text

    def item(line: str) -> Item:
        mnemonic, _, rest = line.partition(" ")
        first, _, last = rest.partition(", ")
        if line.endswith(":"):
            return Label(name(line[:-1]))
        if mnemonic == ".word":
            return Data(word(int(rest, 0)))
        if mnemonic == ".asciz":
            return Data(rest.strip('"').encode().decode("unicode_escape").encode() + b"\0")
        if mnemonic == ".trap":
            return replace(encode("unimp", core), code=TRAP * (core.alignment // 2))
        if mnemonic == ".balign":
            return Align(int(rest))
        if mnemonic == ".slots":
            return Slots((name(first),) * int(last))
        if mnemonic == "jal":
            return Jump(name(last), NUMBERS[first])
        if mnemonic in ("call", "tail"):
            return Jump(name(rest), RA if mnemonic == "call" else ZERO, always_far=True)
        if mnemonic == "la":
            return Relative(NUMBERS[first], f"addi.wide {first}, {first}, {{}}", Address(name(last)))
        if found := _BRANCH.fullmatch(line):
            return Branch(found[1], NUMBERS[found[2]], NUMBERS[found[3]], name(found[4]))
        return encode(line, core)

    return [item(line) for line in lines]
