"""The files that are written for a verified image: the output, its companion ELF, and the device's key."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from casehard.image import destinations
from casehard.image.image import Image
from casehard.image.writers import format_for, write_image
from casehard.model.errors import InputError
from casehard.sealing import keys
from casehard.sealing.images import is_sealed
from casehard.survey.companion import companion_path, difference, read_companion


def checked_paths(output: Path, *inputs: Path) -> list[Path]:
    """Returns the names of the output and of its companion, once it is clear that they can be written.

    The user has named only the output, so the companion may replace nothing but an earlier companion.
    """
    destinations.check(output, *inputs)
    if format_for(output) == "elf":
        return [output]
    destinations.check(companion := companion_path(output), output, *inputs)
    if destinations.head(companion, 1) and read_companion(output) is None:
        raise InputError(
            f"cannot write {output}: its companion would replace {companion}, which casehard did not write"
        )
    return [output, companion]


def output_files(output: Path, elf: bytes, checked: Image, original: Image) -> dict[Path, bytes]:
    """The bytes of each file to write: the output and, unless that is ELF, its companion ELF.

    A file in another format is read back, and must load what was verified.
    """
    if (kind := format_for(output)) == "elf":
        return {output: elf}
    if is_sealed(checked):
        raise InputError(f"cannot write {output}: a sealed image is only written as ELF")
    data = write_image(checked, kind, original)
    if difference(data, output, checked):
        raise InputError(f"cannot write {output}: this format would load other bytes than were verified; write HEX")
    return {companion_path(output): elf, output: data}


class DeviceKey:
    """A key file, read or newly made. A new one is written only with the image, so a refusal leaves nothing behind."""

    def __init__(self, path: Path, *others: Path) -> None:
        self.path = path
        self._is_new = not os.path.lexists(self.path)
        self.key = keys.new_key() if self._is_new else keys.read_key(self.path)
        if self._is_new:
            destinations.check(self.path, *others)

    def notes(self) -> Iterator[str]:
        if self._is_new:
            yield f"{self.path} is a new key; keep it secret, and keep it safe: no other key suits the image"
        elif keys.is_exposed(self.path):
            yield f"other users can read the key {self.path}"

    def keep(self) -> None:
        """Writes the key if it is new."""
        if self._is_new:
            keys.write_key(self.path, self.key)


def write_outputs(contents: dict[Path, bytes], device: DeviceKey | None, private: bool = False) -> None:
    """Writes an image's files and its new key: all of them, or none."""
    with destinations.together():
        if device:
            device.keep()
        for path, data in contents.items():
            destinations.write(path, data, private)
