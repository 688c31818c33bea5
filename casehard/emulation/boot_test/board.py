"""The memories that both images run in: those of the part, or else generous guesses."""

from __future__ import annotations

from dataclasses import dataclass, replace

from casehard.image.elf import SHF_ALLOC, SHT_NOBITS
from casehard.image.image import Image
from casehard.isa.thumb.mpu import USUAL_REGIONS
from casehard.isa.thumb.system import BIT_BAND
from casehard.model.memory import BANK
from casehard.model.options import CORTEX_M, Options
from casehard.model.part import Mirror
from casehard.model.ranges import ADDRESS_SPACE, Range, align_down, align_up, common, merged, without

_NEAR = 4 << 20  # of a larger memory, only what lies this close to something of interest is modelled


@dataclass(frozen=True)
class Board:
    """The memories of a boot test. Every address outside these memories is a made-up device."""

    arch: str
    start: int  # the vector table of a Cortex-M, or the first instruction
    flash: list[Range]
    ram: list[Range]
    mirrors: list[Mirror]
    external: list[Range]  # code that is not there, such as a ROM
    has_external_vectors: bool
    regions: int  # of the MPU
    page: int  # Unicorn maps nothing finer
    command_line: bytes = b""  # what semihosting gives the firmware


def _pages(spans: list[Range], page: int) -> list[Range]:
    rounded = (Range(align_down(span.start, page), align_up(span.end, page)) for span in spans)
    return common(rounded, [Range(0, ADDRESS_SPACE)])


def _widened(spans: list[Range], margin: int) -> list[Range]:
    return merged(Range(max(0, span.start - margin), span.end + margin) for span in spans)


def _variables(image: Image) -> list[Range]:
    """What an ELF file places somewhere without loading it there."""
    sections = (s.span for s in image.sections if s.flags & SHF_ALLOC and s.type == SHT_NOBITS)
    return without([*(segment.running for segment in image.segments), *sections], image.loaded)


def _guessed_ram(image: Image, arch: str, stack_top: int) -> list[Range]:
    """Generous RAM around the stack and the variables, for when the options name none."""
    stack = [Range(stack_top - 4, stack_top)] if stack_top else []
    if arch not in CORTEX_M:
        return _widened([*stack, *_variables(image)], BANK)
    # A linker script may reserve flash with a section that is not loaded.
    variables = without(_variables(image), _widened(image.loaded, BANK))
    return [*_widened([*stack, *variables], BANK), *without([BIT_BAND], _widened(image.loaded, BANK))]


def _modelled(memories: list[Range], of_interest: list[Range]) -> list[Range]:
    """The parts of the memories that lie near their edges or near something of interest."""
    edges = [Range(edge - 1, edge + 1) for span in memories for edge in (span.start, span.end)]
    return common(memories, _widened([*of_interest, *edges], _NEAR))


def board_for(image: Image, arch: str, options: Options, start: int, stack_top: int) -> Board:
    """The board for an image that starts at `start`, with its stack below `stack_top`; 0 if that is not known."""
    page, facts = 1024 if arch in CORTEX_M else 4096, options.facts
    of_interest = [*image.loaded, *_variables(image), Range(stack_top - 4, stack_top)]
    ram = list(options.ram) or without(_guessed_ram(image, arch, stack_top), [*options.flash, *options.spare_flash])
    ram = _pages(_modelled([*ram, *options.spare_ram], [*of_interest, *options.spare_ram]), page)
    code = next((span for span in image.loaded if start in span), image.loaded[0])
    flash = list(options.flash) or [Range(align_down(code.start, BANK), code.end + 2 * BANK)]
    flash = _modelled([*flash, *options.spare_flash, *image.loaded], [*of_interest, *options.spare_flash])
    external = merged([*options.exempt.external, *(facts.rom if facts else ())])
    flash = without(_pages([*without(flash, _pages(external, page)), *image.loaded], page), ram)
    return Board(
        arch=arch,
        start=start,
        flash=flash,
        ram=ram,
        mirrors=list(facts.mirrors) if facts else [],
        external=external,
        has_external_vectors=options.exempt.external_vectors,
        regions=facts.regions if facts else options.domains.regions if options.domains else USUAL_REGIONS,
        page=page,
    )


def with_room_for(board: Board, image: Image) -> Board:
    """The board, with flash wherever the hardened image loads."""
    return replace(board, flash=without(_pages([*board.flash, *image.loaded], board.page), board.ram))
