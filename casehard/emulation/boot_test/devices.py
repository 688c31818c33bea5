"""Made-up devices. An answer depends only on the accesses to its own address, so both images get the same."""

from __future__ import annotations

import random

_ONES = 0xFFFF_FFFF


class Devices:
    """Answers reads of devices that nothing is known about.

    A register keeps its value, until it is read twice with no write in between.

    That is taken for polling. Its bits then change with each read, until the ones come by that end the loop.
    """

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._values: dict[int, int] = {}
        self._reads: dict[int, int] = {}
        self._polled: set[int] = set()
        noise = random.Random(seed)
        self._noise = [noise.getrandbits(32) for _ in range(1021)]  # a prime, so that addresses do not fall in step

    def read(self, address: int, size: int) -> int:
        count = self._reads[address] = self._reads.get(address, 0) + 1
        noise = self._noise[(address + count * (1 + address % 1019)) % 1021]
        value = self._values.get(address)
        if value is None:
            value = (0, _ONES, noise)[self._seed % 3]
        elif address in self._polled:
            value = (noise, _ONES, noise, 0, noise & 0xF, noise, 1 << noise % 32, value)[(count + self._seed) % 8]
        self._values[address] = value
        self._polled.add(address)
        return value & (1 << 8 * size) - 1

    def write(self, address: int, value: int) -> None:
        self._values[address] = value
        self._polled.discard(address)
