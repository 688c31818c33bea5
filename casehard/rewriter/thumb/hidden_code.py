"""Finds code that start-up copies to RAM where no section says so: in a bare file, or among the variables."""

from __future__ import annotations

from dataclasses import replace

from casehard.image.elf import SHF_EXECINSTR
from casehard.image.image import Image
from casehard.model.evidence import Copy
from casehard.model.ranges import Range
from casehard.rewriter.lifting.bare_image import with_copy
from casehard.rewriter.program import Program
from casehard.rewriter.thumb.dialect import Thumb


def _holds_code(program: Program, copy: Copy) -> bool:
    """Returns whether a call or a vector leads into the copy, or a pointer to a prologue in it."""
    image, span = program.image, copy.source.shifted(copy.target - copy.source.start)
    calls = (node.known_callee for function in program.all_functions() for node in function.nodes)
    last_vector = image.number(program.vector_table.end) or 0
    if any(target is not None and target in span for target in calls) or (last_vector & 1 and last_vector in span):
        return True
    pointers = (pointer - 1 for pointer in program.mentioned if pointer & 1 and pointer in span)
    return any(Thumb().has_prologue(image, address - copy.target + copy.source.start) for address in pointers)


def with_hidden_code(program: Program) -> Image | None:
    """Returns the image with such code in executable sections, or None if it has none."""
    image = stored = program.image
    if image.format != "elf":
        for copy in sorted(program.evidence.copies, key=lambda copy: -copy.source.size):
            if not copy.source.overlaps(program.vector_table) and _holds_code(program, copy):
                image = with_copy(image, copy.source, copy.target)
        return None if image is stored else image
    hiding = {
        section.name
        for section in image.sections
        if section.load_address is not None and section.load_address != section.address
        if not section.flags & SHF_EXECINSTR
        if _holds_code(program, Copy(Range(0, section.size).shifted(section.load_address), section.address))
    }
    sections = (replace(old, flags=old.flags | SHF_EXECINSTR) if old.name in hiding else old for old in image.sections)
    return replace(image, sections=tuple(sections)) if hiding else None
