"""Reads images from disk, and writes files so that a failure leaves the old one whole."""

from __future__ import annotations

import os
import secrets
import stat
from pathlib import Path

from casehard.image.elf_reader import read_elf
from casehard.image.image import Image
from casehard.model.errors import InputError

LARGEST_FILE = 512 << 20
_OTHER_FORMATS = (".hex", ".ihex", ".bin", ".srec", ".s19", ".mot", ".uf2", ".dfu")


def load(path: Path) -> Image:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise InputError("not a regular file")
        if status.st_size > LARGEST_FILE:
            raise InputError(f"the file has {status.st_size} bytes; the limit is {LARGEST_FILE >> 20} MB")
        return read_elf(path.read_bytes(), path.name)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def check_destination(path: Path, *inputs: Path) -> None:
    """Fails before any long work if `path` cannot take an output."""
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: {path.parent} is not a folder")
    if path.exists() and not path.is_file():
        raise InputError(f"cannot write {path}: it is not a regular file")
    for other in inputs:
        if path.resolve() == other.resolve() or (path.exists() and other.exists() and path.samefile(other)):
            raise InputError(f"cannot write {path}: it would replace {other}")


def check_image_destination(path: Path, source: Path) -> None:
    if path.suffix.lower() in _OTHER_FORMATS:
        raise InputError(f"cannot write {path}: the output is ELF; convert it afterwards with objcopy")
    check_destination(path, source)


def write_atomically(path: Path, data: bytes) -> None:
    target = path.resolve()
    temporary = target.with_name(f".casehard-{secrets.token_hex(8)}")
    try:
        with temporary.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            temporary.chmod(stat.S_IMODE(target.stat().st_mode))
        temporary.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
    finally:
        temporary.unlink(missing_ok=True)
