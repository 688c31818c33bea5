"""The table from which the runtime wraps each crossing. Its structures are those of casehard_sfi.h, in 64-bit words."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from casehard.image.objects import Place
from casehard.model.interface import ACTIONS, Crossing, Field, Interface, Pointer

MAGIC = int.from_bytes(b"casehrd\x01", "little")  # its last byte is the version
_NONE = (1 << 64) - 1
_HEAD_WORDS, _CROSSING_WORDS, _SHAPE_WORDS = 13, 8, 3


class EntryPlaces(NamedTuple):
    code: Place
    wrapper: Place
    pointer: Place | None  # what the extension's own pointers to it hold


@dataclass(frozen=True)
class Contents:
    """What goes into the table. `interface` has no patterns, and `entries` follows its order."""

    interface: Interface
    entries: Sequence[EntryPlaces]
    spans: Sequence[tuple[Place, int]]  # the extension's data, with sizes
    canary: Place | None


Word = int | Place | str  # a name stands for the address of a symbol of the host


def entry_offset(number: int) -> int:
    """Returns the offset in bytes of an entry's row."""
    return 8 * (_HEAD_WORDS + _CROSSING_WORDS * number)


def _optional(number: int | None) -> int:
    return _NONE if number is None else number


class _Writer:
    def __init__(self, contents: Contents, section: int) -> None:
        self._section, interface = section, contents.interface
        self._imports = _HEAD_WORDS + _CROSSING_WORDS * len(interface.entries)
        first = self._imports + _CROSSING_WORDS * len(interface.imports)
        self._shapes = {shape.name: first + _SHAPE_WORDS * number for number, shape in enumerate(interface.types)}
        self.words: list[Word] = [0] * (first + _SHAPE_WORDS * len(interface.types))
        fixed = self._head(contents)
        for entry, places in zip(interface.entries, contents.entries, strict=True):
            fixed += [places.code, places.wrapper, places.pointer or 0, *self._crossing(entry)]
        for imported in interface.imports:
            fixed += [imported.name, 0, 0, *self._crossing(imported)]
        for shape in interface.types:
            fixed += [shape.size, *self._array([self._field(field) for field in shape.pointers])]
        self.words[: len(fixed)] = fixed

    def _at(self, index: int) -> Place:
        return Place(self._section, 8 * index)

    def _array(self, rows: Sequence[Sequence[Word]]) -> tuple[int, Word]:
        """Appends rows to the table, and returns their count and address."""
        start = self._at(len(self.words))
        self.words += [word for row in rows for word in row]
        return len(rows), start if rows else 0

    def _text(self, text: str) -> Word:
        data = text.encode(errors="surrogateescape") + b"\0"
        return self._array([[int.from_bytes(data[at : at + 8], "little")] for at in range(0, len(data), 8)])[1]

    def _shape(self, name: str | None) -> Word:
        return 0 if name is None else self._at(self._shapes[name])

    def _head(self, contents: Contents) -> list[Word]:
        interface = contents.interface
        return [
            MAGIC, interface.tag, interface.stack, self._text(interface.name or ""), contents.canary or 0,
            *self._array(contents.spans),
            *self._array([(span.start, span.size) for span in interface.devices]),
            len(interface.entries), self._at(_HEAD_WORDS),
            len(interface.imports), self._at(self._imports),
        ]  # fmt: skip

    def _crossing(self, crossing: Crossing) -> list[Word]:
        pointers = sorted(crossing.pointers, key=lambda pointer: pointer.position)
        rules = self._array([self._pointer(pointer) for pointer in pointers])
        return [self._text(crossing.name), self._at(0), crossing.stack_arguments, *rules]

    def _pointer(self, pointer: Pointer) -> list[Word]:
        return [
            pointer.position, ACTIONS.index(pointer.action),
            pointer.size or 1, _optional(pointer.size_from), _optional(pointer.count_from), pointer.width,
            int(pointer.string), self._shape(pointer.type), pointer.depth,
        ]  # fmt: skip

    def _field(self, field: Field) -> list[Word]:
        return [field.offset, field.size or 1, _optional(field.size_at), field.width, self._shape(field.type)]


def words_of(contents: Contents, section: int) -> list[Word]:
    """Returns the table, for the section with the index `section`."""
    return _Writer(contents, section).words
