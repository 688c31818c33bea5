"""Writes call frame information as `.debug_frame` (DWARF 5, sections 6.4 and 7.24), with a CIE of version 1."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from casehard.model.ranges import Range

SECTION = ".debug_frame"
_ADVANCE_LOC, _OFFSET, _ADVANCE_LOC4 = 0x40, 0x80, 0x04
_UNDEFINED, _SAME_VALUE, _REGISTER, _OFFSET_EXTENDED_SF = 0x07, 0x08, 0x09, 0x11
_DEF_CFA, _DEF_CFA_OFFSET = 0x0C, 0x0E
_CIE_ID, _CIE_VERSION = b"\xff" * 4, 1
_CODE_ALIGNMENT, _DATA_ALIGNMENT = 2, -1


class Frame(NamedTuple):
    """How to find the caller. The canonical frame address (CFA) is sp at the function's entry."""

    base: int
    offset: int  # the CFA is this far above the register `base`
    saved: tuple[tuple[int, int], ...]  # registers, each with its slot's distance from the CFA
    link: int | None  # the register that holds the return address, unless that is saved or lost


def _leb128(number: int, signed: bool = False) -> bytes:
    encoded = bytearray()
    while not (-64 <= number < 64 if signed else number < 128):
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number & 0x7F])


class FrameTable:
    """Builds the section, function by function.

    On both architectures, DWARF numbers the integer registers as the instructions do.
    """

    def __init__(self, sp: int, link: int, address_size: int) -> None:
        self.entry = Frame(sp, 0, (), link)
        self._link, self._address_size = link, address_size
        self._changes: dict[tuple[Frame, Frame], bytes] = {}
        self.data = bytearray()
        factors = _leb128(_CODE_ALIGNMENT) + _leb128(_DATA_ALIGNMENT, signed=True)
        self._append(_CIE_ID + bytes([_CIE_VERSION, 0]) + factors + bytes([link, _DEF_CFA, sp, 0, _SAME_VALUE, link]))

    def _append(self, body: bytes) -> None:
        body += bytes(-(len(body) + 4) % self._address_size)
        self.data += len(body).to_bytes(4, "little") + body

    def _rules(self, frame: Frame) -> dict[int, bytes]:
        """The encoded rule for each register that is not where it was at the entry."""
        rules = {}
        if frame.link != self._link:
            rule = [_UNDEFINED, self._link] if frame.link is None else [_REGISTER, self._link, frame.link]
            rules[self._link] = bytes(rule)
        for register, slot in frame.saved:
            head = [_OFFSET | register] if slot <= 0 else [_OFFSET_EXTENDED_SF, register]
            rules[register] = bytes(head) + _leb128(slot // _DATA_ALIGNMENT, signed=slot > 0)
        return rules

    def _change(self, old: Frame, new: Frame) -> bytes:
        """The call frame instructions that lead from one row to the next."""
        code = b""
        if new[:2] != old[:2]:
            code = bytes([_DEF_CFA_OFFSET] if new.base == old.base else [_DEF_CFA, new.base]) + _leb128(new.offset)
        before, after = self._rules(old), self._rules(new)
        code += b"".join(bytes([_SAME_VALUE, register]) for register in before if register not in after)
        return code + b"".join(rule for register, rule in after.items() if before.get(register) != rule)

    def describe(self, span: Range, rows: Iterable[tuple[int, Frame]]) -> None:
        """Adds the function at `span`. Each row holds from its offset on, and the offsets ascend."""
        body = bytearray(4)  # the CIE's offset
        body += span.start.to_bytes(self._address_size, "little") + span.size.to_bytes(self._address_size, "little")
        reached, current = 0, self.entry
        for offset, frame in rows:
            if frame != current and offset < span.size:
                steps = (offset - reached) // _CODE_ALIGNMENT
                body += _advance(steps)
                if (current, frame) not in self._changes:
                    self._changes[current, frame] = self._change(current, frame)
                body += self._changes[current, frame]
                reached, current = offset, frame
        self._append(bytes(body))


def _advance(steps: int) -> bytes:
    return bytes([_ADVANCE_LOC | steps]) if steps < 64 else bytes([_ADVANCE_LOC4]) + steps.to_bytes(4, "little")
