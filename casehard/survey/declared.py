"""What the verifier is told of a hardened image's part, and what it then assumes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from casehard.image.image import Image
from casehard.model.memory import MemoryMap
from casehard.model.options import CORTEX_M, Options
from casehard.model.ranges import without
from casehard.parts import catalogue


def for_verifier(options: Options, image: Image, hinted_part: str | None) -> Options:
    """The options, with the part's ROM as external code.

    Whoever takes the memory map from the manifest also takes the part that it names, as `hinted_part`.
    """
    if options.facts is None and hinted_part and hinted_part in catalogue.names():
        part = catalogue.named(hinted_part)
        rom = [span for span in part.rom if not any(map(span.overlaps, image.loaded))]
        options = replace(options, facts=part, exempt=replace(options.exempt, rom=rom))
    return replace(options, exempt=options.exempt.with_external(options.exempt.rom))


def part_assumptions(options: Options, memory: MemoryMap, arch: str) -> Iterator[str]:
    """`options` are those of `for_verifier`."""
    part = options.facts
    if part:
        yield f"the part is {part.name}, with the mirrors and the ROM that are known of it"
    known = [*part.devices, *part.aliases(part.ram)] if part else []
    if arch in CORTEX_M and (others := without(memory.devices, known)):
        yield f"there are devices at {', '.join(map(str, others))}, and no mirror of memory"
