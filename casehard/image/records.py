"""What Intel HEX and S-record files share: lines of hex digits, whose data may come in any order."""

from __future__ import annotations

import re
from binascii import unhexlify
from collections.abc import Callable, Iterator
from typing import TextIO

from casehard.image.image import MOST_LOADED, Image
from casehard.model.errors import InputError
from casehard.model.ranges import Range, align_down
from casehard.model.text import open_text

MOST_RANGES = 16384
_PAGE, _RECORD_SIZE = 1024, 16
_MOST_PAGES = MOST_LOADED // _PAGE + 2 * MOST_RANGES  # a range can leave two pages partly empty
_FILLED = b"\x01" * _PAGE
_LIMITS = f"casehard reads from 1 byte to {MOST_LOADED >> 20} MB, in at most {MOST_RANGES} separate ranges"

# What editors, DOS and paper tape leave around a record. Joining files puts any of it in the middle.
_PADDING = " \t\n\v\f\0\x1a\xa0\ufeff"
_SAMPLE = 1 << 16
_DIGITS = r"(?:[0-9a-f]{8}|[0-9a-z]{8,}[ \t]*$|[0-9a-f]{2,}\Z)"  # of a sound, a mistyped or a cut record
_RECORD = rf"(?aim)^[ \t]*(?:(?P<hex>:)|(?P<srec>S[0-9])){_DIGITS}"


def _text(data: bytes) -> TextIO:
    return open_text(re.sub(rb"\A\0\0+", b"", data))  # without the blank lead that tools for paper tape write


def record_format(data: bytes) -> str | None:
    """Gives "hex" or "srec" for a file that starts with a record, or is text with one in it, however damaged."""
    sample = _text(data).read(_SAMPLE).strip(_PADDING)
    record = re.search(_RECORD, sample)
    if record is None:
        return None
    is_text = len(re.findall(r"[^\t\n -~]", sample)) <= len(sample) // 4
    return record.lastgroup if record.start() == 0 or is_text else None


def read_lines(data: bytes, read: Callable[[str], None]) -> int:
    """Calls `read` on each line that is not blank, and adds the line's number to an error. Returns the last number."""
    last = 1
    try:
        for number, padded in enumerate(_text(data), 1):
            if line := padded.rstrip("\ufffd").strip(_PADDING):  # in UTF-16, a last byte of padding is no character
                last = number
                read(line)
    except InputError as error:
        raise InputError(f"line {last}: {error}") from None
    return last


def record_bytes(digits: str, uncounted: int, total: int) -> bytes:
    """Checks a record: its first byte counts all but `uncounted` of its bytes, which add up to `total`."""
    try:
        record = unhexlify(digits)
    except ValueError:
        wrong = re.search("[^0-9A-Fa-f]", digits)
        cause = f"{wrong[0]!a} is not a hex digit" if wrong else "the record's length is an odd number of digits"
        raise InputError(cause) from None
    if len(record) < uncounted:
        raise InputError(f"the record is cut short: its length is only {len(record)} bytes")
    if record[0] != len(record) - uncounted:
        raise InputError(f"the record gives its length as {record[0]} bytes, but has {len(record) - uncounted}")
    if sum(record) & 0xFF != total:
        raise InputError(f"the checksum is {record[-1]:02X}, but should be {(total - sum(record[:-1])) & 0xFF:02X}")
    return record


def pieces(image: Image) -> Iterator[tuple[int, bytes]]:
    """The data of each record to write. They are aligned, so that none crosses a 64 KB boundary."""
    for span in image.loaded:
        for line in range(align_down(span.start, _RECORD_SIZE), span.end, _RECORD_SIZE):
            start = max(line, span.start)
            yield start, image.read(start, line + _RECORD_SIZE - start)


class Memory:
    """Collects data in pages, so that the order of the records costs nothing and a conflict shows at once."""

    def __init__(self) -> None:
        self._pages: dict[int, tuple[bytearray, bytearray]] = {}  # the bytes, and a 1 for each that is set

    def write(self, address: int, data: bytes) -> None:
        """Adds a record's data. Raises InputError where an earlier record put other bytes."""
        number, start = divmod(address, _PAGE)
        end = start + len(data)
        if end > _PAGE:
            self.write(address, data[: _PAGE - start])
            for offset in range(_PAGE - start, len(data), _PAGE):
                self.write(address + offset, data[offset : offset + _PAGE])
            return
        content, filled = self._pages.get(number) or self._new_page(number)
        if filled.find(1, start, end) >= 0 and content[start:end] != data:
            for offset, byte in enumerate(data, start):
                if filled[offset] and content[offset] != byte:
                    place = number * _PAGE + offset
                    raise InputError(f"it puts {byte:02X} at {place:#010x}, where an earlier record put another byte")
        content[start:end] = data
        filled[start:end] = _FILLED[start:end]

    def _new_page(self, number: int) -> tuple[bytearray, bytearray]:
        if len(self._pages) == _MOST_PAGES:
            raise InputError(f"the file loads too much; {_LIMITS}")
        page = self._pages[number] = bytearray(_PAGE), bytearray(_PAGE)
        return page

    def runs(self) -> dict[int, bytes]:
        """Each unbroken run of bytes, by its address."""
        runs: dict[int, bytearray] = {}
        last = Range(-1, -1)
        for number, (content, filled) in sorted(self._pages.items()):
            for piece in re.finditer(rb"\x01+", filled):
                address = number * _PAGE + piece.start()
                last = Range(last.start if last.end == address else address, number * _PAGE + piece.end())
                runs.setdefault(last.start, bytearray()).extend(content[piece.start() : piece.end()])
            if len(runs) > MOST_RANGES:
                raise InputError(f"the file loads too many ranges; {_LIMITS}")
        loaded = sum(map(len, runs.values()))
        if not 0 < loaded <= MOST_LOADED:
            raise InputError(f"the file loads {loaded} bytes; {_LIMITS}")
        return {address: bytes(run) for address, run in runs.items()}
