"""A device's secret, what derives from it, and the file that holds it. No message here quotes a file."""

from __future__ import annotations

import hashlib
import hmac
import re
import secrets
import stat
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import NoReturn

from casehard.image import destinations
from casehard.isa.riscv.ecr import PERIOD, next_mask
from casehard.model.errors import InputError
from casehard.model.text import open_text

VERSION = 1
SECRET_SIZE = 32
LARGEST_FILE = 4096

_HEADING = re.compile(r"casehard-key ([1-9][0-9]{0,3})(?: |$)")
_FIELDS = re.compile(r"secret ([0-9a-f]{64}) check ([0-9a-f]{8})")
_DIGEST_SIZE = 32


class _Secret:
    """Keeps the bytes from whatever walks an object's fields: `vars`, `asdict`, a traceback's locals, pickle."""

    __slots__ = ("reveal",)

    def __init__(self, data: bytes) -> None:
        self.reveal: Callable[[], bytes] = lambda: data

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Secret) and hmac.compare_digest(self.reveal(), other.reveal())

    def __deepcopy__(self, memo: object) -> _Secret:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("a key cannot be pickled; pass the path of its file")


@dataclass(frozen=True, init=False, repr=False)
class Key:
    _secret: _Secret

    def __init__(self, secret: bytes) -> None:
        if len(secret) != SECRET_SIZE:
            raise ValueError(f"a secret has {SECRET_SIZE} bytes, not {len(secret)}")
        object.__setattr__(self, "_secret", _Secret(bytes(secret)))

    def __repr__(self) -> str:
        return f"<Key {self.identifier}>"

    def __hash__(self) -> int:
        return hash(self.identifier)

    def derive(self, purpose: str, data: bytes = b"", size: int = 32) -> bytes:
        """HMAC-SHA-256 in counter mode. Results that differ in purpose, data or size are unrelated."""
        name, secret = purpose.encode(), self._secret.reveal()
        message = size.to_bytes(4) + len(name).to_bytes(4) + name + data
        parts = range(-(-size // _DIGEST_SIZE))
        return b"".join(hmac.digest(secret, part.to_bytes(4) + message, "sha256") for part in parts)[:size]

    @cached_property
    def identifier(self) -> str:
        """Tells keys apart, and is safe to publish."""
        return self.derive("identifier", size=8).hex()

    @property
    def reset_mask(self) -> int:
        """The mask of the first instruction. The core cannot know the image yet, so only the key goes into it."""
        candidates = (int.from_bytes(self.derive("reset mask", attempt.to_bytes(4), 4)) for attempt in count())
        return next(mask for mask in candidates if 10 <= mask.bit_count() <= 22 and _period(mask) == PERIOD)


def _period(mask: int) -> int:
    steps, stepped = 1, next_mask(mask)
    while stepped != mask:
        steps, stepped = steps + 1, next_mask(stepped)
    return steps


def _checksum(secret: bytes) -> str:
    return hashlib.sha256(f"casehard-key {VERSION}".encode() + secret).hexdigest()[:8]


def new_key() -> Key:
    return Key(secrets.token_bytes(SECRET_SIZE))


def _content(path: Path) -> bytes:
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise InputError(f"{path}: the key is not a regular file")
        with path.open("rb") as file:
            content = file.read(LARGEST_FILE + 1)
    except FileNotFoundError as error:
        raise InputError(f"{path}: the key file does not exist") from error
    except OSError as error:
        raise InputError(f"cannot read the key file {path}: {error.strerror}") from error
    if len(content) > LARGEST_FILE:
        raise InputError(f"{path}: too large for a key file; the limit is {LARGEST_FILE} bytes")
    return content


def read_key(path: Path) -> Key:
    text = " ".join(open_text(_content(path)).read().lower().split())
    if not text:
        raise InputError(f"{path}: the key file is damaged: it is empty")
    if not (heading := _HEADING.match(text)):
        raise InputError(f"{path}: not a key file, or a damaged one: it does not start with 'casehard-key {VERSION}'")
    if int(heading[1]) > VERSION:
        raise InputError(f"{path}: the key file is of a newer version than {VERSION}; upgrade casehard")
    if not (fields := _FIELDS.fullmatch(text, heading.end())):
        expected = "'secret' with 64 hex digits, 'check' with 8, and nothing else"
        raise InputError(f"{path}: the key file is damaged: its first line should be followed by {expected}")
    secret = bytes.fromhex(fields[1])
    if fields[2] != _checksum(secret):
        raise InputError(f"{path}: the key file is damaged: its checksum does not match")
    return Key(secret)


def write_key(path: Path, key: Key) -> None:
    """Makes a file that only its owner can read. It appears whole or not at all, and replaces nothing."""
    secret = key._secret.reveal()
    text = f"{destinations.KEY_MAGIC} {VERSION}\nsecret {secret.hex()}\ncheck {_checksum(secret)}\n"
    destinations.write(path, text.encode(), private=True, replaces=False)


def is_exposed(path: Path) -> bool:
    """Whether the file's mode lets its group or others read it."""
    try:
        return bool(path.stat().st_mode & (stat.S_IRGRP | stat.S_IROTH))
    except OSError as error:
        raise InputError(f"cannot read the key file {path}: {error.strerror}") from error
