"""Builds the output image from the original and a layout: bytes, sections and symbols."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from casehard.image.elf import PF_R, PF_X, SHF_ALLOC, SHF_EXECINSTR, SHT_PROGBITS, STT_FUNC, STT_OBJECT
from casehard.image.image import Image, Section, Segment, Symbol
from casehard.model.manifest import ADDED_SECTION
from casehard.model.ranges import Range, merged, without
from casehard.rewriter.packing import Block
from casehard.rewriter.program import Program
from casehard.rewriter.unwinding import Unwinder

PART = "part"  # the kind of a block that holds the end of a function, and is no entry
_STALE_SECTIONS = (".debug", ".zdebug", ".stab", ".rel")  # they describe the old addresses


@dataclass(frozen=True)
class Placed:
    """Where a block lies, and which parts of it are data."""

    span: Range
    data: list[Range]
    labels: Mapping[Hashable, int] = field(default_factory=dict)  # their offsets, in order


@dataclass
class Layout:
    """What a linker has decided: the bytes to write, and what each of them is."""

    filler: bytes
    reclaimed: list[Range]
    symbols: dict[Hashable, int]
    entry: int = 0
    writes: dict[int, bytes] = field(default_factory=dict)
    placed: dict[Hashable, Placed] = field(default_factory=dict)
    pins: list[Range] = field(default_factory=list)
    gaps: list[Range] = field(default_factory=list)  # left for alignment in spare flash
    code_bit: int = 1  # in a function symbol's value
    mapping_symbol: str = "$t"  # where code starts
    islands: dict[int, int] = field(default_factory=dict)  # pins that lie elsewhere, with the address that each serves
    call_labels: list[Range] = field(default_factory=list)
    unwinder: Unwinder | None = None

    def add_block(self, name: Hashable, start: int, block: Block, code: bytes) -> None:
        self.writes[start] = code
        data = [Range(*offsets).shifted(start) for offsets in block.data_spans()]
        self.placed[name] = Placed(Range(start, start + block.size), data, block.labels)

    def add_pin(self, address: int, code: bytes, literal_size: int = 0) -> None:
        """Writes a jump to moved code, which may end in a literal."""
        self.writes[address] = code
        self.pins.append(Range(address, address + len(code) - literal_size))

    def add_call_labels(self, entries: Iterable[int], label: bytes) -> None:
        """Writes the label that lets a pointer call a function, before each of these old addresses."""
        for entry in entries:
            self.writes[entry - len(label)] = label
            self.call_labels.append(Range(entry - len(label), entry))

    @property
    def code(self) -> list[Range]:
        """The bytes of the blocks, less their data."""
        blocks = self.placed.values()
        return without((block.span for block in blocks), (span for block in blocks for span in block.data))

    def added(self, image: Image) -> list[Range]:
        """Returns the runs of spare flash that now hold code."""
        return merged(without([*(placed.span for placed in self.placed.values()), *self.gaps], image.loaded), bridge=2)


def drops_debug_information(image: Image) -> bool:
    return any(section.name.startswith(_STALE_SECTIONS[:3]) for section in image.sections)


def _segments(image: Image, layout: Layout) -> list[Segment]:
    """Returns the old segments with the layout's bytes written over them, and a new one for each added run."""
    added = layout.added(image)
    new = (Segment(span.start, span.start, bytes(span.size), span.size, PF_R | PF_X) for span in added)
    fills = {span.start: layout.filler * (span.size // len(layout.filler)) for span in (*layout.reclaimed, *added)}
    changed = []
    for segment in (*image.segments, *new):
        data, loaded = bytearray(segment.data), segment.loaded
        for address, code in (*fills.items(), *layout.writes.items()):
            start, end = max(address, loaded.start), min(address + len(code), loaded.end)
            if start < end:
                data[start - loaded.start : end - loaded.start] = code[start - address : end - address]
        # A loader would clear the flash at the load address that `strip` gives an empty segment.
        changed.append(replace(segment, data=bytes(data), load_address=loaded.start if data else segment.run_address))
    return sorted(changed, key=lambda segment: segment.run_address)


def _sections(image: Image, layout: Layout) -> list[Section]:
    sections = []
    for section in image.sections:
        if section.load_address == section.address and any(section.span.overlaps(span) for span in layout.reclaimed):
            section = replace(section, flags=section.flags | SHF_EXECINSTR)
        if section.flags & SHF_ALLOC or not section.name.startswith(_STALE_SECTIONS):
            sections.append(section)
    for number, span in enumerate(layout.added(image)):
        name = f"{ADDED_SECTION}.{number}" if number else ADDED_SECTION
        flags = SHF_ALLOC | SHF_EXECINSTR
        sections.append(Section(name, SHT_PROGBITS, flags, span.start, span.size, span.start, alignment=2))
    return sections


def _block_symbols(image: Image, layout: Layout) -> Iterator[Symbol]:
    """Yields a symbol for each added routine, and for each function that had none."""
    named = {symbol.value & ~1 for symbol in image.symbols if symbol.type == STT_FUNC}
    for name, placed in layout.placed.items():
        span = placed.span
        if isinstance(name, tuple):
            kind, old = name
            if old not in named or kind == PART or (kind == "handler" and ("function", old) in layout.placed):
                label = f"{image.function_names[old]}.{kind}" if old in named else f"{kind}_{old:08x}"
                yield Symbol(label, span.start + layout.code_bit, span.size, STT_FUNC, section="")
        elif without([span], placed.data):
            yield Symbol(f"__casehard_{name}", span.start + layout.code_bit, span.size, STT_FUNC, section="")
        else:
            yield Symbol(f"__casehard_{name}", span.start, span.size, STT_OBJECT, section="")


def _given_symbols(image: Image, layout: Layout) -> Iterator[Symbol]:
    """Yields the original's symbols. A function's follows its code, and the others stay, as the data does."""
    for symbol in image.symbols:
        old = symbol.value & ~1
        placed = layout.placed.get(("function", old)) or layout.placed.get(("handler", old))
        if symbol.type == STT_FUNC and symbol.section and placed:
            yield replace(symbol, value=placed.span.start + layout.code_bit, size=placed.span.size, section="")
        elif not symbol.name.startswith("$"):
            yield replace(symbol, size=0) if symbol.type == STT_FUNC and symbol.section else symbol


def _mapping_symbols(layout: Layout, sections: list[Section]) -> Iterator[Symbol]:
    """Yields the symbols that tell a disassembler code from data (ELF for the Arm Architecture, 5.5.5)."""
    code = merged([*layout.code, *layout.pins])
    for section in sections:
        if section.load_address == section.address and section.flags & SHF_EXECINSTR:
            data = without([section.span], code)
            yield from (Symbol("$d", span.start, section=section.name) for span in data)
            for span in without([section.span], data):
                yield Symbol(layout.mapping_symbol, span.start, section=section.name)


def build_image(program: Program, layout: Layout) -> Image:
    image = program.image
    sections = _sections(image, layout)
    in_flash = [section for section in sections if section.load_address == section.address]
    in_flash.sort(key=lambda section: section.address)

    def with_section(symbol: Symbol) -> Symbol:
        if symbol.section != "":
            return symbol
        position = bisect_right(in_flash, symbol.value & ~1, key=lambda section: section.address) - 1
        return replace(symbol, section=in_flash[position].name)

    names = {section.name for section in sections} | {"", None}
    given = (symbol for symbol in _given_symbols(image, layout) if symbol.section in names)
    symbols = [*map(with_section, (*given, *_block_symbols(image, layout))), *_mapping_symbols(layout, sections)]
    return replace(
        image,
        entry=layout.entry,
        segments=tuple(_segments(image, layout)),
        sections=tuple(sections),
        symbols=tuple(symbols),
    )
