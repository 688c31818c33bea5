"""What lies where in an image's memory."""

from __future__ import annotations

from collections.abc import Iterator

from casehard.image.elf import PF_W, PF_X, SHF_ALLOC, SHF_EXECINSTR, SHF_WRITE, SHT_NOBITS
from casehard.image.image import Section
from casehard.model import manifest
from casehard.model.assessment import Region, Use
from casehard.model.options import CORTEX_M
from casehard.model.ranges import Range, common, covered
from casehard.survey.subject import Subject

_CORTEX_M_SRAM = Range(0x2000_0000, 0x4000_0000)
_MOST_SECTIONS_SHOWN = 200


def _use(section: Section) -> Use:
    if section.name.startswith(manifest.ADDED_SECTION):
        return Use.ADDED
    if section.flags & SHF_EXECINSTR:
        return Use.CODE
    if section.type == SHT_NOBITS or section.load_address != section.address:
        return Use.VARIABLES
    return Use.CONSTANTS


def _contents(subject: Subject) -> Iterator[tuple[str, Use, Range]]:
    image = subject.image
    sections = [section for section in image.sections if section.flags & SHF_ALLOC and section.size]
    if not 0 < len(sections) <= _MOST_SECTIONS_SHOWN:
        yield from (("image", Use.CODE, span) for span in image.loaded[:_MOST_SECTIONS_SHOWN])
        return
    for section in sections:
        yield section.name, _use(section), section.span
        if section.load_address is not None and section.load_address != section.address:
            copy = section.span.shifted(section.load_address - section.address)
            yield f"{section.name}, as loaded", Use.CONSTANTS, copy


def regions(subject: Subject) -> tuple[Region, ...]:
    """Returns the memories, the sections and the hardening's own areas, in order of address."""
    memory, options = subject.derivation.memory, subject.options
    found = [("flash", Use.FLASH, span) for span in (memory.flash if memory else options.flash)]
    found += [("RAM", Use.RAM, span) for span in (memory.ram if memory else options.ram)]
    found += _contents(subject)
    if memory:
        spans = {
            Use.STACK: memory.main_stack,
            Use.GUARD: memory.guard,
            Use.SHADOW: memory.shadow,
            Use.RECORDS: memory.records,
        }
        found += [(str(use), use, span) for use, span in spans.items() if span and span.size]
    ordered = sorted(found, key=lambda entry: (entry[2].start, -entry[2].size))
    return tuple(Region(name, use, span.start, span.size) for name, use, span in ordered)


def _in_flash(subject: Subject, span: Range) -> bool:
    """Returns whether a span lies in flash. Linkers mark that writable if it also holds, say, `.init_array`."""
    if subject.options.flash:
        return covered(span, subject.options.flash)
    return subject.arch in CORTEX_M and not span.overlaps(_CORTEX_M_SRAM)


def writable_code(subject: Subject) -> Iterator[tuple[str, Range, str]]:
    """Yields each piece of code that can be written: its name, its addresses and why."""
    image, options = subject.image, subject.options
    ram = [*options.ram, *([_CORTEX_M_SRAM] if subject.arch in CORTEX_M and not options.flash else [])]
    pieces = [(s.name, s.span, s.flags, s.load_address) for s in image.sections if s.flags & SHF_EXECINSTR and s.size]
    pieces = pieces or [("the image", span, 0, span.start) for span in image.loaded]
    open_segments = [segment.running for segment in image.segments if ~segment.flags & (PF_W | PF_X) == 0]
    for name, span, flags, load_address in pieces:
        if options.flash and covered(span, options.flash):
            continue
        if load_address != span.start and subject.arch not in ("arm", "aarch64"):
            yield name, span, "is copied to RAM, and runs there"
        elif common([span], ram) and (options.ram or _shares_ram_with_stack(subject, span)):
            yield name, span, "lies in RAM"
        elif flags & SHF_WRITE and not name.startswith(".load"):
            yield name, span, "is marked writable"
        elif any(span.overlaps(other) for other in open_segments) and not _in_flash(subject, span):
            yield name, span, "lies in a segment that is writable and executable"
    yield from _called_in_ram(subject, ram)


def _called_in_ram(subject: Subject, ram: list[Range]) -> Iterator[tuple[str, Range, str]]:
    """Yields the functions that are called in RAM. Without sections, nothing else shows that they are copied there."""
    functions = subject.program.all_functions() if subject.program else []
    targets = {node.known_callee for function in functions for node in function.nodes} - {None}
    for target in sorted(filter(None, targets)):
        if any(target in span for span in ram) and not subject.stretch_at(target):
            yield "a function", Range(target, target + 2), "is called in RAM"


def _shares_ram_with_stack(subject: Subject, span: Range) -> bool:
    first_sp = subject.image.number(subject.image.loaded[0].start) or 0
    return first_sp >> 24 == span.start >> 24
