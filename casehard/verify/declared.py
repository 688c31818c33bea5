"""Where flash, RAM and the part come from: the user, the manifest or the image's bytes; and what is then assumed."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from casehard.image.image import Image
from casehard.isa.thumb.system import OUTER_DEVICES
from casehard.model.errors import InputError
from casehard.model.manifest import Manifest
from casehard.model.memory import MemoryMap
from casehard.model.options import CORTEX_M, Options
from casehard.model.ranges import common, merged, without
from casehard.parts import catalogue
from casehard.parts.fitting import fitted


def with_part(options: Options, image: Image, hints: Manifest | None) -> Options:
    """Returns the options, with the part's ROM as external code.

    Whoever takes the memory map from the manifest also takes the part that it names, from `hints`. A part that
    contradicts the image is ignored: its ROM may lie where the true part shows RAM or the image's own code.
    """
    if options.facts is None and hints and hints.part and hints.part in catalogue.names():
        with suppress(InputError):
            named = Options(facts=catalogue.named(hints.part), flash=hints.memory.flash, ram=hints.memory.ram)
            named, _ = fitted(named, image, lambda: hints.arch)
            options = replace(options, facts=named.facts, exempt=replace(options.exempt, rom=named.exempt.rom))
    return replace(options, exempt=options.exempt.with_external(options.exempt.rom))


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
    """Yields what is assumed of the memory. `options` are those of `with_part`, and `source` gave what they lack."""
    flash, ram = ("as given" if given else f"from {source}" for given in (options.flash, options.ram))
    yield f"flash is {', '.join(map(str, memory.flash))} ({flash}), and cannot be written"
    yield f"RAM is {', '.join(map(str, memory.ram))} ({ram}), and no part of it mirrors another"
    if part := options.facts:
        yield f"the part is {part.name}, with the mirrors and the ROM that are known of it"
    known = [*part.devices, *part.aliases(part.ram)] if part else []
    if arch in CORTEX_M and (others := without(memory.devices, known)):
        yield f"there are devices at {', '.join(map(str, others))}, and no mirror of memory"
