"""Seals 16 bytes of memory into a cell of 32: ciphertext, metadata and tag. docs/sealing.md has the layout."""

from __future__ import annotations

from collections.abc import Callable
from struct import Struct
from typing import NamedTuple

from casehard.model.ranges import ADDRESS_SPACE
from casehard.sealing.ascon import KEY_SIZE, TAG_SIZE, Ascon
from casehard.sealing.keys import Key

BLOCK = 16
CELL = 32
ALL_VALID = (1 << BLOCK) - 1

_NO_EXECUTE = 1 << 31
_TAG = CELL - TAG_SIZE
_METADATA = Struct("<IHH")  # the stored nonce, the validity bits, zero
_NONCE = Struct("<II8s")  # the stored nonce, the address, the secret part
_HASHED = Struct("<IH?16s")  # the address, the validity bits, whether it is executable, the data


class Opened(NamedTuple):
    data: bytes
    valid: int  # bit i stands for byte i
    executable: bool


def _check(address: int, what: str, content: bytes, size: int, valid: int = 0) -> None:
    if address % BLOCK or not 0 <= address < ADDRESS_SPACE:
        raise ValueError(f"no block starts at {address:#x}")
    if len(content) != size:
        raise ValueError(f"a {what} has {size} bytes, not {len(content)}")
    if not 0 <= valid <= ALL_VALID:
        raise ValueError(f"a block has {BLOCK} validity bits, and {valid:#x} does not fit")


class Sealer:
    """Seals and opens the blocks of one device. Every address is the logical one of a block's first byte."""

    def __init__(self, key: Key) -> None:
        self._key = key
        self._cipher = Ascon(key.derive("seal key", size=KEY_SIZE))
        secret = key.derive("seal nonce", size=8)
        self._nonce: Callable[[int, int], bytes] = lambda stored, address: _NONCE.pack(stored, address, secret)

    def _cell(self, address: int, fresh: bytes, data: bytes, valid: int, executable: bool) -> bytes:
        stored = int.from_bytes(fresh, "little") & ~_NO_EXECUTE | (0 if executable else _NO_EXECUTE)
        metadata = _METADATA.pack(stored, valid, 0)
        ciphertext, tag = self._cipher.encrypt(self._nonce(stored, address), metadata, data)
        return ciphertext + metadata + tag

    def seal(self, address: int, data: bytes, valid: int, executable: bool) -> bytes:
        """Seals a block of an image.

        The nonce hashes the content: builds repeat, yet other data gets another nonce.
        """
        _check(address, "block", data, BLOCK, valid)
        fresh = self._key.derive("stored nonce", _HASHED.pack(address, valid, executable, bytes(data)), 4)
        return self._cell(address, fresh, data, valid, executable)

    def reseal(self, address: int, old_cell: bytes, data: bytes, valid: int) -> bytes:
        """Seals a block again after a store. The old tag gives the nonce, so the core needs no random numbers."""
        _check(address, "cell", old_cell, CELL)
        _check(address, "block", data, BLOCK, valid)
        return self._cell(address, old_cell[_TAG : _TAG + 4], data, valid, executable=False)

    def blank(self, address: int) -> bytes:
        """What reset leaves in memory that the image does not load."""
        return self.seal(address, bytes(BLOCK), 0, executable=False)

    def open(self, address: int, cell: bytes) -> Opened | None:
        """The block in a cell, or None unless this key sealed this cell for this address."""
        _check(address, "cell", cell, CELL)
        metadata = cell[BLOCK:_TAG]
        stored, valid, zero = _METADATA.unpack(metadata)
        data = self._cipher.decrypt(self._nonce(stored, address), metadata, cell[:BLOCK], cell[_TAG:])
        return None if data is None or zero else Opened(data, valid, not stored & _NO_EXECUTE)
