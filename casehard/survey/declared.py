"""What the verifier is told of a hardened image's part, and what it then assumes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from casehard.image.image import Image
from casehard.model.errors import InputError
from casehard.model.manifest import Manifest
from casehard.model.memory import MemoryMap
from casehard.model.options import CORTEX_M, Options
from casehard.model.ranges import without
from casehard.parts import catalogue
from casehard.parts.fitting import fitted


def for_verifier(options: Options, image: Image, hints: Manifest | None) -> Options:
    """The options, with the part's ROM as external code.

    Whoever takes the memory map from the manifest also takes the part that it names, from `hints`. A part that
    contradicts the image is ignored: its ROM may lie where the true part shows RAM or the image's own code.
    """
    if options.facts is None and hints and hints.part and hints.part in catalogue.names():
        with suppress(InputError):
            named = Options(facts=catalogue.named(hints.part), flash=hints.memory.flash, ram=hints.memory.ram)
            named, _ = fitted(named, image, lambda: hints.arch)
            options = replace(options, facts=named.facts, exempt=replace(options.exempt, rom=named.exempt.rom))
    return replace(options, exempt=options.exempt.with_external(options.exempt.rom))


def part_assumptions(options: Options, memory: MemoryMap, arch: str) -> Iterator[str]:
    """`options` are those of `for_verifier`."""
    part = options.facts
    if part:
        yield f"the part is {part.name}, with the mirrors and the ROM that are known of it"
    known = [*part.devices, *part.aliases(part.ram)] if part else []
    if arch in CORTEX_M and (others := without(memory.devices, known)):
        yield f"there are devices at {', '.join(map(str, others))}, and no mirror of memory"
