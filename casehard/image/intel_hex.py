"""Reads and writes Intel HEX, after Intel's "Hexadecimal Object File Format Specification", revision A."""

from __future__ import annotations

import re
from dataclasses import replace

from casehard.image.containers import HexFacts
from casehard.image.image import Image, bare_image
from casehard.image.records import Memory, pieces, read_lines, record_bytes
from casehard.model.errors import InputError
from casehard.model.ranges import ADDRESS_SPACE

_DATA, _END, _SEGMENT_BASE, _SEGMENT_START, _LINEAR_BASE, _LINEAR_START = range(6)
_LENGTHS = {_END: 0, _SEGMENT_BASE: 2, _SEGMENT_START: 4, _LINEAR_BASE: 2, _LINEAR_START: 4}
_SEGMENT_SIZE = 1 << 16
_UNIVERSAL_HEX = range(0x0A, 0x0E)  # block start, block end, padding and data for one board
_COMMENT = re.compile(r"[ \t]*(?:;|#|//)")
_LIKE_A_RECORD = re.compile(r"(?i):[0-9a-f]{8}")
_HIDDEN_RECORD = re.compile(r"(?i)(?::|^)([0-9a-f]{10,})")


def _without_comment(line: str) -> str:
    """The record on a line. Raises InputError if its comment holds another.

    Some programmers skip a record in a comment, and others skip only to the next colon. So that is an error.
    """
    record, *comment = _COMMENT.split(line, maxsplit=1)
    for digits in _HIDDEN_RECORD.findall("".join(comment)):
        if len(digits) == 2 * (int(digits[:2], 16) + 5):
            raise InputError("a comment holds a record, which some programmers would load; delete it or uncomment it")
    return record


class _Reader:
    def __init__(self) -> None:
        self.memory = Memory()
        self.starts: list[int] = []
        self.start_type: int | None = None
        self.has_ended = False
        self.trailer: list[str] = []  # the records behind the end record, since they load nothing
        self._base = 0
        self._wraps_at, self._wraps_to = ADDRESS_SPACE, 0

    def read(self, line: str) -> None:
        """Reads one line. Behind the end record, text that is no record is ignored."""
        if self.has_ended and not _LIKE_A_RECORD.match(line):
            return
        if not (line := _without_comment(line)):
            return
        if line[0] != ":":
            raise InputError(f"an Intel HEX record starts with ':', not with {line[0]!a}")
        record = record_bytes(line[1:], uncounted=5, total=0)
        kind, data = record[3], record[4:-1]
        if kind in _UNIVERSAL_HEX:
            raise InputError("this is a micro:bit Universal Hex, with an image for each board; separate them first")
        if kind in (_DATA, _END):  # data behind an end record belongs to a file that was appended
            self.has_ended, self.trailer = kind == _END, []
        elif self.has_ended:
            self.trailer.append(line)
        if kind != _DATA:
            if kind in _LENGTHS or not self.has_ended:
                self._control(kind, data)
            return
        address = self._base + (record[1] << 8 | record[2])
        room = self._wraps_at - address
        self.memory.write(address, data[:room])
        if len(data) > room:
            self.memory.write(self._wraps_to, data[room:])

    def _control(self, kind: int, data: bytes) -> None:
        """Applies a record that loads nothing: a base, a start address or the end."""
        if kind not in _LENGTHS:
            raise InputError(f"record type {kind:02X} is unknown; Intel HEX has types 00 to 05")
        if len(data) != _LENGTHS[kind]:
            raise InputError(f"a record of type {kind:02X} has a length of {_LENGTHS[kind]} bytes, not {len(data)}")
        value = int.from_bytes(data, "big")
        if kind in (_SEGMENT_START, _LINEAR_START) and not self.starts:
            self.start_type = kind
        if kind == _SEGMENT_START:
            self.starts.append((value >> 16 << 4) + (value & 0xFFFF))
        elif kind == _LINEAR_START:
            self.starts.append(value)
        elif kind == _SEGMENT_BASE:
            self._base = value << 4
            self._wraps_at, self._wraps_to = self._base + _SEGMENT_SIZE, self._base
        else:  # an end record has the value 0, which is where a file that was appended to this one begins
            self._base = value << 16
            self._wraps_at, self._wraps_to = ADDRESS_SPACE, 0


def read_intel_hex(data: bytes, name: str) -> Image:
    reader = _Reader()
    number = read_lines(data, reader.read)
    if not reader.has_ended:
        raise InputError(f"line {number}: the file is cut short: no end record (:00000001FF) follows")
    image = bare_image(name, "hex", reader.memory.runs(), next(iter(reader.starts), None))
    return replace(image, container=HexFacts(reader.start_type, tuple(reader.trailer)))


def _record(kind: int, data: bytes = b"", offset: int = 0) -> str:
    record = bytes([len(data), offset >> 8, offset & 0xFF, kind]) + data
    return f":{record.hex().upper()}{-sum(record) & 0xFF:02X}\r\n"


def _start_record(entry: int, original: Image) -> str:
    """The start-address record, of the kind that the original had; empty where it had none."""
    kind = _LINEAR_START if original.format in ("elf", "srec") else None
    if isinstance(original.container, HexFacts):
        kind = original.container.start_type
    if kind == _SEGMENT_START and entry < 1 << 20:
        return _record(_SEGMENT_START, (entry >> 16 << 28 | entry & 0xFFFF).to_bytes(4, "big"))
    return _record(_LINEAR_START, entry.to_bytes(4, "big")) if kind and entry < ADDRESS_SPACE else ""


def write_intel_hex(image: Image, original: Image) -> bytes:
    lines, upper = [], None
    for address, data in pieces(image):
        if address >> 16 != upper:
            upper = address >> 16
            lines.append(_record(_LINEAR_BASE, upper.to_bytes(2, "big")))
        lines.append(_record(_DATA, data, address & 0xFFFF))
    trailer = original.container.trailer if isinstance(original.container, HexFacts) else ()
    lines += [_start_record(image.entry, original), _record(_END), *(f"{line}\r\n" for line in trailer)]
    return "".join(lines).encode()
