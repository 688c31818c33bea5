"""The table from which the runtime wraps each crossing. Its structures are those of casehard_sfi.h, in 64-bit words."""

from __future__ import annotations

from collections.abc import Sequence

from casehard.image.objects import ObjectFile, Place
from casehard.model.interface import ACTIONS, Crossing, Field, Interface, Pointer
from casehard.runtime.sfi.manifest import ObjectManifest
from casehard.runtime.sfi.sections import CANARY_SECTION, own_sections

MAGIC = int.from_bytes(b"casehrd\x01", "little")  # its last byte is the version
_NONE = (1 << 64) - 1
_HEAD_WORDS, _CROSSING_WORDS, _SHAPE_WORDS = 13, 8, 3
Word = int | Place | str  # a name stands for the address of a symbol of the host


def entry_offset(number: int) -> int:
    """Returns the offset in bytes of an entry's row."""
    return 8 * (_HEAD_WORDS + _CROSSING_WORDS * number)


def _optional(number: int | None) -> int:
    return _NONE if number is None else number


class _Writer:
    def __init__(self, file: ObjectFile, manifest: ObjectManifest, text: int, section: int) -> None:
        self._section, interface = section, manifest.interface
        self._imports = _HEAD_WORDS + _CROSSING_WORDS * len(interface.entries)
        first = self._imports + _CROSSING_WORDS * len(interface.imports)
        self._shapes = {shape.name: first + _SHAPE_WORDS * number for number, shape in enumerate(interface.types)}
        self.words: list[Word] = [0] * (first + _SHAPE_WORDS * len(interface.types))
        fixed = self._head(file, interface)
        for entry, offsets in zip(interface.entries, manifest.entries, strict=True):
            pointer: Word = 0 if offsets.pointer is None else Place(text, offsets.pointer)
            fixed += [Place(text, offsets.code), Place(text, offsets.wrapper), pointer, *self._crossing(entry)]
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

    def _head(self, file: ObjectFile, interface: Interface) -> list[Word]:
        own, canary = own_sections(file), file.index_of(CANARY_SECTION)
        return [
            MAGIC, interface.tag, interface.stack, self._text(interface.name or ""),
            Place(canary, 0) if canary and canary in own else 0,
            *self._array([(Place(index, 0), file.sections[index].size) for index in own]),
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


def words_of(file: ObjectFile, manifest: ObjectManifest, text: int, section: int) -> list[Word]:
    """Returns the table that a manifest describes. `text` is the index of the code's section, and `section` its own."""
    return _Writer(file, manifest, text, section).words
