"""Reads and writes Motorola S-records, after the "M68000 Family Programmer's Reference Manual", appendix C."""

from __future__ import annotations

from dataclasses import replace

from casehard.image.containers import SRecordFacts
from casehard.image.image import Image, bare_image
from casehard.image.records import Memory, pieces, read_lines, record_bytes
from casehard.model.errors import InputError
from casehard.model.ranges import ADDRESS_SPACE

_ADDRESS_SIZES = {"0": 2, "1": 2, "2": 3, "3": 4, "5": 2, "6": 3, "7": 4, "8": 3, "9": 2}
_DATA, _COUNT, _START = "123", "56", "789"


class _Reader:
    def __init__(self) -> None:
        self.memory = Memory()
        self.starts: list[int] = []
        self.header = b""
        self._data_records = 0

    def read(self, line: str) -> None:
        if line[0] not in "Ss":
            raise InputError(f"an S-record starts with 'S', not with {line[0]!a}")
        kind = line[1:2]
        if kind not in _ADDRESS_SIZES:
            raise InputError(f"record type {line[:2]!a} is unknown; there are S0 to S3 and S5 to S9")
        record, data_at = record_bytes(line[2:], uncounted=1, total=0xFF), 1 + _ADDRESS_SIZES[kind]
        if record[0] < data_at:
            raise InputError(f"an S{kind} record has a length of at least {data_at} bytes, not {record[0]}")
        address, data = int.from_bytes(record[1:data_at], "big"), record[data_at:-1]
        if kind in _DATA:
            if address + len(data) > ADDRESS_SPACE:
                raise InputError("the record reaches past 32-bit addresses")
            self.memory.write(address, data)
            self._data_records += 1
        elif kind in _COUNT:
            count = int.from_bytes(record[1:-1], "big")  # some tools widen an S5 where others write an S6
            if count != self._data_records:
                raise InputError(f"the record counts {count} data records, but there are {self._data_records}")
        else:
            self._data_records = 0  # a header or a start address parts files that were joined
            if kind in _START:
                self.starts.append(address)
            else:
                self.header = self.header or data


def read_s_records(data: bytes, name: str) -> Image:
    reader = _Reader()
    read_lines(data, reader.read)
    image = bare_image(name, "srec", reader.memory.runs(), next(iter(reader.starts), None))
    return replace(image, container=SRecordFacts(reader.header))


def _record(kind: str, address: int, data: bytes = b"") -> str:
    body = address.to_bytes(_ADDRESS_SIZES[kind], "big") + data
    record = bytes([len(body) + 1]) + body
    return f"S{kind}{record.hex().upper()}{~sum(record) & 0xFF:02X}\r\n"


def write_s_records(image: Image, original: Image) -> bytes:
    """Writes S-records with the shortest addresses that serve."""
    entry = image.entry if image.entry < ADDRESS_SPACE else 0
    highest = max(image.loaded[-1].end - 1, entry)
    data_kind, start_kind = next(
        kinds for kinds in zip(_DATA, reversed(_START), strict=True) if highest >> 8 * _ADDRESS_SIZES[kinds[0]] == 0
    )
    header = original.container.header if isinstance(original.container, SRecordFacts) else b""
    lines = (_record(data_kind, address, data) for address, data in pieces(image))
    return "".join([_record("0", 0, header), *lines, _record(start_kind, entry)]).encode()
