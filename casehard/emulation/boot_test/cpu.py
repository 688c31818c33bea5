"""Unicorn, with a board's memories and quick access to the registers."""

from __future__ import annotations

import ctypes
import mmap
from collections.abc import Callable
from typing import Any

import unicorn
from unicorn.unicorn_py3.unicorn import Uc, uclib

from casehard.emulation.boot_test.board import Board
from casehard.image.image import Image
from casehard.model.ranges import ADDRESS_SPACE, Range, common, without

UNWRITTEN = b"\xc5"  # RAM is not zero after a reset. What still holds this was not written.
_ERASED = b"\xff"
_TRANSLATION_BUFFER = 64 << 20  # Unicorn would take 1 GB


class Cpu:
    def __init__(self, arch: int, mode: int, model: int | None, register_bytes: int) -> None:
        self.unicorn = Uc(arch, mode)
        if model is not None:
            self.unicorn.ctl_set_cpu_model(model)
        self.unicorn.ctl_set_tcg_buffer_size(_TRANSLATION_BUFFER)
        self.banks: dict[Range, mmap.mmap] = {}
        self.mapped: list[Range] = []  # the banks and their mirrors
        self.mask = (1 << 8 * register_bytes) - 1
        self._value = ctypes.c_uint64()
        self._pointer, self._handle = ctypes.byref(self._value), self.unicorn._uch

    # The binding's own reg_read and reg_write take ten times as long, and hooks call these all the time.
    def get(self, register: int) -> int:
        uclib.uc_reg_read(self._handle, register, self._pointer)
        return self._value.value & self.mask

    def set(self, register: int, value: int) -> None:
        self._value.value = value & self.mask
        uclib.uc_reg_write(self._handle, register, self._pointer)

    def load(self, board: Board, image: Image) -> None:
        """Maps the board's memories, and programs the image into them."""
        for span in board.flash:
            self._add_bank(span, _ERASED, unicorn.UC_PROT_READ | unicorn.UC_PROT_EXEC, board)
        for span in board.ram:
            self._add_bank(span, UNWRITTEN, unicorn.UC_PROT_ALL, board)
        for segment in image.segments:
            data = segment.data
            runs_in_place = segment.load_address == segment.run_address
            if data and runs_in_place and any(segment.load_address in span for span in board.ram):
                data = data.ljust(min(segment.memory_size, self._room(segment.load_address)), b"\0")  # as a loader does
            self.write(segment.load_address, data)

    def _add_bank(self, span: Range, filler: bytes, rights: int, board: Board) -> None:
        bank = self.banks[span] = mmap.mmap(-1, span.size)
        bank.write(filler * span.size)
        host = ctypes.addressof(ctypes.c_char.from_buffer(bank))
        views = [(span, 0)]
        for mirror in board.mirrors:
            distance = mirror.span.start - mirror.of
            shown = without(common([span.shifted(distance)], [mirror.span]), [*board.flash, *board.ram, *self.mapped])
            views += [(view, distance) for view in shown if view.start % board.page == view.end % board.page == 0]
        for view, distance in views:
            self.unicorn.mem_map_ptr(view.start, view.size, rights, host + view.start - distance - span.start)
            self.mapped.append(view)

    def map_devices(self, read: Callable[..., int], write: Callable[..., None]) -> None:
        """Sends every address that is no memory to these hooks.

        They get an offset and, last, the address of its base.
        """
        for gap in without([Range(0, ADDRESS_SPACE)], self.mapped):
            self.unicorn.mmio_map(gap.start, gap.size, read, gap.start, write, gap.start)

    def hook(self, kind: int, callback: Callable[..., Any], span: Range | None = None) -> int:
        """Adds one of Unicorn's hooks, on a range or everywhere. Returns its handle."""
        first, last = (span.start, span.end - 1) if span else (1, 0)
        return self.unicorn.hook_add(kind, callback, begin=first, end=last)

    def __contains__(self, address: int) -> bool:
        return any(span.start <= address < span.end for span in self.mapped)

    def _room(self, address: int) -> int:
        """The bytes from `address` to the end of its memory."""
        return next((span.end - address for span in self.mapped if span.start <= address < span.end), 0)

    def read(self, address: int, size: int) -> bytes:
        """Reads memory. It gives fewer bytes where the memory ends. No device is touched."""
        for span, bank in self.banks.items():
            if span.start <= address <= span.end - size:
                return bank[address - span.start : address - span.start + size]
        size = min(size, self._room(address))
        return bytes(self.unicorn.mem_read(address, size)) if size else b""

    def number(self, address: int, size: int = 4) -> int:
        return int.from_bytes(self.read(address, size), "little")

    def write(self, address: int, data: bytes) -> None:
        while data and (room := self._room(address)):
            self.unicorn.mem_write(address, data[:room])
            address, data = address + room, data[room:]
