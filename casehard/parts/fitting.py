"""Fits a part to an image: the variant, the core, and the addresses at which the image sees each memory."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from casehard.image.elf import SHF_ALLOC
from casehard.image.image import Image
from casehard.isa.thumb.vectors import find_table
from casehard.model import manifest
from casehard.model.errors import InputError
from casehard.model.memory import BANK
from casehard.model.options import CORTEX_M, Options
from casehard.model.part import Mirror, Part, Sectors
from casehard.model.ranges import Range, common, merged, without
from casehard.parts import catalogue

# Where a Cortex-M's map leaves room for the board's own memories, and for backup RAM among the peripherals.
_BOARD = Range(0x4000_0000, 0xE000_0000)
_SMALLEST_EXTERNAL_FLASH = 256 << 10
_LARGEST_SETTINGS = 4096
_RUNS = {  # the code that each core can run
    "armv6m": ("armv6m",),
    "armv7m": ("armv6m", "armv7m"),
    "armv7em": ("armv6m", "armv7m", "armv7em"),
    "armv8m": CORTEX_M,
}


class _Uses:
    """What an image shows of the memory that it was linked for, before it is lifted."""

    def __init__(self, image: Image, is_cortex_m: bool) -> None:
        self.image = image
        table = find_table(image.number, image.loaded, []) if is_cortex_m else None
        self.first_sp = image.number(table.start) if table else None
        self.start = table.start if table else image.entry & ~1
        running = (section.span for section in image.sections if section.flags & SHF_ALLOC)
        self.sections = without(running, image.loaded)
        self.is_programmed_by_address = image.format not in ("raw", "dfu") and not image.section(manifest.SECTION)

    def holds_stack(self, span: Range) -> bool:
        return self.first_sp is not None and self.first_sp - 4 in span

    def occupies(self, span: Range) -> bool:
        return self.holds_stack(span) or any(map(span.overlaps, (*self.sections, *self.image.loaded)))

    def pointers_into(self, span: Range) -> int:
        """Counts the different words that may point there. A power of two is taken for a mask."""
        runs = (self.image.read(run.start + -run.start % 4, run.size) for run in self.image.loaded)
        words = (word for run in runs for (word,) in struct.iter_unpack("<I", run[: len(run) & ~3]))
        return len({word for word in words if word in span and word & (word - 1)})


def _lives_in(mirror: Mirror, part: Part, uses: _Uses) -> bool:
    """Whether the image was linked for a mirror's addresses, and not for those of the memory that it shows."""
    if mirror.span.start == 0 and common([mirror.shown], part.flash) and uses.is_programmed_by_address:
        return False  # flash is only shown at 0 for the reset, and cannot be programmed there
    if uses.occupies(mirror.shown) or uses.occupies(mirror.span):
        return not uses.occupies(mirror.shown)
    # A file without sections shows only its pointers. A mirror that joins two banks is the one that linkers are given.
    joins_banks = any(mirror.span.end == bank.start for bank in part.ram)
    return joins_banks and not uses.sections and uses.pointers_into(mirror.span) > uses.pointers_into(mirror.shown)


def _moved_into(mirror: Mirror, part: Part, is_flash: bool) -> Part:
    """The part, with the mirror as the memory's address, and the old address as a mirror."""
    distance = mirror.span.start - mirror.of

    def moved(spans: tuple[Range, ...]) -> tuple[Range, ...]:
        inside = (piece.shifted(distance) for piece in common(spans, [mirror.shown]))
        return tuple(merged([*without(spans, [mirror.shown]), *inside]))

    def turned(mirrors: tuple[Mirror, ...]) -> Iterator[Mirror]:
        for other in mirrors:
            if other == mirror:
                yield Mirror(mirror.shown, mirror.span.start)
            else:
                yield Mirror(other.span, other.of + distance) if other.of in mirror.shown else other

    flash, ram = moved(part.flash), moved(part.ram)
    if is_flash:  # also RAM that a boot ROM has filled with the image, which must not be written either
        flash, ram = tuple(merged([*flash, mirror.span])), tuple(without(ram, [mirror.span]))
    return replace(
        part,
        flash=flash,
        ram=ram,
        sectors=tuple(Sectors(piece, size) for span, size in part.sectors for piece in moved((span,))),
        mirrors=tuple(turned(part.mirrors)),
        striped=tuple(turned(part.striped)),
        rom_ram=moved(part.rom_ram),
        boot_words=moved(part.boot_words),
        off_at_reset=moved(part.off_at_reset),
    )


def _as_seen(part: Part, uses: _Uses, options: Options) -> Part:
    """The part, with each memory at the addresses that the image or the options use for it."""
    for span in [mirror.span for mirror in (*part.mirrors, *part.striped)]:
        mirror = next(mirror for mirror in (*part.mirrors, *part.striped) if mirror.span == span)
        is_declared = common([span], options.ram) and not common([mirror.shown], options.ram)
        if is_declared or _lives_in(mirror, part, uses):
            part = _moved_into(mirror, part, is_flash=uses.start in span)
    return part


def _on_core(part: Part, needed: str | None, uses: _Uses) -> Part:
    """The part, with the core that runs the image as its first: the one that matches, or else any that can."""
    cores = [part.arch, *part.other_cores]
    able = [core for core in cores if needed is None or needed in _RUNS.get(core, (core,))]
    if not able:
        present = " and ".join(dict.fromkeys(cores))
        raise InputError(f"the code at {uses.start:#010x} is for {needed}, but {part.name} has {present}")
    arch = needed if needed in able else able[0]
    cores.remove(arch)
    if needed == "armv6m" and arch == "armv8m":  # the core may be a Cortex-M23, which lacks most of Thumb-2
        arch = needed
    return replace(part, arch=arch, other_cores=tuple(cores))


def _listed(spans: tuple[Range, ...]) -> str:
    return ", ".join(map(str, spans)) or "none"


def holds_settings(span: Range, memories: Sequence[Range]) -> bool:
    """Whether these loaded bytes look like configuration words.

    Configuration words are few, and lie far from every memory. No table lists them all.
    """
    around = Range(span.start - BANK, span.end + BANK)
    return span.size <= _LARGEST_SETTINGS and not common([around], memories)


def _require_fit(part: Part, uses: _Uses, options: Options) -> None:
    """Raises InputError if the image or the options use memory that the part does not have."""
    board = [_BOARD] if part.arch in CORTEX_M else []
    declared = [*options.flash, *options.ram, *options.spare_flash, *options.spare_ram]
    memory = [*part.aliases([*part.flash, *part.ram]), *part.settings]
    beside_code = (span for span in uses.image.loaded if uses.start not in span)
    settings = [*part.settings, *(span for span in beside_code if holds_settings(span, [*part.flash, *part.ram]))]
    for kind, given, own in (
        ("flash", (*options.flash, *options.spare_flash), part.flash),
        ("RAM", (*options.ram, *options.spare_ram), part.ram),
    ):
        if beyond := without(given, [*part.aliases(own), *settings, *board]):
            raise InputError(
                f"{beyond[0]} is given as {kind}, but the {kind} of {part.name} is {_listed(own)}; "
                "a policy's [part] can add to it"
            )
    has_flash = f"the flash of {part.name} is {_listed(part.flash)}"
    has_ram = f"the RAM of {part.name} is {_listed(part.ram)}"
    if outside := without(uses.image.loaded, [*part.flash, *part.aliases(part.ram), *settings, *declared]):
        raise InputError(f"the image loads {outside[0].start:#010x}, but {has_flash}")
    if uses.first_sp and without([Range(uses.first_sp - 4, uses.first_sp)], [*part.aliases(part.ram), *declared]):
        raise InputError(f"the image's stack starts at {uses.first_sp:#010x}, but {has_ram}")
    if outside := without(uses.sections, [*memory, *board, *part.devices, *part.rom]):
        raise InputError(f"the image has a section at {outside[0].start:#010x}, but {has_ram}")


def _flash(part: Part, uses: _Uses, assumptions: list[str]) -> list[Range]:
    """The flash that may be used.

    Where it is external, only the board knows its size. Flash chips come in powers of two, so the board has at least
    the next one above the image's size.
    """
    flash = list(part.flash)
    window = next((span for span in flash if uses.start in span), None)
    if part.external_flash and window:
        used = common(uses.image.loaded, [window])[-1].end - window.start
        size = min(window.size, max(_SMALLEST_EXTERNAL_FLASH, 1 << (used - 1).bit_length()))
        flash = [Range(window.start, window.start + size)]
        assumptions.append(f"the board has at least {size >> 10} KB of flash (--flash)")
    elif part.external_flash:
        flash = []
    return merged([*flash, *without(uses.image.loaded, part.aliases(part.ram))])


def _ram(part: Part, uses: _Uses, assumptions: list[str]) -> list[Range]:
    """The RAM that may be used. If the part's family is not known, that is only the banks that the image occupies."""
    if part.family_known:
        return merged([*part.ram, *common(uses.sections, part.aliases(part.ram))])
    banks = [bank for bank in part.ram if uses.occupies(bank)] or list(part.ram[:1])
    assumptions.append(
        f"only the core and memories of {part.name} are known: it is taken to have no protection unit or ROM, "
        f"and no RAM but {_listed(tuple(banks))}, as another bank may be a mirror (a policy's [part])"
    )
    return banks


def _out_of_reach(part: Part, ram: Sequence[Range], uses: _Uses) -> list[Range]:
    """RAM that the boot stub cannot count on, beside what the part lists."""
    in_two_places = part.aliases(common(ram, (mirror.span for mirror in (*part.mirrors, *part.striped))))
    # The firmware must first set up the controller of the board's RAM, unless its stack shows that to be done.
    on_board = [span for span in without(ram, part.aliases(part.ram)) if not uses.holds_stack(span)]
    # Where either core could run the image, a bank that it leaves alone may be wired only to the other.
    is_ambiguous = any(part.arch in _RUNS.get(core, (core,)) for core in part.other_cores)
    of_other_core = [bank for bank in part.ram if is_ambiguous and not uses.occupies(bank)]
    return [*in_two_places, *on_board, *of_other_core]


def fitted(options: Options, image: Image, needed_arch: Callable[[], str | None]) -> tuple[Options, list[str]]:
    """The options with the part's facts, core, flash and RAM, and what was assumed to choose them.

    What the options give already narrows the part. Raises InputError where the image or the options contradict it.
    """
    if image.object_file or not (choices := catalogue.choices(options)):
        return replace(options, exempt=replace(options.exempt, ram=options.ram)), []
    needed = options.arch or needed_arch()
    uses = _Uses(image, (needed or choices[0].arch) in CORTEX_M)
    for choice in choices:
        part = _as_seen(_on_core(choice, needed, uses), uses, options)
        try:
            _require_fit(part, uses, options)
            break
        except InputError:
            if choice is choices[-1]:
                raise
    assumptions = []
    if len({(other.flash, other.ram) for other in choices}) > 1:
        assumptions.append(f"the part is {part.name}, the smallest {options.part} that the image fits (--part)")
    flash = options.flash or tuple(_flash(part, uses, assumptions))
    ram = options.ram or tuple(_ram(part, uses, assumptions))
    taken = part.aliases([*flash, *ram, *options.spare_flash, *options.spare_ram, *image.loaded])
    rom = tuple(span for span in part.rom if not common([span], [*flash, *image.loaded, *uses.sections]))
    options = replace(
        options,
        part=part.name,
        facts=replace(part, off_at_reset=tuple(merged([*part.off_at_reset, *_out_of_reach(part, ram, uses)]))),
        arch=part.arch,
        flash=flash,
        ram=ram,
        devices=tuple(merged([*options.devices, *without(part.devices, taken)])),
        exempt=replace(options.exempt, rom=rom, rom_calls_back=part.rom_calls_back, ram=ram),
    )
    return options, assumptions
