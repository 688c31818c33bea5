"""A firmware image in memory: the bytes that a programmer would write, and what the file says of them."""

from __future__ import annotations

import hashlib
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from casehard.image import elf
from casehard.image.containers import Container
from casehard.image.objects import ObjectFile
from casehard.model.ranges import Range, merged

MOST_LOADED = 32 << 20


@dataclass(frozen=True)
class Segment:
    """Bytes that are programmed at `load_address`, and used at `run_address`.

    Start-up code copies them if those differ.
    """

    load_address: int
    run_address: int
    data: bytes
    memory_size: int
    flags: int

    @property
    def loaded(self) -> Range:
        """Where its bytes are programmed."""
        return Range(self.load_address, self.load_address + len(self.data))

    @property
    def running(self) -> Range:
        """The memory that it takes when the firmware runs, with any that is only cleared."""
        return Range(self.run_address, self.run_address + self.memory_size)


@dataclass(frozen=True)
class Section:
    name: str
    type: int
    flags: int
    address: int = 0
    size: int = 0
    load_address: int | None = None  # set where a segment holds its bytes
    data: bytes = b""  # for a section that is not loaded
    alignment: int = 1
    entry_size: int = 0
    link: str = ""

    @property
    def span(self) -> Range:
        return Range(self.address, self.address + self.size)


@dataclass(frozen=True)
class Symbol:
    name: str
    value: int
    size: int = 0
    type: int = elf.STT_NOTYPE
    binding: int = 0
    other: int = 0
    section: str | None = None  # None for an absolute symbol


@dataclass(frozen=True)
class Disagreement:
    """A range that would be programmed in one way from an ELF file's segments, and in another from its sections."""

    span: Range
    cause: str
    is_gap: bool = False  # a segment loads it, and no section does


@dataclass(frozen=True)
class Image:
    name: str
    arch: str | None  # None where the file does not say
    entry: int
    flags: int
    segments: tuple[Segment, ...]
    sections: tuple[Section, ...]
    symbols: tuple[Symbol, ...]
    format: str = "elf"  # or "hex", "srec", "raw", "uf2", "dfu"
    position_independent: bool = False
    isa: str | None = None  # RISC-V's ISA string, with or without versions: "rv32imac", "rv64i2p1_m2p0_c2p0"
    branch_protection: frozenset[str] = frozenset()  # "bti" and "pac", where the file declares them
    container: Container | None = None
    assumptions: tuple[str, ...] = ()  # what the reader took for granted, such as the base of a raw image
    object_file: ObjectFile | None = None  # where the file is not linked yet
    disagreements: tuple[Disagreement, ...] = field(default=(), compare=False)  # in the file that was read

    @property
    def gaps(self) -> list[Range]:
        """What the file's segments load, and its sections do not."""
        return merged(found.span for found in self.disagreements if found.is_gap)

    @cached_property
    def loaded(self) -> list[Range]:
        """The addresses that a programmer would write, sorted and merged."""
        return merged(segment.loaded for segment in self.segments)

    @cached_property
    def _runs(self) -> tuple[list[int], list[bytes]]:
        """The start and the bytes of each range in `loaded`."""
        starts = [span.start for span in self.loaded]
        runs = [bytearray(span.size) for span in self.loaded]
        for segment in self.segments:
            if segment.data:
                position = bisect_right(starts, segment.load_address) - 1
                offset = segment.load_address - starts[position]
                runs[position][offset : offset + len(segment.data)] = segment.data
        return starts, [bytes(run) for run in runs]

    def read(self, address: int, size: int) -> bytes:
        """The bytes loaded at `address`: fewer than `size` where the image ends."""
        starts, runs = self._runs
        position = bisect_right(starts, address) - 1
        if position < 0:
            return b""
        offset = address - starts[position]
        return runs[position][offset : offset + size]

    def number(self, address: int, size: int = 4) -> int | None:
        """The little-endian number at `address`, or None where the image does not load all of it."""
        data = self.read(address, size)
        return int.from_bytes(data, "little") if len(data) == size else None

    def occurrences(self, pattern: bytes) -> Iterator[int]:
        """Every address at which these bytes are loaded, overlapping or not."""
        for start, run in zip(*self._runs, strict=True):
            position = -1
            while (position := run.find(pattern, position + 1)) >= 0:
                yield start + position

    def digest(self, spans: Iterable[Range]) -> str:
        """The SHA-256 of the bytes in these ranges, which is the same in every format that the image is written in."""
        return hashlib.sha256(b"".join(self.read(span.start, span.size) for span in spans)).hexdigest()

    def initial_address(self, address: int) -> int:
        """Where the first value of the variable at `address` is loaded."""
        for segment in self.segments:
            if 0 <= address - segment.run_address < len(segment.data):
                return address - segment.run_address + segment.load_address
        return address

    def variable(self, name: str) -> Range | None:
        """Where the variable with this name lies, if a symbol tells."""
        found = (symbol for symbol in self.symbols if symbol.name == name and symbol.type == elf.STT_OBJECT)
        return next((Range(symbol.value, symbol.value + symbol.size) for symbol in found), None)

    def section(self, name: str) -> Section | None:
        return next((section for section in self.sections if section.name == name), None)

    @cached_property
    def executable(self) -> list[Range]:
        """What the file marks as code, at the addresses where it is loaded. With no sections, any byte may be."""
        if not self.sections:
            return merged(segment.loaded for segment in self.segments if segment.flags & elf.PF_X)
        return merged(
            Range(section.load_address, section.load_address + section.size)
            for section in self.sections
            if section.load_address is not None and section.flags & elf.SHF_EXECINSTR
        )

    @cached_property
    def function_names(self) -> dict[int, str]:
        """Each function's name, by its address.

        Where several symbols share an address, a global one wins over weak and local ones.
        """
        ranked = sorted(self.symbols, key=lambda symbol: symbol.binding == 1)
        return {symbol.value & ~1: symbol.name for symbol in ranked if symbol.type == elf.STT_FUNC and symbol.section}


def bare_image(name: str, file_format: str, runs: dict[int, bytes], entry: int | None = None) -> Image:
    """An image from a format that has only bytes and their addresses. With no entry, it starts at its first byte."""
    segments = tuple(
        Segment(start, start, data, len(data), elf.PF_R | elf.PF_X) for start, data in sorted(runs.items())
    )
    return Image(name, None, min(runs) if entry is None else entry, 0, segments, (), (), file_format)


def section_for(name: str, segment: Segment) -> Section:
    """A section that holds just a segment's bytes, with the same rights."""
    flags = (
        elf.SHF_ALLOC
        | (elf.SHF_EXECINSTR if segment.flags & elf.PF_X else 0)
        | (elf.SHF_WRITE if segment.flags & elf.PF_W else 0)
    )
    return Section(name, elf.SHT_PROGBITS, flags, segment.run_address, len(segment.data), segment.load_address)
