"""Reads images from disk, and writes files so that a failure leaves the old one whole."""

from __future__ import annotations

import os
import secrets
import stat
from contextlib import suppress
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
from casehard.model.errors import InputError, error_context

KEY_MAGIC = "casehard-key"
LARGEST_FILE = 512 << 20
_NEVER_RAW = (".hex", ".ihex", ".srec", ".s19", ".s28", ".s37", ".mot", ".elf", ".axf")
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
_MAGICS = {".uf2": "UF2's magic numbers", ".dfu": "a DFU suffix"}
_RECORD_READERS = {"hex": read_intel_hex, "srec": read_s_records}


def read_bytes(path: Path) -> bytes:
    """The bytes of a regular file that is not too large. Raises InputError, and never OSError."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise InputError(f"{path}: not a regular file")
        if status.st_size > LARGEST_FILE:
            raise InputError(f"{path}: the file has {status.st_size} bytes; the limit is {LARGEST_FILE >> 20} MB")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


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


def _is_key(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return KEY_MAGIC.encode() in file.read(64).replace(b"\0", b"").lower()[: len(KEY_MAGIC) + 8]
    return False


def check_destination(path: Path, *inputs: Path) -> None:
    """Fails before any long work if `path` cannot take an output."""
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: {path.parent} is not a folder")
    if path.exists() and not path.is_file():
        raise InputError(f"cannot write {path}: it is not a regular file")
    if _is_key(path):
        raise InputError(f"cannot write {path}: it is a device's key")
    for other in inputs:
        if path.resolve() == other.resolve() or (path.exists() and other.exists() and path.samefile(other)):
            raise InputError(f"cannot write {path}: it would replace {other}")


def write_atomically(path: Path, data: bytes, private: bool = False) -> None:
    """Writes a file whole or not at all. Only its owner can read a `private` file."""
    target = path.resolve()
    temporary = target.with_name(f".casehard-{secrets.token_hex(8)}")
    try:
        with os.fdopen(os.open(temporary, _NEW_FILE, 0o600 if private else 0o666), "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if target.exists() and not private:
            temporary.chmod(stat.S_IMODE(target.stat().st_mode))
        temporary.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
    finally:
        temporary.unlink(missing_ok=True)


def copy_into(sources: list[Path], folder: Path) -> list[Path]:
    """Copies files into a folder, unless one of the same name there differs. Returns the copies' paths."""
    copies = {folder / source.name: source.read_bytes() for source in sources}
    for path, data in copies.items():
        if path.exists() and read_bytes(path) != data:
            raise InputError(f"cannot write {path}: it exists, and differs; remove it, or name another folder")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {folder}: {error.strerror}") from error
    for path, data in copies.items():
        write_atomically(path, data)
    return list(copies)
