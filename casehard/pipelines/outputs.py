"""The files that stand for one verified image."""

from __future__ import annotations

from pathlib import Path

from casehard.image.image import Image
from casehard.image.writers import format_for, write_image
from casehard.model.errors import InputError
from casehard.sealing.images import is_sealed
from casehard.survey.companion import companion_path, loads_the_same


def output_files(output: Path, elf: bytes, checked: Image, original: Image) -> dict[Path, bytes]:
    """The bytes of each file to write: the output and, unless that is ELF, its companion ELF.

    A file in another format is read back, and must load what was verified.
    """
    if (kind := format_for(output)) == "elf":
        return {output: elf}
    if is_sealed(checked):
        raise InputError(f"cannot write {output}: a sealed image is only written as ELF")
    data = write_image(checked, kind, original)
    if not loads_the_same(data, output, checked):
        raise InputError(f"cannot write {output}: this format would load other bytes than were verified; write HEX")
    return {companion_path(output): elf, output: data}
