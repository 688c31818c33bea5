"""An object's `.eh_frame` (Linux Standard Base, "Exception Frames"), and how it follows code that has moved."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from casehard.image.aarch64_relocations import PREL32
from casehard.image.attributes import read_uleb128
from casehard.image.objects import ObjectFile, ObjectSection, Place
from casehard.model.errors import RefusalError

SECTION = ".eh_frame"
_ADVANCES = {2: 1, 3: 2, 4: 4}  # the bytes of each one's operand
# The operands of the other instructions: a LEB128 number, or a block.
_OPERANDS = {
    **dict.fromkeys((0x00, 0x0A, 0x0B, 0x2D), ""),
    **dict.fromkeys((0x06, 0x07, 0x08, 0x0D, 0x0E, 0x13, 0x2E), "n"),
    **dict.fromkeys((0x05, 0x09, 0x0C, 0x11, 0x12, 0x14, 0x15), "nn"),
    0x0F: "b", 0x10: "nb", 0x16: "nb",
}  # fmt: skip
_RELATIVE_4 = 0x1B  # DW_EH_PE_pcrel | DW_EH_PE_sdata4
_number = partial(read_uleb128, longest=10)


@dataclass(frozen=True)
class _Common:
    """A common information entry (CIE), which the functions' descriptions share."""

    record: bytes
    unit: int  # of an advance


@dataclass(frozen=True)
class Description:
    """The frame description entry (FDE) of one function. Each row's rules hold from its offset on."""

    common: _Common
    start: Place
    size: int
    rows: tuple[tuple[int, bytes], ...]


def _common(record: bytes) -> _Common:
    end = record.index(0, 9)
    if record[9:end].rstrip(b"BSG") != b"zR":
        raise ValueError("it has handlers for exceptions" if b"P" in record[9:end] else "its augmentation is unknown")
    unit, at = _number(record, end + 1)
    for _ in range(3):  # the data alignment, the return register and the augmentation's length
        at = _number(record, at)[1]
    if record[at] != _RELATIVE_4 or unit not in (1, 2, 4):
        raise ValueError("its addresses have an unusual encoding")
    return _Common(record, unit)


def _rows(code: bytes, unit: int) -> Iterator[tuple[int, bytes]]:
    """Each call frame instruction in `code`, with the offset in the function from which it holds."""
    at = offset = 0
    while at < len(code):
        start, opcode, at = at, code[at], at + 1
        if opcode >> 6 == 1 or opcode in _ADVANCES:
            at += _ADVANCES.get(opcode, 0)
            offset += unit * (opcode & 63 if opcode >> 6 else int.from_bytes(code[start + 1 : at], "little"))
            continue
        if opcode < 64 and opcode not in _OPERANDS:
            raise ValueError(f"its instruction {opcode:#x} is unknown")
        for operand in ("n", "")[opcode >> 6 & 1] if opcode >> 7 else _OPERANDS[opcode]:
            length, at = _number(code, at)
            at += length if operand == "b" else 0
        if opcode:
            yield offset, code[start:at]


def _records(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Each CIE and FDE in the section, with its offset."""
    at = 0
    while at < len(data):
        record = data[at : at + 4 + int.from_bytes(data[at : at + 4], "little")]
        if len(record) > 4:
            yield at, record
        at += len(record)


def count_descriptions(section: ObjectSection) -> int:
    """How many FDEs the section has, with those that no relocation ties to a function."""
    return sum(any(record[4:8]) for _, record in _records(section.data))


def _descriptions(file: ObjectFile, section: ObjectSection) -> Iterator[Description]:
    commons: dict[int, _Common] = {}
    starts = {entry.offset: file.target_of(entry) for entry in section.relocations if entry.type == PREL32}
    for at, record in _records(section.data):
        back = struct.unpack_from("<I", record, 4)[0]
        if not back:
            commons[at] = _common(record)
        elif start := starts.get(at + 8):
            common, (size, extra) = commons[at + 4 - back], struct.unpack_from("<IB", record, 12)
            if not 0 <= start.offset <= file.sections[start.section].size - size:
                raise ValueError("it describes code beyond the end of a section")
            yield Description(common, start, size, tuple(_rows(record[17 + extra :], common.unit)))


def read_descriptions(file: ObjectFile, index: int) -> list[Description]:
    """The FDEs in the section with this index. Refuses what could not be rewritten."""
    try:
        return list(_descriptions(file, file.sections[index]))
    except (ValueError, LookupError, struct.error) as error:
        why = str(error) if isinstance(error, ValueError) else "it is damaged"
        reason = f"the unwind information in {SECTION} cannot be rewritten: {why}"
        remedy = "ask its maker for an object without exceptions (-fno-exceptions)"
        raise RefusalError(file.address_of(Place(index, 0)), reason, remedy) from error


def _advance(steps: int) -> bytes:
    """Encodes DW_CFA_advance_loc in its shortest form: Linux's patcher for shadow call stacks lacks the longest."""
    if steps < 64:
        return bytes([0x40 | steps]) if steps else b""
    opcode, size = next((opcode, size) for opcode, size in _ADVANCES.items() if steps < 1 << 8 * size)
    return bytes([opcode]) + steps.to_bytes(size, "little")


def rewritten(
    file: ObjectFile,
    section: ObjectSection,
    descriptions: list[Description],
    before: Callable[[Place], Place],
    behind: Callable[[Place], Place],
) -> ObjectSection:
    """The section, for code that has moved.

    `before` is where the new form of an instruction starts, and `behind` where it has had its effect.
    """
    data, relocations, commons = bytearray(), [], dict[_Common, int]()
    for old in descriptions:
        start = before(old.start)
        size = before(old.start.plus(old.size)).offset - start.offset
        if size <= 0:
            continue
        if old.common not in commons:
            commons[old.common] = len(data)
            data += old.common.record
        body, reached = bytearray(struct.pack("<IiIB", len(data) + 4 - commons[old.common], 0, size, 0)), 0
        for offset, rule in old.rows:
            last_instruction = old.start.plus(min(offset, old.size) - 4)
            moved = max(reached, behind(last_instruction).offset - start.offset) if offset else 0
            body += _advance((moved - reached) // old.common.unit) + rule
            reached = moved
        body += bytes(-(len(data) + 4 + len(body)) % 8)
        relocations.append(file.relocation_to(len(data) + 8, PREL32, start))
        data += struct.pack("<I", len(body)) + body
    return replace(section, data=bytes(data), size=len(data), relocations=tuple(relocations))
