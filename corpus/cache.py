"""Folders that are made once, and anew when what they are made from changes."""

from __future__ import annotations

import hashlib
import sys
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path


def stamp_of(inputs: Iterable[Path]) -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(inputs))).hexdigest()[:8]


def made_once(folder: Path, make: Callable[[Path], None]) -> Path:
    """Returns the folder, after `make` has filled it if it was missing. It appears whole or not at all."""
    sys.audit("corpus.made_once", folder)  # tells the tests who needs a build, even if it is cached
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            (work := Path(scratch, "work")).mkdir()
            make(work)
            with suppress(OSError):  # another process got there first
                work.rename(folder)
    return folder
