"""The text of a policy file, and the line on which a key stands."""

from __future__ import annotations

import os
import tomllib
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from casehard.image import files
from casehard.model.errors import InputError, Key, PolicyKeyError
from casehard.model.text import open_text

LARGEST_POLICY = 4 << 20
_LONGEST_VALUE = 500  # lines; beyond it, an error names the key alone


def decode(data: bytes) -> str:
    if len(data) > LARGEST_POLICY:
        raise InputError(f"the file has {len(data)} bytes; the limit is {LARGEST_POLICY >> 20} MB")
    try:
        return open_text(data, errors="strict").read().rstrip("\x1a")
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise InputError(f"line {line} is not UTF-8; save the file in that encoding") from error


def _has(table: Any, key: Key) -> bool:
    try:
        for part in key:
            table = table[part]
    except (LookupError, TypeError):
        return False
    return True


def line_of(text: str, key: Key) -> int | None:
    """tomllib gives no positions, so this finds the shortest start of the file that holds the key."""
    lines = text.split("\n")

    def holds(count: int) -> bool:
        for end in range(count, min(count + _LONGEST_VALUE, len(lines)) + 1):
            with suppress(tomllib.TOMLDecodeError):  # in the middle of a value
                return _has(tomllib.loads("\n".join(lines[:end])), key)
        raise LookupError

    with suppress(LookupError):
        return bisect_left(range(len(lines) + 1), True, key=holds) if holds(len(lines)) else None
    return None


@contextmanager
def with_lines(paths: Iterable[str | os.PathLike[str]]) -> Iterator[None]:
    """Adds the file and the line to an error about a key. `paths` start with the file that extends the others."""
    try:
        yield
    except PolicyKeyError as error:
        texts = {path: decode(files.read_bytes(Path(path))) for path in paths}
        for length in range(len(error.key), 0, -1):  # for a key that is missing, its table
            for path, text in texts.items():
                if line := line_of(text, error.key[:length]):
                    raise InputError(f"{os.fspath(path)}:{line}: {error}") from error
        raise
