"""Where flash and RAM come from: the user, the manifest or the image's bytes; and what is then assumed of them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from casehard.image.image import Image
from casehard.isa.thumb.system import OUTER_DEVICES
from casehard.model.memory import MemoryMap
from casehard.model.options import CORTEX_M, Options
from casehard.model.ranges import Range, align_down, common, merged, without

_BANK = 16 << 20  # parts put each memory, and each alias of one, in a block of its own
_SPLIT_RAM = Range(0x1FF0_0000, 0x2100_0000)  # some parts have one RAM on both sides of 0x20000000
_SAME_FLASH = 4096


def _bank(address: int) -> Range:
    start = align_down(address, _BANK)
    return _SPLIT_RAM if address in _SPLIT_RAM else Range(start, start + _BANK)


def from_bytes(image: Image, hinted: MemoryMap, opened: Sequence[Range], never_ram: Sequence[Range] = ()) -> MemoryMap:
    """Returns a map whose flash is what the image loads, and whose RAM is what is `opened` in the banks that it uses.

    The stack, guard, shadow and records stay as hinted: the verifier checks them against the code.
    """
    flash = merged(image.loaded, _SAME_FLASH)
    variables = without((segment.running for segment in image.segments), flash)
    used = merged([*variables, hinted.stack, *hinted.secret])
    banks = [_bank(address) for span in used for address in (span.start, span.end - 1)]
    in_banks = common([*opened, *hinted.protected], banks)
    ram = without([*used, *in_banks], [*flash, *never_ram])
    return replace(hinted, flash=tuple(flash), ram=tuple(ram))


def declared_map(hinted: MemoryMap, options: Options, arch: str) -> MemoryMap:
    """Returns the map, with what the options or their part declare in place of the hints.

    A hint still counts where it names a mirror of declared RAM, or devices where a Cortex-M has nothing else.
    The verifier checks those against the part's mirrors.
    """
    ram, devices = merged([*(options.ram or hinted.ram), *options.spare_ram]), list(options.devices)
    if options.facts:
        mirrors = options.facts.aliases(ram)
        ram = merged([*ram, *common(hinted.ram, mirrors)])
        devices += common(hinted.devices, mirrors)
    if arch in CORTEX_M and (options.devices or options.facts):
        devices = common(hinted.devices, [*devices, *OUTER_DEVICES])
    elif not options.devices:
        devices = list(hinted.devices)
    flash = merged(options.flash) or hinted.flash
    return replace(hinted, flash=tuple(flash), ram=tuple(ram), devices=tuple(merged(devices)))


def map_assumptions(memory: MemoryMap, options: Options, arch: str, source: str) -> Iterator[str]:
    """Yields what is assumed of the memory. `source` says what gave the ranges that the options lack."""
    flash, ram = ("as given" if given else f"from {source}" for given in (options.flash, options.ram))
    yield f"flash is {', '.join(map(str, memory.flash))} ({flash}), and cannot be written"
    yield f"RAM is {', '.join(map(str, memory.ram))} ({ram}), and no part of it mirrors another"
    if part := options.facts:
        yield f"the part is {part.name}, with the mirrors and the ROM that are known of it"
    known = [*part.devices, *part.aliases(part.ram)] if part else []
    if arch in CORTEX_M and (others := without(memory.devices, known)):
        is_declared = options.devices and not without(others, options.devices)
        origin = "as given" if is_declared else f"from {source}"
        yield f"there are devices at {', '.join(map(str, others))} ({origin}), and no mirror of memory"
