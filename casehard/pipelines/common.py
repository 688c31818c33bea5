"""What all pipelines start with."""

from __future__ import annotations

import gc
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from casehard.image import files
from casehard.model.errors import InputError
from casehard.model.options import Options
from casehard.parts.image_file import ImageFile
from casehard.survey.companion import matching_companion
from casehard.survey.subject import Subject

RARELY = 1_000_000  # allocations between two collections
PathLike = str | os.PathLike[str]
Progress = Callable[[str], None]


def silent(stage: str) -> None:
    """The default for `progress`."""


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """Makes the garbage collector run rarely.

    A lift or a scan builds millions of objects that all stay alive, and the collector would keep visiting them.
    """
    thresholds = gc.get_threshold()
    gc.set_threshold(RARELY, *thresholds[1:])
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def read_image(path: Path) -> bytes:
    """The bytes of a file, or of its companion ELF if that loads the same."""
    data = files.read_bytes(path)
    return matching_companion(data, path) or data


def open_subject(image: PathLike, options: Options, trusts_manifest: bool = False) -> Subject:
    return Subject(read_image(Path(image)), os.fspath(image), options, trusts_manifest, guesses_base=True)


def read_hardened_elf(path: PathLike) -> ImageFile:
    """A hardened image with its sections that are not loaded, which only ELF can hold."""
    name, data = os.fspath(path), read_image(Path(path))
    if not data.startswith(b"\x7fELF"):
        raise InputError(f"{name} is not ELF, and no {name}.elf with the same bytes lies beside it, as harden writes")
    return ImageFile(data, name, Options(), trusts_manifest=True)
