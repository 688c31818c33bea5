"""What all pipelines start with."""

from __future__ import annotations

import gc
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from casehard.image import files
from casehard.model.options import Options
from casehard.survey.subject import Subject
from casehard.survey.twins import matching_twin

PathLike = str | os.PathLike[str]
Progress = Callable[[str], None]


def silent(stage: str) -> None:
    """The default for `progress`."""


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """A lift or a scan builds millions of objects that all stay alive, and the collector would keep visiting them."""
    thresholds = gc.get_threshold()
    gc.set_threshold(1_000_000, *thresholds[1:])
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def read_image(path: Path) -> bytes:
    data = files.read_bytes(path)
    return matching_twin(data, path) or data


def open_subject(image: PathLike, options: Options, trusts_manifest: bool = False) -> Subject:
    """With an architecture and no base, a file of no known format is a raw image at address 0."""
    assumes_base = options.base is None and options.arch is not None
    options = replace(options, base=0) if assumes_base else options
    subject = Subject.parse(read_image(Path(image)), os.fspath(image), options, trusts_manifest)
    if assumes_base and subject.image.format == "raw":
        subject.assumptions.append("the file is a raw image, loaded at address 0 (--base)")
    return subject
