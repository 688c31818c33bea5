"""What a confined object says of itself. The verifier makes the table anew from it, and compares the two."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from pydantic import TypeAdapter, ValidationError

from casehard.model.errors import InputError
from casehard.model.interface import Interface

VERSION: Literal[1] = 1


@dataclass(frozen=True)
class EntryOffsets:
    """Where an entry's pieces lie in the code section."""

    code: int
    wrapper: int
    pointer: int | None  # what the extension's own pointers to it hold


@dataclass(frozen=True)
class ObjectManifest:
    """The interface and its offsets. `interface` has no patterns, and `entries` follows its order."""

    version: Literal[1]
    interface: Interface
    entries: tuple[EntryOffsets, ...]
    slots: int  # the table that pointers to functions lead into

    def to_bytes(self) -> bytes:
        return _ADAPTER.dump_json(self, exclude_defaults=True)

    @staticmethod
    def from_bytes(data: bytes) -> ObjectManifest:
        try:
            found = _ADAPTER.validate_json(data, strict=True)
        except ValidationError as error:
            raise InputError(f"the manifest is damaged, or of another version than {VERSION}") from error
        if len(found.entries) != len(found.interface.entries):
            raise InputError("the manifest is damaged")
        return found


_ADAPTER = TypeAdapter(ObjectManifest)
