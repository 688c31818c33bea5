"""A relocatable AArch64 object: its sections, symbols and relocations, by the indices that the file gives them."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from casehard.image.elf import SHF_ALLOC, SHF_EXECINSTR, SHN_UNDEF, STB_LOCAL, STT_SECTION
from casehard.model.ranges import align_up


class Place(NamedTuple):
    """A place in an object: a section's index, and an offset in it."""

    section: int
    offset: int

    def plus(self, distance: int) -> Place:
        return Place(self.section, self.offset + distance)


class Relocation(NamedTuple):
    offset: int
    type: int
    symbol: int
    addend: int = 0


class ObjectSymbol(NamedTuple):
    name: str
    section: int = SHN_UNDEF
    value: int = 0
    size: int = 0
    type: int = 0
    binding: int = STB_LOCAL
    other: int = 0


@dataclass(frozen=True)
class ObjectSection:
    """A section with its relocations.

    Type 0 stands for one that is gone, and for the tables that the writer makes anew.
    """

    name: str = ""
    type: int = 0
    flags: int = 0
    size: int = 0
    data: bytes = b""
    alignment: int = 1
    entry_size: int = 0
    link: int = 0
    info: int = 0
    relocations: tuple[Relocation, ...] = ()

    @property
    def is_loaded(self) -> bool:
        return bool(self.flags & SHF_ALLOC)

    @property
    def is_executable(self) -> bool:
        return bool(self.flags & SHF_EXECINSTR)

    @property
    def holds_code(self) -> bool:
        """Whether it holds instructions. A Linux module has executable sections of one byte, which its loader fills."""
        return self.is_executable and len(self.data) >= 4


@dataclass
class ObjectFile:
    sections: list[ObjectSection]
    symbols: list[ObjectSymbol]
    flags: int = 0
    os_abi: int = 0
    is_signed: bool = False  # as a Linux module
    _section_symbols: dict[int, int] = field(default_factory=dict, repr=False)

    @cached_property
    def addresses(self) -> dict[int, int]:
        """An address for each loaded section, for reports: they lie one behind the other, with the code first."""
        loaded = [(index, section) for index, section in enumerate(self.sections) if section.is_loaded]
        starts, end = {}, 0
        for index, section in sorted(loaded, key=lambda pair: not pair[1].holds_code):
            starts[index] = align_up(end, max(section.alignment, 4))
            end = starts[index] + section.size
        return starts

    def address_of(self, place: Place) -> int:
        return self.addresses.get(place.section, 0) + place.offset

    def describe(self, place: Place) -> str:
        return f"{self.sections[place.section].name}{place.offset:+#x}"

    def index_of(self, name: str) -> int | None:
        return next((index for index, section in enumerate(self.sections) if section.name == name), None)

    def target_of(self, relocation: Relocation) -> Place | None:
        """The place that a relocation refers to, or None if the object does not define that in a section."""
        symbol = self.symbols[relocation.symbol]
        is_inside = 0 < symbol.section < len(self.sections)
        return Place(symbol.section, symbol.value + relocation.addend) if is_inside else None

    def add_section(self, section: ObjectSection) -> int:
        self.sections.append(section)
        return len(self.sections) - 1

    def add_symbol(self, symbol: ObjectSymbol) -> int:
        self.symbols.append(symbol)
        return len(self.symbols) - 1

    def relocation_to(self, offset: int, kind: int, target: Place) -> Relocation:
        """A relocation that leads to `target` by way of its section's symbol, which no other object can replace."""
        if not self._section_symbols:
            named = enumerate(self.symbols)
            self._section_symbols = {symbol.section: index for index, symbol in named if symbol.type == STT_SECTION}
        if target.section not in self._section_symbols:
            self._section_symbols[target.section] = self.add_symbol(ObjectSymbol("", target.section, type=STT_SECTION))
        return Relocation(offset, kind, self._section_symbols[target.section], target.offset)
