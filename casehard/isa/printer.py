"""The text of an instruction, in a form that can be cached by encoding and placed at any address."""

from __future__ import annotations

from typing import NamedTuple

CACHED_ENCODINGS = 1 << 16  # bounds each cache that is keyed by an encoding


class Line(NamedTuple):
    """With a `distance`, the text stops short of its last operand, which is an address."""

    text: str
    distance: int | None = None
    granule: int = 1  # the distance counts from the instruction's address, rounded down to this

    def at(self, address: int, address_bits: int) -> str:
        if self.distance is None:
            return self.text
        return f"{self.text} {((address & -self.granule) + self.distance) % (1 << address_bits):#x}"


def unknown(code: bytes) -> Line:
    return Line(f".byte {code.hex(' ')}")
