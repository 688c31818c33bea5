"""The companion ELF: it holds the manifest, for which HEX and the like have no room, beside the same bytes."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from casehard.image import elf, files
from casehard.image.containers import DfuFacts, HexFacts
from casehard.image.image import Image
from casehard.image.raw import ERASED
from casehard.image.uf2 import PAGE
from casehard.model import enclaves, manifest
from casehard.model.errors import InputError
from casehard.model.ranges import Range, align_down, align_up, without


def companion_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.elf")


def _padding(image: Image, companion: Image) -> list[Range]:
    """Where the file's format has no choice but to hold erased flash that the companion lacks."""
    if image.format == "uf2":
        return [Range(align_down(span.start, PAGE), align_up(span.end, PAGE)) for span in companion.loaded]
    if image.format == "raw" or (isinstance(image.container, DfuFacts) and not image.container.targets):
        return [Range(companion.loaded[0].start, companion.loaded[-1].end)]
    return []


def _names_entry(image: Image) -> bool:
    if isinstance(image.container, HexFacts):
        return image.container.start_type is not None
    return image.format == "srec" and image.entry not in (0, image.loaded[0].start)  # the record cannot be left out


def difference(data: bytes, path: Path, companion: Image) -> str | None:
    """Says how a programmer would write this file otherwise than its companion, if it would."""
    image = files.parse(data, str(path), raw_base=companion.loaded[0].start, is_masked=True)
    for span in companion.loaded:
        if image.read(span.start, span.size) != companion.read(span.start, span.size):
            return f"they load other bytes within {span}"
    further = without(image.loaded, companion.loaded)
    unerased = [span for span in further if image.read(span.start, span.size).strip(ERASED)]
    if surplus := unerased or without(further, _padding(image, companion)):
        return f"only {path.name} loads {surplus[0]}"
    if _names_entry(image) and image.entry != companion.entry:
        return f"they start at {image.entry:#010x} and at {companion.entry:#010x}"
    return None


def read_companion(path: Path) -> tuple[bytes, Image] | None:
    """The bytes and the image of the companion, if a file that casehard wrote has its name."""
    with suppress(InputError):
        data = files.read_bytes(companion_path(path))
        image = files.parse(data, str(companion_path(path)))
        if any(map(image.section, (manifest.SECTION, enclaves.SECTION))):
            return data, image
    return None


def matching_companion(data: bytes, path: Path) -> bytes | None:
    """The companion's file, if there is one and it describes these very bytes. An ELF file speaks for itself."""
    with suppress(InputError):
        found = None if data.startswith(elf.MAGIC) else read_companion(path)
        if found and not difference(data, path, found[1]):
            return found[0]
    return None


def why_no_companion(path: Path) -> str | None:
    """Says why the manifest of a file that is not ELF could not be taken from its companion."""
    with suppress(InputError):
        data, name = files.read_bytes(path), companion_path(path)
        if data.startswith(elf.MAGIC):
            return None
        if found := read_companion(path):
            cause = difference(data, path, found[1])
            return cause and f"its companion {name} does not match it: {cause}"
        return f"its companion {name}, which harden writes, {'has none' if os.path.lexists(name) else 'is missing'}"
    return None
