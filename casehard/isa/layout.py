"""The items that every assembler lays out beside its instructions."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Label:
    name: Hashable


@dataclass(frozen=True, slots=True)
class Address:
    """Where a label of this block or a symbol of the image ends up."""

    name: Hashable
    addend: int = 0


@dataclass(frozen=True, slots=True)
class Data:
    """Aligned to a word."""

    value: bytes | Address


def word(value: int) -> bytes:
    return (value & 0xFFFF_FFFF).to_bytes(4, "little")
