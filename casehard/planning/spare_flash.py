"""Works out which flash is free for the added code, and which holds the firmware's own data."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from casehard.image.elf import SHF_ALLOC, SHT_NOBITS
from casehard.image.image import Image, Section
from casehard.model.errors import InputError
from casehard.model.memory import BANK
from casehard.model.options import Options
from casehard.model.ranges import ADDRESS_SPACE, Range, align_down, align_up, covered, merged, without
from casehard.planning.flash_use import PAGE, used_addresses
from casehard.rewriter.program import Program

SAME_IMAGE = 4096  # a load range further from the code than this holds settings, not the program
_ERASED = re.compile(rb"\xff{%d,}" % (3 * PAGE))
_OWN_FLASH = 256 << 10  # an image at a multiple of this may be the first in its flash
_PADDING = 8
KIB = 1024
# In kilobytes, from the catalogue of parts: with at least this much RAM, hardly a part has less than that much flash.
# The largest RAMs come with a small flash that only starts an external one, as on the STM32F730.
_LEAST_FLASH = ((256, 64), (80, 128), (36, 64), (16, 32), (5, 16), (2, 8), (0, 4))


class Limit(NamedTuple):
    """Where spare flash ends, and why."""

    address: int
    cause: str
    is_assumed: bool = False  # as no part is known
    is_in_use: bool = False  # the firmware accesses what follows


@dataclass(frozen=True)
class SpareFlash:
    spans: tuple[Range, ...]
    limit: Limit | None = None  # where they end, unless the user has named them

    @property
    def assumptions(self) -> list[str]:
        if self.limit is None:
            return []
        where = ", ".join(map(str, self.spans[:1])) or "no flash"
        return [f"{where}, behind the image, is free for the added code; {self.limit.cause} (--spare-flash)"]


def reserves_flash(image: Image, section: Section) -> bool:
    """Returns whether this is an unloaded section just behind the image."""
    near_code = any(abs(section.address - span.start) < span.size + BANK for span in image.executable)
    return (
        section.type == SHT_NOBITS
        and near_code
        and section.address < 0x2000_0000
        and section.address >> 24 == image.loaded[0].start >> 24
    )


def _erased(image: Image) -> list[Range]:
    """Returns the long runs of erased flash in a dump. They end with a page, unlike an array that holds the same bytes.

    The first page of each is left out, as the data before it may end in those bytes.
    """
    runs = (
        Range(*match.span()).shifted(span.start)
        for span in (image.loaded if image.format != "elf" else ())
        for match in _ERASED.finditer(image.read(span.start, span.size))
    )
    return [Range(align_up(run.start + PAGE, PAGE), run.end) for run in runs if run.end % PAGE == 0]


def sector_at(options: Options, address: int) -> Range:
    """Returns what one erase of that address clears. With no part, that is a page."""
    for span, size in options.facts.sectors if options.facts else ():
        if address in span:
            return Range(0, size).shifted(span.start + align_down(address - span.start, size))
    return Range(0, PAGE).shifted(align_down(address, PAGE))


def least_flash(used: int, ram: int) -> int:
    """Returns the smallest flash that a part can have with `used` bytes in it, and that much RAM.

    Sizes are powers of two, or one and a half times that.
    """
    power = 1 << (used - 1).bit_length()
    smallest = power * 3 // 4 if power * 3 // 4 >= used else power
    return max(smallest, next(flash for least_ram, flash in _LEAST_FLASH if ram // KIB >= least_ram) * KIB)


def _end_of_flash(options: Options, code: Range, ram_size: int) -> Limit:
    """Returns where flash ends: as declared, or else in the smallest part that could run the image."""
    if options.flash:
        end = next((span.end for span in merged(options.flash) if code.end - 1 in span), code.end)
        return Limit(end, "the flash ends there")
    bases = {align_down(code.start, BANK), align_down(code.start, _OWN_FLASH)}
    end = min(base + least_flash(code.end - base, ram_size) for base in bases)
    return Limit(min(end, ADDRESS_SPACE), "the smallest part that could run the image has no more", is_assumed=True)


def _neighbours(program: Program, options: Options, taken: list[Range], start: int) -> Iterator[Limit]:
    """Yields each place behind `start` where something other than spare flash begins."""
    image = program.image
    reserved = (
        section.span for section in image.sections if section.flags & SHF_ALLOC and reserves_flash(image, section)
    )
    kinds = (
        (taken, "the file has other contents there"),
        (reserved, "a section reserves what follows"),
        ((*options.privileged.opened, *options.exempt.external), "the policy names what follows"),
    )
    for spans, cause in kinds:
        yield from (Limit(span.start, cause) for span in spans if span.start >= start)
    for region in options.flash_regions:
        if start - 1 in region:
            yield Limit(region.end, "the image's region in the linker script ends there")


def _given(image: Image, options: Options) -> SpareFlash:
    """Returns the spare flash that the user has named, once it is known to be free."""
    filled = without(image.loaded, _erased(image))
    for span in options.spare_flash:
        if any(map(span.overlaps, filled)):
            raise InputError(f"--spare-flash {span} overlaps bytes that the image loads")
        if options.flash and not covered(span, options.flash):
            raise InputError(f"--spare-flash {span} lies outside --flash")
    return SpareFlash(tuple(without(options.spare_flash, options.facts.boot_words if options.facts else ())))


def _past_overruns(program: Program, end: int) -> int:
    """Returns the first address behind the image that its code does not read.

    Code that reads on, because it copies whole pages or indexes the last table too far, must find the same bytes there.
    No other data shares the image's last page.
    """
    reads = merged(span for spans in program.evidence.reads.values() for span in spans)
    last = max(end, align_up(end, PAGE) - 1)
    reach = max((span.end for span in reads if span.start <= last), default=end)
    return align_up(reach, PAGE if reach - end > _PADDING else _PADDING) if reach > end else end


def find_spare_flash(program: Program, options: Options, ram_size: int) -> SpareFlash:
    """Returns the flash from the end of the image up to the first sign of other use.

    `ram_size` is the RAM that the image shows, from which the size of an unnamed part is guessed.
    """
    image = program.image
    if options.spare_flash:
        return _given(image, options)
    taken = without(image.loaded, _erased(image))
    code, file = (
        next(span for span in merged(spans, SAME_IMAGE) if program.vector_table.start in span)
        for spans in (taken, image.loaded)
    )
    start = _past_overruns(program, code.end)
    limit = min([_end_of_flash(options, file, ram_size), *_neighbours(program, options, taken, code.end)])
    for address, cause in sorted(used_addresses(program, Range(start, limit.address)).items())[:1]:
        sector = sector_at(options, address).start
        limit = Limit(sector if sector >= start else max(start, align_down(address, PAGE)), cause, is_in_use=True)
    # A word of data may look like the address of a page by chance, so it costs only that page.
    pages = (at for at in program.mentioned if start >= BANK and start <= at < limit.address and at % PAGE == 0)
    holes = [Range(page, page + min(page & -page, SAME_IMAGE)) for page in pages]
    # So may a mask that the boot test saw go to a device, in flash at address 0.
    holes += [
        sector_at(options, at) for span in program.evidence.flash_written for at in range(span.start, span.end, PAGE)
    ]
    holes += [whole for hole in holes if (whole := sector_at(options, hole.start)).start == hole.start]
    holes += options.facts.boot_words if options.facts else ()
    return SpareFlash(tuple(without([Range(start, limit.address)], holes)), limit)


def data_pages(image: Image, options: Options) -> list[Range]:
    """Returns the whole pages of declared flash that are neither loaded nor declared spare."""
    free = without(
        options.flash if options.spare_flash else (),
        [*merged(image.loaded, SAME_IMAGE), *options.spare_flash, *options.exempt.external],
    )
    pages = (Range(align_up(span.start, PAGE), align_down(span.end, PAGE)) for span in free)
    return [span for span in pages if span.start < span.end]
