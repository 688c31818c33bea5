"""The items that every assembler lays out beside its instructions, and the search for the shortest branches."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

AnyItem = TypeVar("AnyItem")


@dataclass(frozen=True, slots=True)
class Label:
    """Names the place of the item behind it."""

    name: Hashable


@dataclass(frozen=True, slots=True)
class Address:
    """Where a label of this block or a symbol of the image ends up."""

    name: Hashable
    addend: int = 0


@dataclass(frozen=True, slots=True)
class Data:
    """Bytes or an address among the code, aligned to a word."""

    value: bytes | Address


def word(value: int) -> bytes:
    """The four little-endian bytes of a number, which may be negative."""
    return (value & 0xFFFF_FFFF).to_bytes(4, "little")


class RelaxedBlock(ABC, Generic[AnyItem]):
    """Items with their sizes and offsets, after branch relaxation. The blocks of both assemblers build on it."""

    def __init__(self, items: Sequence[AnyItem], smallest_sizes: list[int], flexible: list[int]) -> None:
        """Grows the items at the `flexible` positions, such as branches, until each reaches its target."""
        self._items, self._sizes = items, smallest_sizes
        self.labels: dict[Hashable, int] = {item.name: 0 for item in items if isinstance(item, Label)}
        growing = True
        while growing:
            self._measure()
            growing = False
            for position in flexible:
                if (size := self._needed(position, items[position])) > self._sizes[position]:
                    self._sizes[position], growing = size, True

    @abstractmethod
    def _padding(self, item: AnyItem, offset: int) -> int:
        """The bytes to skip at `offset`, so that the item is aligned."""

    @abstractmethod
    def _needed(self, position: int, item: Any) -> int:
        """The size that a flexible item needs with the offsets as they are now."""

    def _measure(self) -> None:
        """Gives each item its offset. A label lies behind the padding, with the item that it names."""
        offset, waiting = 0, []
        self._offsets: list[int] = []
        for item, size in zip(self._items, self._sizes, strict=True):
            if isinstance(item, Label):
                waiting.append(item.name)
            else:
                offset += self._padding(item, offset)
                while waiting:
                    self.labels[waiting.pop()] = offset
            self._offsets.append(offset)
            offset += size
        self.labels.update(dict.fromkeys(waiting, offset))
        self.size = offset
