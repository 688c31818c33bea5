"""Tells which of a script's regions are flash and which are RAM."""

from __future__ import annotations

import re
from dataclasses import replace
from enum import Enum, auto
from pathlib import Path

from casehard.linker_scripts.reader import Region, read_script
from casehard.model.errors import InputError
from casehard.model.options import Options
from casehard.model.ranges import Range, without


class Kind(Enum):
    FLASH = auto()
    RAM = auto()
    NEITHER = auto()


_NO_MEMORY = re.compile(r"periph|mmio|^io$|^idt_list$")  # Zephyr's list of interrupts is never loaded
_KEEPS_ITS_CONTENTS = re.compile(r"flash|(?<!f)rom|nvm|otp|uicr|fuse")
_BY_NAME = (
    (re.compile(r"(?<!prog)(?<!pa)ram|tcm|ccm|ddr|stack|heap|bss|noinit|scratch"), Kind.RAM),
    (re.compile(r"text|code|boot|vector|program|xip"), Kind.FLASH),
)
# The Code and SRAM areas of the Cortex-M map. Vendors put either kind between these two.
_BY_ADDRESS = ((Range(0, 0x1000_0000), Kind.FLASH), (Range(0x2000_0000, 0x4000_0000), Kind.RAM))


def _kind(region: Region) -> Kind:
    """Tells flash from RAM by a region's attributes, or else by its name, or else by its address."""
    name, granted = region.name.lower(), "".join(region.attributes.split("!")[::2])
    if _NO_MEMORY.search(name):
        return Kind.NEITHER
    if "w" in granted:  # `FLASH (rwx)` is common, and a shadow stack must not go there
        return Kind.FLASH if _KEEPS_ITS_CONTENTS.search(name) and "ram" not in name else Kind.RAM
    if "r" in granted or "x" in granted:
        return Kind.FLASH
    if _KEEPS_ITS_CONTENTS.search(name) and not _BY_NAME[0][0].search(name):
        return Kind.FLASH
    kinds = [kind for pattern, kind in _BY_NAME if pattern.search(name)]
    kinds += [kind for area, kind in _BY_ADDRESS if area.covers(region.span)]
    if not kinds:
        raise InputError(
            f"{region.place}: cannot tell whether {region.name:.60} is flash or RAM; "
            "give it the attributes (rx) or (rw), or list it with --flash or --ram"
        )
    return kinds[0]


def with_memories(options: Options, path: Path) -> Options:
    """Fills in flash and RAM, where the options leave them open."""
    regions = read_script(path).regions
    options = replace(options, flash_regions=tuple(region.span for region in regions))
    if options.flash and options.ram:
        return options
    given = [*options.flash, *options.ram]
    kinds = {region: _kind(region) for region in regions if without([region.span], given)}
    flash, ram = ([region for region in kinds if kinds[region] is kind] for kind in (Kind.FLASH, Kind.RAM))
    for region in ram if not given else ():
        if other := next((other for other in flash if other.span.overlaps(region.span)), None):
            raise InputError(
                f"{region.place}: the RAM {region.name:.60} overlaps the flash {other.name:.60}; "
                "settle it with --flash or --ram"
            )
    return replace(
        options,
        flash=options.flash or tuple(without((region.span for region in flash), [*given, *options.spare_ram])),
        ram=options.ram or tuple(without((region.span for region in ram), [*given, *options.spare_flash])),
    )
