"""Gives a bare file, such as HEX or raw, the sections that its ELF file would have."""

from __future__ import annotations

from dataclasses import replace

from casehard.image.elf import SHF_ALLOC, SHF_EXECINSTR, SHT_PROGBITS
from casehard.image.image import Image, Section, Segment
from casehard.model.ranges import Range, without


def with_sections(image: Image, arch: str) -> Image:
    """Returns the image with a section for each run of bytes. The output needs them for its symbols."""
    sections = (
        Section(f".flash.{number}", SHT_PROGBITS, SHF_ALLOC, span.start, span.size, span.start)
        for number, span in enumerate(image.loaded)
    )
    return replace(image, arch=arch, sections=tuple(sections))


def with_copy(image: Image, source: Range, target: int) -> Image:
    """Returns the image with these bytes as a section that runs at `target`, unless they already run elsewhere."""
    host = next((part for part in image.segments if part.loaded.covers(source) and part.running.covers(source)), None)
    if host is None:
        return image

    def piece(span: Range, address: int) -> Segment:
        data = image.read(span.start, span.size)
        return replace(host, load_address=span.start, run_address=address, data=data, memory_size=span.size)

    rest = [piece(span, span.start) for span in without([host.loaded], [source])]
    segments = [*(part for part in image.segments if part is not host), *rest, piece(source, target)]
    segments.sort(key=lambda part: part.load_address)
    sections = (
        Section(
            f".flash.{number}" if part.run_address == part.load_address else f".ram_code.{number}",
            SHT_PROGBITS,
            SHF_ALLOC if part.run_address == part.load_address else SHF_ALLOC | SHF_EXECINSTR,
            part.run_address,
            len(part.data),
            part.load_address,
        )
        for number, part in enumerate(segments)
    )
    return replace(image, segments=tuple(segments), sections=tuple(sections))
