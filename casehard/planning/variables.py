"""Where the variables lie: from an ELF file's sections, or else from the addresses that the image names."""

from __future__ import annotations

import string
from collections.abc import Sequence

from casehard.image.elf import SHF_ALLOC, SHT_NOBITS
from casehard.image.image import Image, Section
from casehard.model.memory import BANK
from casehard.model.options import Options
from casehard.model.ranges import Range, align_down, align_up, merged, without
from casehard.planning.flash_use import PAGE
from casehard.planning.heap import mere_heap_ends
from casehard.planning.spare_flash import reserves_flash
from casehard.rewriter.program import Program

_TEXT = string.printable.encode()
_LEAST_ARRAY = 64  # room for the last variable, whose end no address may name


def is_reserve(section: Section) -> bool:
    """Returns whether the section holds no variable, and only sets room aside for the heap or the stack."""
    name = section.name.lower()
    return section.type == SHT_NOBITS and any(word in name for word in ("heap", "stack", "sysmem"))


def is_heap(section: Section) -> bool:
    return is_reserve(section) and "stack" not in section.name.lower()


def ram_sections(image: Image) -> list[Section]:
    """Returns the sections that take room in RAM."""
    in_ram = (section for section in image.sections if section.load_address != section.address)
    return [
        section
        for section in in_ram
        if section.flags & SHF_ALLOC and section.size and not reserves_flash(image, section)
    ]


def linked_variables(image: Image) -> list[Range]:
    """Returns the RAM that an ELF file's sections, or else its segments, give to variables."""
    sections = ram_sections(image)
    if any(section.type == SHT_NOBITS for section in sections):
        return merged(section.span for section in sections if not is_reserve(section))
    return merged(without((segment.running for segment in image.segments), image.loaded))


def pointers_in_data(program: Program) -> set[int]:
    """Returns the words that may point to RAM."""

    def is_text(word: int) -> bool:
        """Returns whether the word may be the end of one string and a space that starts the next."""
        return word >> 16 == 0x2000 and all(byte in _TEXT for byte in (word & 0xFF, word >> 8 & 0xFF))

    def bounds_nothing(word: int) -> bool:
        """Returns whether the word occurs only in pairs, as the start and end of an empty section in a table."""
        if word % PAGE or not 0 <= program.initial_sp - word < BANK:
            return False
        places = {at for at in program.image.occurrences(word.to_bytes(4, "little")) if at % 4 == 0}
        return bool(places) and all(at - 4 in places or at + 4 in places for at in places)

    return {word for word in program.mentioned if word % 4 == 0 and not is_text(word) and not bounds_nothing(word)}


def _hull(named: set[int], limit: int) -> list[Range]:
    """Returns one range over all the named addresses, up to `limit`, or nothing if there are none."""
    return [Range(align_down(min(named), 4), min(align_up(max(named) + _LEAST_ARRAY, 4), limit))] if named else []


def guess_variables(
    program: Program, options: Options, top: int, written: set[int], swept: Sequence[Range]
) -> list[Range]:
    """Returns the RAM that variables are taken to occupy in a file with no sections.

    On each side of the stack, that runs from the lowest address that the image names to the highest. Start-up code
    names both ends of what it copies and clears. Above `top`, the first sp, only code counts, as data holds all numbers
    by chance. Another bank counts only if start-up is seen to clear it up to its last name: otherwise a buffer of any
    size may follow that.
    """
    banks = merged(options.ram) or [Range(align_down(top - 4, BANK), align_up(top, BANK))]
    stack, heap_ends = Range(top - (options.stack or 0), top + 1), mere_heap_ends(program)
    by_code = (program.used_by_code | written) - heap_ends
    by_data = pointers_in_data(program) - heap_ends
    found = []
    for bank in banks:
        named = {address for address in by_code if address in bank and not program.image.read(address, 1)}
        if top - 4 in bank:
            named |= {at for at in by_data if bank.start <= at < top and not program.image.read(at, 1)}
            found += _hull({address for address in named if address < stack.start}, stack.start)
            found += _hull({at for at in named if at > top or (at == top and at in written)}, bank.end)
            continue
        named.discard(bank.end - 4)  # linker scripts name the last word as a heap's limit
        if named and any(span.start < max(named) <= span.end for span in swept):
            found += _hull(named, bank.end)
    return found
