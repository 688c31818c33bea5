"""RAM, and the table that says which parts of it translated code may use without coming back to Python."""

from __future__ import annotations

import mmap
from collections.abc import Callable

from casehard.image.image import Image
from casehard.model.errors import InputError

RAM_START, RAM_SIZE = 0x8000_0000, 128 << 20
RAM_END = RAM_START + RAM_SIZE
LINE_BITS = 4
LINE = 1 << LINE_BITS  # the bytes that share their rights; also the size of a sealed block
PAGE = 4096
NO_RIGHTS, READABLE, WRITABLE = 0, 1, 3

Contents = dict[int, bytes]


def in_ram(address: int, size: int) -> bool:
    return RAM_START <= address <= RAM_END - size


def require_ram(image: Image, address: int, size: int) -> None:
    if not in_ram(address, size):
        raise InputError(
            f"{image.name} loads {size} bytes at {address:#010x}, "
            f"but the model has memory only from {RAM_START:#x} to {RAM_END:#x}, like QEMU's virt board"
        )


def covering(address: int, size: int, unit: int) -> range:
    """The starts of the lines or pages that these bytes touch."""
    return range(address - address % unit, address + size, unit)


def zeroed(size: int) -> mmap.mmap:
    """A buffer of zeros, which takes room only where it is written."""
    return mmap.mmap(-1, size, access=mmap.ACCESS_COPY)


class Memory:
    """Plain RAM. Callers check `in_ram` first.

    Rights are given as pages are first used. A line that was fetched from is never writable, so
    a store to it comes here, and `on_code_change` hears of it.
    """

    def __init__(self) -> None:
        self.data = zeroed(RAM_SIZE)
        self.rights = zeroed(1 << 32 - LINE_BITS)  # a byte for each line of the whole address space
        self.on_code_change: Callable[[int], None] = lambda line: None
        self.image_end = RAM_START
        self._fetched: set[int] = set()
        self._used_pages: set[int] = set()

    def load(self, image: Image) -> None:
        for span in image.loaded:
            require_ram(image, span.start, span.size)
            self.write(span.start, image.read(span.start, span.size))
            self.image_end = max(self.image_end, span.end)

    def read(self, address: int, size: int) -> bytes:
        self._use(address, size)
        return self._get(address, size)

    def write(self, address: int, data: bytes) -> None:
        self._use(address, len(data))
        for line in covering(address, len(data), LINE):
            if self._drop_code(line):
                self.rights[line >> LINE_BITS] = WRITABLE
        self._put(address, data)

    def fetch(self, address: int, size: int) -> bytes:
        """Reads code, and makes its line read-only. The bytes are aligned, and so lie in one line."""
        line = address & -LINE
        if line not in self._fetched:
            self._use(address, size)
            self._fetched.add(line)
            self.rights[line >> LINE_BITS] = READABLE
        return self._get(address, size)

    def save(self) -> Contents:
        return {page: self._get(page, PAGE) for page in self._used_pages}

    def restore(self, saved: Contents) -> None:
        blank = bytes(PAGE)
        for page in self._used_pages:
            if (wanted := saved.get(page, blank)) != self._get(page, PAGE):
                self.write(page, wanted)

    def _get(self, address: int, size: int) -> bytes:
        return self.data[address - RAM_START : address - RAM_START + size]

    def _put(self, address: int, data: bytes) -> None:
        self.data[address - RAM_START : address - RAM_START + len(data)] = data

    def _drop_code(self, line: int) -> bool:
        if line not in self._fetched:
            return False
        self._fetched.remove(line)
        self.on_code_change(line)
        return True

    def _use(self, address: int, size: int) -> None:
        """Gives the pages that these bytes touch their rights, if this is their first use."""
        for page in covering(address, size, PAGE):
            if page not in self._used_pages:
                self._used_pages.add(page)
                self.rights[page >> LINE_BITS : page + PAGE >> LINE_BITS] = self._first_rights(page)

    def _first_rights(self, page: int) -> bytes:
        return bytes([WRITABLE]) * (PAGE // LINE)
