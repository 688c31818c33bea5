"""The companion ELF: it holds the manifest, for which HEX and the like have no room, beside the same bytes."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from casehard.image import files
from casehard.image.image import Image
from casehard.model import enclaves, manifest
from casehard.model.errors import InputError
from casehard.model.ranges import without


def companion_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.elf")


def loads_the_same(data: bytes, path: Path, companion: Image) -> bool:
    """Bytes beyond the companion's must be erased flash, as a format's padding is. They may be masked."""
    image = files.parse(data, str(path), raw_base=companion.loaded[0].start, is_masked=True)
    padding = (image.read(span.start, span.size) for span in without(image.loaded, companion.loaded))
    same = (image.read(span.start, span.size) == companion.read(span.start, span.size) for span in companion.loaded)
    return all(same) and not any(run.strip(b"\xff") for run in padding)


def matching_companion(data: bytes, path: Path) -> bytes | None:
    """The companion's file, if there is one and it describes these very bytes."""
    with suppress(InputError):
        found = files.read_bytes(companion_path(path))
        companion = files.parse(found, str(companion_path(path)))
        if any(map(companion.section, (manifest.SECTION, enclaves.SECTION))) and loads_the_same(data, path, companion):
            return found
    return None
