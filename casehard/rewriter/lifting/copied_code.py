"""Code that start-up copies to RAM. It is lifted at its address there, and its hardened copy runs from flash."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from casehard.image.elf import PF_R, PF_X, SHF_EXECINSTR
from casehard.image.image import Image, Segment
from casehard.model.ranges import Range
from casehard.rewriter.program import Program


def _copies(image: Image) -> Iterator[tuple[Range, int]]:
    """Yields where each copied section lies in flash, and the address at which it runs."""
    for section in image.sections:
        if (
            section.flags & SHF_EXECINSTR
            and section.load_address is not None
            and section.load_address != section.address
        ):
            yield Range(section.load_address, section.load_address + section.size), section.address


def with_copied_code(image: Image) -> Image:
    """Returns the image as the core sees it once start-up has run."""
    copies = [Segment(at, at, image.read(span.start, span.size), span.size, PF_R | PF_X) for span, at in _copies(image)]
    return replace(image, segments=(*image.segments, *copies)) if copies else image


def sources_of_copies(image: Image) -> list[Range]:
    """Returns where the result of `with_copied_code` holds that code in flash. It never runs there."""
    return [source for source, address in _copies(image) if image.read(address, 1)]


def copied_code_assumptions(program: Program) -> list[str]:
    entries = {function.address for function in program.all_functions() if function.referenced}
    count = sum(not program.image.read(address, 2) for address in entries)
    reason = "and need neither RAM's speed nor to run while flash is busy"
    return [f"the functions that start-up copies to RAM ({count}) may run from flash, {reason}"] if count else []
