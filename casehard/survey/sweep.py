"""Finds instructions without a lift: by reading code from start to end, or by following its branches."""

from __future__ import annotations

import re
import struct
from collections.abc import Container, Iterable, Iterator

from casehard.image.elf import SHF_EXECINSTR, STT_OBJECT
from casehard.isa.instruction import Flow
from casehard.isa.summary import RETURNS
from casehard.model.ranges import Range, align_up, common, without
from casehard.survey.architecture import Stretch, marked
from casehard.survey.code import Code, Site, site_at
from casehard.survey.subject import Subject

_TEXT = re.compile(rb"[\t\n\r -~]{8,}")
_A32_LITERAL_MASK, _A32_LITERAL = 0x0F7F_0000, 0x051F_0000  # ldr rN, [pc, #imm]
_ENDS_A_PATH = (Flow.JUMP, Flow.INDIRECT_JUMP, Flow.TABLE, Flow.TRAP)


def _strings(stretch: Stretch) -> Iterator[Range]:
    for match in _TEXT.finditer(stretch.data):
        if stretch.data[match.end() : match.end() + 1] == b"\0":
            yield Range(*match.span()).shifted(stretch.start)


def _literals(stretch: Stretch) -> Iterator[Range]:
    """Yields the words that A32 code loads as literals."""
    if stretch.isa.name == "a32":
        for index, (word,) in enumerate(struct.iter_unpack("<I", stretch.data[: len(stretch.data) & ~3])):
            if word & _A32_LITERAL_MASK == _A32_LITERAL and word >> 28 == 14:
                start = stretch.start + 4 * index + 8 + (word & 0xFFF) * (1 if word >> 23 & 1 else -1)
                yield Range(start, start + 4)


def declared_code(subject: Subject) -> list[Range]:
    """Returns the executable sections, or without sections everything, less what the symbols call data."""
    image = subject.image
    code = [section.span for section in image.sections if section.flags & SHF_EXECINSTR]
    objects = (Range(symbol.value, symbol.value + symbol.size) for symbol in image.symbols if symbol.type == STT_OBJECT)
    return without(code or (stretch.span for stretch in subject.stretches), [*objects, *marked(image, "d")])


def sweep(subject: Subject, spans: Iterable[Range]) -> Iterator[Site]:
    """Decodes the spans from start to end. It starts afresh at each function, in case data has put it out of step."""
    entries = subject.image.function_names
    for span in common(spans, (stretch.span for stretch in subject.stretches)):
        address = align_up(span.start, 2)
        while address < span.end:
            site = site_at(subject, address)
            if site is None or (site.summary.size > 2 and address + 2 in entries):
                address += 2
                continue
            yield site
            address += site.summary.size


def follow(subject: Subject, roots: Iterable[int], code: Code, data: Container[int]) -> None:
    """Adds what direct branches reach from the roots, and a gap wherever the trail is lost."""
    pending, seen = sorted(roots), set[int]()
    for address in pending:
        code.sites.pop(address, None)
    conditional = set[int]()
    while pending:
        address = pending.pop()
        if address in seen or address in code.sites or address in data or not subject.stretch_at(address):
            continue
        seen.add(address)
        if (site := site_at(subject, address)) is None:
            code.gaps[address] = "the instruction is unknown"
            continue
        code.sites[address], summary = site, site.summary
        member = address + summary.size
        for _ in range(summary.predicates):
            conditional.add(member)
            member += found.summary.size if (found := site_at(subject, member)) else 0
        if summary.flow is Flow.TABLE:
            code.gaps[address] = "the targets of the table jump are unknown"
        if site.target is not None:
            pending.append(site.target)
        if summary.flow not in _ENDS_A_PATH or summary.conditional or address in conditional or summary.name == "bkpt":
            pending.append(address + summary.size)


def _far_call(first: Site, second: Site) -> int | None:
    """Returns the target of an `auipc` and a `jalr`: a RISC-V call beyond 1 MB, or one that was not relaxed."""
    if (first.summary.name, second.summary.name, len(second.code)) != ("auipc", "jalr", 4):
        return None
    upper, jump = (int.from_bytes(site.code, "little", signed=True) for site in (first, second))
    return first.address + (upper & ~0xFFF) + (jump >> 20) if upper >> 7 & 31 == jump >> 15 & 31 else None


def note_far_calls(code: Code) -> None:
    for site in code.sites.values():
        if (earlier := code.sites.get(site.address - 4)) and (target := _far_call(earlier, site)) is not None:
            code.far_calls[site.address] = target


def _function_starts(code: Code) -> Iterator[int]:
    """Yields what follows each return, past any padding."""
    after_return = False
    for address, site in code.sites.items():
        if after_return and any(site.code):
            yield address
        after_return = bool(site.summary.traits & RETURNS) or (after_return and not any(site.code))
        if after_return and address + site.summary.size not in code.sites:
            yield address + site.summary.size


def swept_code(subject: Subject) -> Code:
    """Returns the code of an image that cannot be lifted: all that decodes, bar strings and literals."""
    code, spans = Code(), declared_code(subject)
    functions = [span for span, _ in subject.functions.pieces()]
    guessed = [] if marked(subject.image, "d") else subject.stretches
    strings = without((span for stretch in guessed for span in _strings(stretch)), functions)
    literals = [span for stretch in guessed for span in _literals(stretch)]
    code.sites = {site.address: site for site in sweep(subject, without(spans, [*strings, *literals]))}
    if strings and subject.stretches[0].isa.alignment == 2:  # 16-bit instructions often look like text
        reached, text = Code(), {at for span in common(strings, spans) for at in range(span.start - 3, span.end + 4)}
        follow(subject, [subject.image.entry & ~1, *_function_starts(code)], reached, ())
        code.sites |= {address: site for address, site in reached.sites.items() if address in text}
    note_far_calls(code)
    code.assumptions.append("all that decodes is code, bar strings and what symbols call data")
    return code
