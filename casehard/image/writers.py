"""Writes an image in the format that the output's name asks for."""

from __future__ import annotations

from dataclasses import replace
from pathlib import PurePath

from casehard.image.dfu import write_dfu
from casehard.image.elf_writer import write_elf
from casehard.image.image import Image
from casehard.image.intel_hex import write_intel_hex
from casehard.image.raw import write_raw
from casehard.image.s_record import write_s_records
from casehard.image.uf2 import write_uf2
from casehard.model.errors import InputError
from casehard.model.ranges import ADDRESS_SPACE

_SUFFIXES = {
    "hex": (".hex", ".ihex", ".ihx"),
    "srec": (".srec", ".s19", ".s28", ".s37", ".mot"),
    "raw": (".bin", ".raw"),
    "uf2": (".uf2",),
    "dfu": (".dfu",),
}
_WRITERS = {"hex": write_intel_hex, "srec": write_s_records, "raw": write_raw, "uf2": write_uf2, "dfu": write_dfu}


def format_for(path: PurePath) -> str:
    return next((name for name, suffixes in _SUFFIXES.items() if path.suffix.lower() in suffixes), "elf")


def write_image(image: Image, file_format: str, original: Image) -> bytes:
    """The bytes of the file. `original` is the image as it was read, and gives what its container said."""
    if file_format == "elf":
        return write_elf(replace(image, format=original.format))
    if file_format != "raw" and image.loaded[-1].end > ADDRESS_SPACE:
        raise InputError("the image reaches past the 32-bit addresses of this format; write ELF (.elf) or raw (.bin)")
    return _WRITERS[file_format](image, original)
