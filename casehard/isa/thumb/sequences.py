"""Short sequences for constants that no single instruction holds. None of them changes the flags."""

from __future__ import annotations

from casehard.isa.thumb.operands import WORD, modified_immediates


def is_immediate(value: int) -> bool:
    """Whether a data-processing instruction can hold this constant."""
    return value in modified_immediates()


def immediate_above(value: int) -> int:
    """The nearest multiple of a power of two, from `value` up, that is a data-processing immediate."""
    step = 1 << max(0, value.bit_length() - 8)
    return value + -value % step


def leading_immediate(value: int) -> int:
    """Returns the largest part of a positive number, from its top bit down, that one `add` or `sub` can take."""
    low_bits = max(0, value.bit_length() - 8)
    return value if value < 4096 else value >> low_bits << low_bits


def add_constant(destination: str, source: str, amount: int) -> list[str]:
    """The lines that set `destination` to `source` plus a constant, with no other register."""
    operation, rest, lines = "sub" if amount < 0 else "add", abs(amount), []
    while rest:
        piece = leading_immediate(rest)
        lines.append(f"{operation} {destination}, {source}, #{piece}")
        source, rest = destination, rest - piece
    return lines or ([] if destination == source else [f"mov {destination}, {source}"])


def load_constant(destination: str, value: int) -> str:
    """The line that loads a constant: a move where one holds it, or else a literal load."""
    value &= WORD
    return f"mov {destination}, #{value}" if value < 0x1_0000 or is_immediate(value) else f"ldr {destination}, ={value}"
