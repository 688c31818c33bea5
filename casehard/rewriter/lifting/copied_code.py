"""Code that start-up copies to RAM. It is lifted at its address there, and its hardened copy runs from flash."""

from __future__ import annotations

from dataclasses import replace

from casehard.image.image import PF_R, PF_X, SHF_EXECINSTR, Image, Segment
from casehard.model.ranges import Range
from casehard.rewriter.program import Program


def with_copied_code(image: Image) -> Image:
    """The image as the core sees it once start-up has run."""
    copies = (
        Segment(
            section.address, section.address, image.read(section.load_address, section.size), section.size, PF_R | PF_X
        )
        for section in image.sections
        if section.flags & SHF_EXECINSTR
        and section.load_address is not None
        and section.load_address != section.address
    )
    return replace(image, segments=(*image.segments, *found)) if (found := tuple(copies)) else image


def sources_of_copies(image: Image) -> list[Range]:
    """Where an image that `with_copied_code` has made holds the same bytes in flash. They never run there."""
    moved = (section for section in image.sections if section.load_address not in (None, section.address))
    return [
        section.span.shifted((section.load_address or 0) - section.address)
        for section in moved
        if section.flags & SHF_EXECINSTR and image.read(section.address, 1)
    ]


def copied_code_assumptions(program: Program) -> list[str]:
    entries = {function.address for function in program.all_functions() if function.referenced}
    count = sum(not program.image.read(address, 2) for address in entries)
    reason = "and need neither RAM's speed nor to run while flash is busy"
    return [f"the functions that start-up copies to RAM ({count}) may run from flash, {reason}"] * bool(count)
