"""What all pipelines start with."""

from __future__ import annotations

import gc
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from casehard.image import files
from casehard.model.options import Options
from casehard.survey.companion import matching_companion
from casehard.survey.subject import Subject

RARELY = 1_000_000  # allocations between two collections
PathLike = str | os.PathLike[str]
Progress = Callable[[str], None]


def silent(stage: str) -> None:
    """The default for `progress`."""


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """A lift or a scan builds millions of objects that all stay alive, and the collector would keep visiting them."""
    thresholds = gc.get_threshold()
    gc.set_threshold(RARELY, *thresholds[1:])
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def read_image(path: Path) -> bytes:
    data = files.read_bytes(path)
    return matching_companion(data, path) or data


def open_subject(image: PathLike, options: Options, trusts_manifest: bool = False) -> Subject:
    return Subject.parse(read_image(Path(image)), os.fspath(image), options, trusts_manifest, guesses_base=True)
