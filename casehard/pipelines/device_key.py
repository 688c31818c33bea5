"""The key file that an output is made for."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from casehard.image import files
from casehard.sealing import keys


class DeviceKey:
    """A key file, read or newly made. A new one is written only with the image, so a refusal leaves nothing behind."""

    def __init__(self, path: Path, *others: Path) -> None:
        self.path = path
        self._is_new = not os.path.lexists(self.path)
        self.key = keys.new_key() if self._is_new else keys.read_key(self.path)
        if self._is_new:
            files.check_destination(self.path, *others)

    def notes(self) -> Iterator[str]:
        if self._is_new:
            yield f"{self.path} is a new key; keep it secret, and keep it safe: no other key suits the image"
        elif keys.is_exposed(self.path):
            yield f"other users can read the key {self.path}"

    def keep(self) -> None:
        """Writes the key if it is new."""
        if self._is_new:
            keys.write_key(self.path, self.key)
