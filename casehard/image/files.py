"""Reads images from disk."""

from __future__ import annotations

import stat
from functools import partial
from pathlib import Path, PurePath

from casehard.image import dfu, opaque, uf2
from casehard.image.elf import MAGIC
from casehard.image.elf_reader import read_elf
from casehard.image.image import Image
from casehard.image.intel_hex import read_intel_hex
from casehard.image.object_reader import as_image, is_object, read_object
from casehard.image.raw import UNKNOWN_FORMAT, read_raw
from casehard.image.records import record_format
from casehard.image.s_record import read_s_records
from casehard.model.errors import InputError, error_context, file_errors

LARGEST_FILE = 512 << 20
_NEVER_RAW = (".hex", ".ihex", ".srec", ".s19", ".s28", ".s37", ".mot", ".elf", ".axf")
_MAGICS = {".uf2": "UF2's magic numbers", ".dfu": "a DFU suffix"}
_RECORD_READERS = {"hex": read_intel_hex, "srec": read_s_records}


def read_bytes(path: Path) -> bytes:
    """The bytes of a regular file that is not too large. Raises InputError, and never OSError."""
    with file_errors(f"cannot read {path}"):
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise InputError(f"{path}: not a regular file")
        if status.st_size > LARGEST_FILE:
            raise InputError(f"{path}: the file has {status.st_size} bytes; the limit is {LARGEST_FILE >> 20} MB")
        return path.read_bytes()


def _check_name(data: bytes, path: PurePath) -> None:
    """Rejects a file that would be taken as raw, although its name or first bytes say that it is something else."""
    if cause := opaque.compression(data):
        raise InputError(cause)
    suffix = path.suffix.lower()
    if suffix in _NEVER_RAW:
        raise InputError(f"{UNKNOWN_FORMAT}, and a name that does not end in {path.suffix}")
    if suffix in _MAGICS:
        raise InputError(f"the file lacks {_MAGICS[suffix]}: it is damaged, or is a raw image and should end in .bin")


def parse(
    data: bytes, path: str, *, raw_base: int | None = None, fallback_base: int | None = None, is_masked: bool = False
) -> Image:
    """Tells the format from the content. `path` only names the image: it is never opened.

    Bytes without addresses load at `raw_base`, or else where their vector table says, or else at `fallback_base`.
    With `is_masked`, they may look random.
    """
    named = PurePath(path)
    place = partial(read_raw, name=named.name, base=raw_base, fallback_base=fallback_base, is_masked=is_masked)
    with error_context(path):
        if not data:
            raise InputError("the file is empty")
        if MAGIC.startswith(data[:4]):
            return as_image(read_object(data), named.name) if is_object(data) else read_elf(data, named.name)
        if data.startswith(uf2.MAGIC):
            return uf2.read_uf2(data, named.name)
        if dfu.is_dfu(data):
            return dfu.read_dfu(data, named.name, place)
        if kind := record_format(data):
            return _RECORD_READERS[kind](data, named.name)
        _check_name(data, named)
        return place(data)


def load(path: Path, *, raw_base: int | None = None) -> Image:
    return parse(read_bytes(path), str(path), raw_base=raw_base)
