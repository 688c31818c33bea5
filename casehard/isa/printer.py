"""The text of an instruction, in a form that can be cached by encoding and placed at any address."""

from __future__ import annotations

import struct
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

CACHED_ENCODINGS = 1 << 16  # bounds each cache that is keyed by an encoding


class Line(NamedTuple):
    """One instruction's text. With a `distance`, the text stops short of its last operand, which is an address."""

    text: str
    distance: int | None = None
    granule: int = 1  # the distance counts from the instruction's address, rounded down to this

    def at(self, address: int, address_bits: int) -> str:
        """The whole text, for an instruction that lies at `address`."""
        if self.distance is None:
            return self.text
        return f"{self.text} {((address & -self.granule) + self.distance) % (1 << address_bits):#x}"


def unknown(code: bytes) -> Line:
    """The line for bytes that are no known instruction."""
    return Line(f".byte {code.hex(' ')}")


def word_lister(address_bits: int, line_for: Callable[[int], Line | None]) -> Callable[[bytes, int], list[str]]:
    """Makes the `listing` of an instruction set whose instructions all take four bytes."""

    @lru_cache(maxsize=CACHED_ENCODINGS)
    def text_or_line(word: int) -> str | Line:
        line = line_for(word) or unknown(word.to_bytes(4, "little"))
        return line.text if line.distance is None else line

    def listing(code: bytes, address: int) -> list[str]:
        count, spare = divmod(len(code), 4)
        lines = []
        for word in _words(count).unpack_from(code):
            line = text_or_line(word)
            lines.append(line if isinstance(line, str) else line.at(address, address_bits))
            address += 4
        return [*lines, unknown(code[-spare:]).text] if spare else lines

    return listing


@lru_cache(maxsize=64)
def _words(count: int) -> struct.Struct:
    return struct.Struct(f"<{count}I")


def without_target(mnemonic: str, operands: str, address_bits: int, granule: int = 1) -> Line:
    """The line for an instruction that Capstone printed at address zero, and whose last operand is an address."""
    others, _, target = operands.rpartition("#")
    half = 1 << (address_bits - 1)
    return Line(f"{mnemonic} {others}".rstrip(), (int(target, 0) + half) % (2 * half) - half, granule)


class Capstone:
    """Prints one instruction at a time. The library is loaded at first use."""

    def __init__(self, architecture: str, *modes: tuple[str, ...]) -> None:
        """Each mode is a set of Capstone's flags, and the first mode that knows an encoding prints it."""
        self._architecture, self._modes = architecture, modes

    @cached_property
    def _engines(self) -> list[Any]:
        import capstone

        architecture = getattr(capstone, f"CS_ARCH_{self._architecture}")
        modes = (sum(getattr(capstone, f"CS_MODE_{flag}") for flag in mode) for mode in self._modes)
        return [capstone.Cs(architecture, mode) for mode in modes]

    def text(self, code: bytes) -> tuple[str, str] | None:
        """The mnemonic and operands at address zero, if `code` is exactly one instruction."""
        for engine in self._engines:
            # Running the generator out is quicker than leaving it to be closed.
            for _, size, mnemonic, operands in list(engine.disasm_lite(code, 0, 1)):
                if size == len(code):
                    return mnemonic, operands
        return None

    def all_operands(self, code: bytes) -> list[str]:
        """The operands of each instruction in `code`, up to the first that is unknown."""
        return [operands for *_, operands in self._engines[0].disasm_lite(code, 0)]

    def names(self) -> tuple[set[str], set[str]]:
        """The mnemonics and registers that Capstone has numbers for."""
        from capstone import arm64_const, arm_const

        constants = vars(arm_const if self._architecture == "ARM" else arm64_const)
        engine = self._engines[0]
        mnemonics = map(engine.insn_name, range(1, constants[f"{self._architecture}_INS_ENDING"]))
        registers = map(engine.reg_name, range(1, constants[f"{self._architecture}_REG_ENDING"]))
        return {name.lower() for name in mnemonics if name}, {name.lower() for name in registers if name}
