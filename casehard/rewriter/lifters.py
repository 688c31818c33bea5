"""Picks the lifter for an architecture. Each is imported when it is needed."""

from __future__ import annotations

from dataclasses import replace

from casehard.image.image import SHF_ALLOC, SHT_PROGBITS, Image, Section
from casehard.model.options import RISC_V
from casehard.rewriter.program import Program


def _with_sections(image: Image, arch: str) -> Image:
    """A bare file gets what an ELF file would say, so that the output has places for its symbols."""
    sections = (
        Section(f".flash.{number}", SHT_PROGBITS, SHF_ALLOC, span.start, span.size, span.start)
        for number, span in enumerate(image.loaded)
    )
    return replace(image, arch=arch, sections=tuple(sections))


def lift(image: Image, arch: str) -> Program:
    image = image if image.format == "elf" else _with_sections(image, arch)
    if arch in RISC_V:
        from casehard.rewriter.riscv import lift as riscv

        return riscv.lift(image, arch)
    from casehard.rewriter.thumb import lift as thumb

    return thumb.lift(image, arch)
