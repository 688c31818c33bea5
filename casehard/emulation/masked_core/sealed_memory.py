"""RAM in which each block is stored encrypted and authenticated, after section III of the CONFIDAENT paper."""

from __future__ import annotations

from casehard.emulation.masked_core import memory
from casehard.emulation.masked_core.events import ViolationError
from casehard.emulation.masked_core.memory import LINE_BITS, NO_RIGHTS, PAGE, READABLE, Contents, covering, in_ram
from casehard.image.image import Image
from casehard.model.errors import InputError
from casehard.sealing.blocks import ALL_VALID, BLOCK, CELL, Opened, Sealer
from casehard.sealing.images import cells

_BLANK = Opened(bytes(BLOCK), 0, False)


def _validity(offset: int, size: int) -> int:
    return (1 << size) - 1 << offset


class SealedMemory(memory.Memory):
    """The cells are the memory. `data` only remembers what they opened to, for as long as they stay the same.

    No line is ever writable, so each store comes here to be sealed.
    """

    def __init__(self, sealer: Sealer) -> None:
        super().__init__()
        self._sealer = sealer
        self._loaded: Contents = {}
        self._changed: Contents = {}
        self._opened: dict[int, Opened] = {}

    def load(self, image: Image) -> None:
        self._loaded = cells(image)
        for block in self._loaded:
            memory.require_ram(image, block, BLOCK)
            self.image_end = max(self.image_end, block + BLOCK)

    def read(self, address: int, size: int) -> bytes:
        for block in covering(address, size, BLOCK):
            self._open(block)
        return self._get(address, size)

    def write(self, address: int, data: bytes) -> None:
        for block in covering(address, len(data), BLOCK):
            old = self._open(block)
            offset = max(address - block, 0)
            part = data[block + offset - address : block + BLOCK - address]
            merged = old.data[:offset] + part + old.data[offset + len(part) :]
            valid = old.valid | _validity(offset, len(part))
            self._changed[block] = self._sealer.reseal(block, self.read_cell(block), merged, valid)
            self._drop_code(block)
            self._remember(block, Opened(merged, valid, False))

    def fetch(self, address: int, size: int) -> bytes:
        block = address & -BLOCK
        opened = self._open(block)
        if not opened.executable:
            raise ViolationError(f"fetch from the no-execute block at {block:#010x}")
        if _validity(address - block, size) & ~opened.valid:
            raise ViolationError(f"fetch of bytes that are not valid in the block at {block:#010x}")
        self._fetched.add(block)
        return self._get(address, size)

    def read_cell(self, block: int) -> bytes:
        _require_block(block)
        return self._stored(block) or self._sealer.blank(block)

    def write_cell(self, block: int, cell: bytes) -> None:
        _require_block(block)
        if len(cell) != CELL:
            raise InputError(f"a cell has {CELL} bytes, not {len(cell)}")
        self._changed[block] = bytes(cell)
        self._forget(block)

    def save(self) -> Contents:
        return dict(self._changed)

    def restore(self, saved: Contents) -> None:
        for block, _ in self._changed.items() ^ saved.items():
            self._forget(block)
        self._changed = dict(saved)

    def _stored(self, block: int) -> bytes | None:
        """A block's cell. None if the block is still as reset left it, and nobody has needed its cell yet."""
        return self._changed.get(block) or self._loaded.get(block)

    def _open(self, block: int) -> Opened:
        opened = self._opened.get(block)
        if opened is None:
            cell = self._stored(block)
            opened = _BLANK if cell is None else self._sealer.open(block, cell)
            if opened is None:
                raise ViolationError(f"the seal of the block at {block:#010x} is broken")
            self._use(block, BLOCK)
            self._remember(block, opened)
        return opened

    def _remember(self, block: int, opened: Opened) -> None:
        self._opened[block] = opened
        data, valid = opened.data, opened.valid
        self._put(block, data if valid == ALL_VALID else bytes(b if valid >> i & 1 else 0 for i, b in enumerate(data)))
        self.rights[block >> LINE_BITS] = READABLE

    def _forget(self, block: int) -> None:
        self._use(block, BLOCK)
        self._opened.pop(block, None)
        self._drop_code(block)
        self.rights[block >> LINE_BITS] = NO_RIGHTS

    def _first_rights(self, page: int) -> bytes:
        return bytes(NO_RIGHTS if self._stored(block) else READABLE for block in covering(page, PAGE, BLOCK))


def _require_block(address: int) -> None:
    if address % BLOCK or not in_ram(address, BLOCK):
        raise InputError(f"no block of the model's memory starts at {address:#010x}")
