"""What the original did to memory: the flash that it read, copied or wrote, and the RAM that it changed."""

from __future__ import annotations

import re
import struct
from collections import defaultdict, deque
from collections.abc import Iterator
from itertools import groupby

from casehard.emulation.boot_test.cpu import UNWRITTEN
from casehard.emulation.boot_test.machine import Machine
from casehard.emulation.boot_test.trace import Kind
from casehard.isa.thumb import registers as thumb
from casehard.model.evidence import Copy
from casehard.model.memory import BANK
from casehard.model.ranges import Range, align_down, align_up, covered, merged, without

_ACCESS_EFFORT = 2
_WRITTEN = re.compile(b"[^%s]+" % UNWRITTEN)
_UNWRITTEN_PAGE = UNWRITTEN * 4096
_SMALLEST_COPY, _SMALLEST_PAGE = 8, 256
_STORES_WITHOUT_COPY = 20_000  # then start-up is taken to be over


class MemoryUse:
    """Finds copies by matching each store to RAM with a recent load from flash of the same value."""

    def __init__(self, machine: Machine) -> None:
        self._machine, self._cpu, self._trace = machine, machine.cpu, machine.trace
        self.last_copy = 0.0  # the effort at which something was last copied
        self.store_hooks: list[int] = []  # the observer's calls of `on_store`, while it makes any
        self.stores_left = _STORES_WITHOUT_COPY
        self.pointers: dict[int, int] = {}  # by value, where it was first seen
        self._read_by: dict[int, tuple[int, int]] = {}  # by address in flash: the first load, and the size
        self._literal_loads: dict[int, bool] = {}
        self._loaded: deque[tuple[int, int, int]] = deque(maxlen=16)  # the last loads from flash, until stored
        self._origins: dict[int, int] = {}  # for each byte of RAM, where it was first copied from

    def on_load(self, _unicorn: object, _access: int, address: int, size: int, _value: int, _data: object) -> None:
        self._trace.effort += _ACCESS_EFFORT
        if address not in self._read_by and not self._is_literal_load(load := self._machine.pc):
            self._read_by[address] = load, size
            if self.store_hooks:
                self._loaded.append((address, size, self._cpu.number(address, size)))
        self._machine.after_memory_hook()

    def _is_literal_load(self, load: int) -> bool:
        if load not in self._literal_loads:
            instruction = self._machine.decode(load) if self._machine.code_bit else None
            self._literal_loads[load] = bool(instruction and instruction.access and instruction.access.base == thumb.PC)
        return self._literal_loads[load]

    def on_store(self, _unicorn: object, _access: int, address: int, size: int, value: int, _data: object) -> None:
        self._trace.effort += _ACCESS_EFFORT
        self._machine.after_memory_hook()
        for entry in self._loaded:
            if entry[1] == size and entry[2] == value & (1 << 8 * size) - 1:
                self._loaded.remove(entry)
                self.last_copy = self._trace.effort
                for offset in range(size):
                    self._origins.setdefault(address + offset, entry[0] + offset)
                return
        if self._origins:  # before the first copy, start-up may clear any amount of RAM
            self.stores_left -= 1

    def ram_written(self) -> list[Range]:
        """The RAM that no longer holds what it was filled with at reset."""
        runs = list[Range]()
        for span in self._machine.board.ram:
            for offset in range(0, span.size, len(_UNWRITTEN_PAGE)):
                if (page := self._cpu.banks[span][offset : offset + len(_UNWRITTEN_PAGE)]) != _UNWRITTEN_PAGE:
                    runs += (Range(*run.span()).shifted(span.start + offset) for run in _WRITTEN.finditer(page))
        return without(merged(runs, bridge=3), self._machine.image.loaded)

    def note_pointers(self) -> None:
        """Notes the words in RAM that point into the image. Variables change, so do this several times, early on."""
        code = self._machine.image.loaded
        for span in self.ram_written():
            start = align_down(span.start, 4)
            data = self._cpu.read(start, align_up(span.end, 4) - start)
            self._trace.effort += len(data) / 100
            words = struct.unpack_from(f"<{len(data) // 4}I", data)
            places = dict(zip(words, range(start, span.end, 4), strict=False))
            for word in places.keys() - self.pointers.keys():
                if any(word in loaded for loaded in code):
                    self.pointers[word] = places[word]

    def copies(self) -> Iterator[Copy]:
        """The runs of bytes that were copied from the image to RAM."""
        # In one copy, each byte's target and source both lie a fixed distance from its rank in this order.
        ranked = (
            (target - rank, source - rank, rank) for rank, (target, source) in enumerate(sorted(self._origins.items()))
        )
        for (target, source), run in groupby(ranked, key=lambda entry: entry[:2]):
            ranks = [rank for _, _, rank in run]
            copy = Copy(Range(ranks[0], ranks[-1] + 1).shifted(source), target + ranks[0])
            if copy.source.size >= _SMALLEST_COPY and covered(copy.source, self._machine.image.loaded):
                yield copy

    def flash_written(self) -> Iterator[Range]:
        """The flash that was stored to, or named to a device as a page to erase.

        In flash at address zero, a value with a single bit set is rather a flag than a page.
        """
        spare = without(self._machine.board.flash, self._machine.image.loaded)
        for kind, address, value, size in set(self._trace.events):
            if kind is not Kind.WRITE or isinstance(value, bytes):
                continue
            if any(address in span for span in self._machine.board.flash):
                yield Range(address, address + size)
            elif value % 1024 == 0 and (value >= BANK or value.bit_count() > 1) and any(value in s for s in spare):
                yield Range(value, value + _SMALLEST_PAGE)

    def reads(self) -> dict[int, tuple[Range, ...]]:
        """By the address of a load, the flash that it was the first to read."""
        reads = defaultdict[int, list[Range]](list)
        for address, (load, size) in self._read_by.items():
            reads[load].append(Range(address, address + size))
        return {load: tuple(merged(spans)) for load, spans in reads.items()}
