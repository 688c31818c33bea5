"""Which bytes of an image its core may run, and in which instruction set."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

from casehard.image.elf import PF_X, SHF_EXECINSTR, STT_FUNC
from casehard.image.image import Image
from casehard.isa.summary import InstructionSet
from casehard.model.options import CORTEX_M
from casehard.model.ranges import ADDRESS_SPACE, Range, align_up, merged, without
from casehard.parts.architecture import WIDE_ARCHITECTURES


@dataclass(frozen=True)
class Stretch:
    """Bytes that may run, at the address where they would."""

    start: int
    data: bytes
    isa: InstructionSet

    @property
    def span(self) -> Range:
        return Range(self.start, self.start + len(self.data))


def pointer_size(arch: str) -> int:
    return 8 if arch in WIDE_ARCHITECTURES else 4


def instruction_set(name: str, isa_string: str | None = None) -> InstructionSet:
    """Returns the instruction set of an architecture, or of "t32": Thumb on a core that is no Cortex-M."""
    if name in CORTEX_M:
        from casehard.isa.thumb.summary import THUMB

        return THUMB
    if name in ("arm", "t32"):
        from casehard.isa.a32.summary import A32, T32

        return A32 if name == "arm" else T32
    if name == "aarch64":
        from casehard.isa.a64.summary import A64

        return A64
    from casehard.isa.riscv import summary

    return summary.instruction_set(8 * pointer_size(name), isa_string)


def marked(image: Image, letter: str) -> list[Range]:
    """Returns what the mapping symbols mark as `d` for data, `t` for Thumb, and so on."""
    spans = {section.name: section.span for section in image.sections if section.flags & SHF_EXECINSTR}
    marks = sorted(
        (symbol.section, symbol.value, symbol.name[1:2])
        for symbol in image.symbols
        if symbol.name[:1] == "$" and symbol.section is not None and symbol.section in spans
    )
    return merged(
        Range(start, following if next_section == section else spans[section].end)
        for (section, start, kind), (next_section, following, _) in pairwise([*marks, ("", 0, "")])
        if kind == letter
    )


def _thumb_spans(image: Image) -> list[Range] | None:
    """Returns where the symbols put Thumb code in an image for an A- or R-profile core, if they say."""
    if marked(image, "t") or marked(image, "a"):
        return marked(image, "t")
    functions = [symbol for symbol in image.symbols if symbol.type == STT_FUNC and symbol.size]
    spans = (Range(symbol.value - 1, symbol.value - 1 + symbol.size) for symbol in functions if symbol.value & 1)
    return merged(spans, bridge=2) if functions else None


def _stretch(image: Image, span: Range, isa: InstructionSet, moved_by: int = 0) -> Stretch:
    start = align_up(span.start, isa.alignment)
    return Stretch(start, image.read(start - moved_by, max(0, span.end - start)), isa)


def _microcontroller(image: Image, isa: InstructionSet) -> list[Stretch]:
    """Returns what such a core may run: whatever is loaded, and the code that start-up copies to RAM."""
    stretches, taken = [_stretch(image, span, isa) for span in image.loaded], list(image.loaded)
    for section in image.sections:
        if section.flags & SHF_EXECINSTR and section.load_address not in (None, section.address):
            moved_by = section.address - (section.load_address or 0)
            stretches += [_stretch(image, span, isa, moved_by) for span in without([section.span], taken)]
            taken.append(section.span)
    return stretches


def _application_core(image: Image, arch: str, assumptions: list[str]) -> list[Stretch]:
    segments = [segment for segment in image.segments if segment.flags & PF_X and segment.data]
    if len(segments) < sum(bool(segment.data) for segment in image.segments) and segments:
        assumptions.append("the MMU or MPU keeps the segments that are not marked executable from running")
    thumb = _thumb_spans(image) if arch == "arm" else []
    if thumb is None:
        thumb = [Range(0, ADDRESS_SPACE)] if image.entry & 1 else []
    if arch == "arm":
        state = "in the state that its symbols or its entry give" if thumb else "as A32"
        assumptions.append(f"code runs {state}; --arch armv7m shows the gadgets that it holds as Thumb")
    by_distance: dict[int, list[Range]] = {}
    for segment in segments or image.segments:
        distance = segment.run_address - segment.load_address
        by_distance.setdefault(distance, []).append(segment.loaded.shifted(distance))
    stretches, taken = [], list[Range]()
    for distance, spans in by_distance.items():
        native = without(spans, [*thumb, *taken])
        stretches += [_stretch(image, span, instruction_set(arch), distance) for span in native]
        others = without(spans, [*native, *taken])
        stretches += [_stretch(image, span, instruction_set("t32"), distance) for span in others]
        taken += spans
    return stretches


def executable_memory(image: Image, arch: str) -> tuple[list[Stretch], list[str]]:
    """Returns the bytes that may run, in order of address, and what was assumed."""
    assumptions = ["the image runs at the addresses that it was linked for"] if image.position_independent else []
    if arch in ("arm", "aarch64"):
        stretches = _application_core(image, arch, assumptions)
    else:
        isa = instruction_set(arch, image.isa)
        stretches = _microcontroller(image, isa)
        if isa.alignment == 4:
            assumptions.append("the core has no compressed instructions, since the file uses none")
    return sorted((stretch for stretch in stretches if stretch.data), key=lambda stretch: stretch.start), assumptions
