"""Gives a file from Arm's or IAR's linker the segments that GNU ld would have written for the same program.

armlink writes one segment for a whole load region: the code, and behind it the first values of sections that run
elsewhere, which it may compress. Neither linker writes a segment for the RAM that start-up code clears.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from casehard.image.elf import PF_R, PF_W, PF_X, SHF_ALLOC, SHF_EXECINSTR, SHF_TLS, SHF_WRITE, SHT_NOBITS, STT_OBJECT
from casehard.image.image import Section, Segment, Symbol
from casehard.model.ranges import Range, align_up, without


def _stored(section: Section) -> Range:
    """Where a section's bytes lie in flash."""
    start = section.load_address or 0
    return Range(start, start + section.size)


def _is_scattered(section: Section, segment: Segment) -> bool:
    """Whether the segment holds the section's bytes, and does not say where they run."""
    if section.load_address is None or section.load_address not in segment.loaded:
        return False
    return section.address - segment.run_address != section.load_address - segment.load_address


def _unpacked_size(section: Section, sections: Sequence[Section], symbols: Sequence[Symbol]) -> int:
    """The size that a section has in RAM.

    A compressed section has its stored size. Its variables, or the cleared part of its region, show more.
    """
    variables = (symbol for symbol in symbols if symbol.section == section.name and symbol.type == STT_OBJECT)
    for cleared in sections:
        if cleared.name == section.name and cleared.type == SHT_NOBITS and cleared.address >= section.address:
            is_next = cleared.address <= align_up(section.span.end, max(cleared.alignment, 1))
            return section.size if is_next else cleared.address - section.address
    return max([section.span.end, *(symbol.value + symbol.size for symbol in variables)]) - section.address


def _as_stored(section: Section, size: int) -> Iterator[Section]:
    """The section itself or, if it is compressed, one for its RAM and one for its stored bytes.

    Compressed bytes are constants in flash, and the RAM that they fill has no first values that can be read.
    """
    if size == section.size:
        yield section
        return
    yield replace(section, type=SHT_NOBITS, size=size, load_address=None)
    yield replace(section, name=f"{section.name}.packed", flags=SHF_ALLOC, address=_stored(section).start, alignment=1)


def _pieces(segment: Segment, sections: Sequence[Section]) -> Iterator[Segment]:
    """Cuts a load region into segments: one for each section that runs elsewhere, and the rest."""

    def piece(span: Range, address: int, flags: int) -> Segment:
        start = span.start - segment.load_address
        return Segment(span.start, address, segment.data[start : start + span.size], span.size, flags)

    moved = [section for section in sections if _is_scattered(section, segment)]
    for span in without([segment.loaded], map(_stored, moved)):
        yield piece(span, span.start - segment.load_address + segment.run_address, segment.flags & ~PF_W)
    for section in moved:
        yield piece(_stored(section), section.address, PF_R | (PF_X if section.flags & SHF_EXECINSTR else PF_W))


def _cleared_ram(sections: Sequence[Section], segments: Sequence[Segment]) -> Iterator[Segment]:
    """A segment for each range of zeroed variables that has none."""
    wanted = SHF_ALLOC | SHF_WRITE
    spans = (s.span for s in sections if s.type == SHT_NOBITS and s.flags & (wanted | SHF_TLS) == wanted and s.size)
    for span in without(spans, (segment.running for segment in segments)):
        yield Segment(span.start, span.start, b"", span.size, PF_R | PF_W)


def unscattered(
    segments: list[Segment], sections: list[Section], symbols: Sequence[Symbol]
) -> tuple[list[Segment], list[Section]]:
    """The segments and sections as GNU ld would give them. Those that agree with each other already stay."""
    result: list[Segment] = []
    lacks_ram = not any(segment.flags & PF_W for segment in segments)
    for segment in segments:
        scattered = {section for section in sections if _is_scattered(section, segment)}
        cleared = (section for section in sections if section.type == SHT_NOBITS and section.flags & SHF_ALLOC)
        counts_ram = segment.memory_size > len(segment.data) and segment.flags & PF_X
        if scattered or (counts_ram and not any(section.span.overlaps(segment.running) for section in cleared)):
            sizes = {section: _unpacked_size(section, sections, symbols) for section in scattered}
            sections = [new for old in sections for new in _as_stored(old, sizes.get(old, old.size))]
            result += _pieces(segment, sections)
            lacks_ram = True
        else:
            result.append(segment)
    if lacks_ram:
        result += _cleared_ram(sections, result)
    return result, sections
