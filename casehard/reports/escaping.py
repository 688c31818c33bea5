"""Names, paths and addresses from an image, in forms that every report can carry as plain text."""

from __future__ import annotations

import ntpath
import posixpath
import re
from collections.abc import Iterable
from pathlib import PurePath, PurePosixPath, PureWindowsPath
from urllib.parse import quote

_WINDOWS_ROOT = re.compile(r"[A-Za-z]:[/\\]|\\\\[^/\\]")


def printable(text: str) -> str:
    """Spells out control characters, direction overrides and undecodable bytes. What is left is legal in XML."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def as_lines(lines: Iterable[str]) -> str:
    return "".join(f"{printable(line)}\n" for line in lines)


def hex_address(address: int) -> str:
    return f"{address:#018x}" if address >> 32 else f"{address:#010x}"


def _normal_path(name: str) -> PurePath:
    """A path without `..` and doubled separators.

    Debug information may come from another system, so a path is judged by its look and never opened.
    """
    if _WINDOWS_ROOT.match(name):
        return PureWindowsPath(ntpath.normpath(name))
    return PurePosixPath(posixpath.normpath(re.sub(r"[/\\]+", "/", name)))


def file_uri(name: str, directory: str) -> str:
    """A relative reference for a file under `directory`, and a `file:` URI for any other."""
    root, path = _normal_path(directory), _normal_path(name)
    if not path.anchor:
        path = _normal_path(str(root / path))
    if type(path) is type(root) and path.is_relative_to(root):
        return quote(path.relative_to(root).as_posix(), errors="backslashreplace")
    # A server's name stays in the path (RFC 8089, E.3.2), where any character can be escaped.
    escaped = quote(path.as_posix(), safe="/:", errors="backslashreplace")
    return f"file://{escaped}" if escaped.startswith("/") else f"file:///{escaped}"
