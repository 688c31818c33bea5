"""Sets of evenly spaced numbers, such as the addresses of one field in each row of a table."""

from __future__ import annotations

from enum import IntEnum
from math import gcd
from typing import NamedTuple


class Extent(IntEnum):
    """How much is known of where a set ends."""

    EXACT = 0
    ONWARD = 1  # a loop steps on past `high`
    INDEXED = 2  # an unknown index is added, so even `low` may lie outside the table, as in `table[key - '0']`


class Numbers(NamedTuple):
    """The numbers from `low` to `high`, `step` apart. With `is_loaded`, the words that lie at those addresses."""

    low: int
    high: int
    step: int = 0
    extent: Extent = Extent.EXACT
    is_address: bool = False  # it comes from the address of constant data
    is_loaded: bool = False

    def plus(self, other: Numbers) -> Numbers:
        step, extent = gcd(self.step, other.step), max(self.extent, other.extent)
        return Numbers(self.low + other.low, self.high + other.high, step, extent, self.is_address or other.is_address)

    def times(self, factor: int) -> Numbers:
        return Numbers(self.low * factor, self.high * factor, self.step * factor, self.extent)

    def joined(self, other: Numbers) -> Numbers:
        """Returns a set that holds both."""
        step, extent = gcd(self.step, other.step, self.low - other.low), max(self.extent, other.extent)
        return self._replace(low=min(self.low, other.low), high=max(self.high, other.high), step=step, extent=extent)

    def is_on_grid(self, number: int) -> bool:
        return (number - self.low) % self.step == 0 if self.step else number == self.low


ANY = Numbers(0, 0, 1, Extent.INDEXED)


def just(number: int) -> Numbers:
    return Numbers(number, number)
