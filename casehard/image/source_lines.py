"""The source file and line of an address, from the line tables of DWARF 2 to 5 (version 5, section 6.2)."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from casehard.image import dwarf
from casehard.image.elf import PF_X, SHF_EXECINSTR, STT_FUNC
from casehard.image.image import Image
from casehard.model.assessment import SourceLine

_LONGEST_PATH = 4096


class _Files:
    """One unit's files. Before version 5, lists count from 1, and directory 0 is the compilation directory."""

    def __init__(self, header: Any, compiled_in: bytes) -> None:
        is_old = header["version"] < 5
        self._compiled_in = compiled_in
        self._directories = ([b""] if is_old else []) + list(header["include_directory"] or ())
        self._entries = ([None] if is_old else []) + list(header["file_entry"] or ())
        self._is_old = is_old
        self._paths: dict[int, str] = {}

    def path(self, number: int) -> str:
        if number not in self._paths:
            entry: Any = self._entries[number]
            parts = [self._directories[entry.dir_index or 0], entry.name]
            if self._is_old or entry.dir_index or not parts[0]:
                parts.insert(0, self._compiled_in)
            if sum(map(len, parts)) > _LONGEST_PATH:
                raise ValueError("a path is too long")
            self._paths[number] = _joined(parts).decode(errors="replace")
        return self._paths[number]


def _joined(parts: list[bytes]) -> bytes:
    """Joins the parts of a path. The image may come from Windows, whatever this system is."""
    path = b""
    for part in filter(None, parts):
        is_absolute = re.match(rb"[/\\]|[A-Za-z]:[/\\]", part)
        path = part if is_absolute or not path else path.rstrip(b"/\\") + b"/" + part
    return path


@dataclass(frozen=True)
class _Sequence:
    """The rows of a line table for one unbroken run of code."""

    rows: list[tuple[int, int, int]]  # address, file and line
    end: int
    files: _Files

    @property
    def start(self) -> int:
        return self.rows[0][0]

    def line_at(self, address: int) -> SourceLine | None:
        _, file, line = self.rows[bisect_right(self.rows, address, key=lambda row: row[0]) - 1]
        return SourceLine(self.files.path(file), line) if address < self.end and line > 0 else None


def _sequences(image: Image) -> Iterator[_Sequence]:
    for program, compiled_in in dwarf.line_programs(image):
        entries, rows = program.get_entries(), []
        files = _Files(program.header, compiled_in)
        for state in filter(None, (entry.state for entry in entries)):
            if not state.end_sequence:
                rows.append((state.address, state.file, state.line))
            elif rows:
                yield _Sequence(rows, state.address, files)
                rows = []
        entries.clear()  # pyelftools would keep them, at several times the size of the rows


def _live_at_zero(image: Image, candidates: list[_Sequence], next_start: int | None) -> list[_Sequence]:
    """The sequence that really describes code at address 0, if one does.

    Linkers leave the lines of discarded functions at address 0, where there may be vectors, or real code.
    """
    code = {section.name for section in image.sections if section.flags & SHF_EXECINSTR}
    symbols = [symbol for symbol in image.symbols if symbol.section in code]
    at_zero = [symbol for symbol in symbols if symbol.value == 0 or (symbol.value, symbol.type) == (1, STT_FUNC)]
    if not any(symbol.type == STT_FUNC or symbol.name[:2] in ("$a", "$t", "$x") for symbol in at_zero):
        return []
    fitting = [sequence for sequence in candidates if next_start is None or sequence.end <= next_start]
    if any(symbol.type == STT_FUNC and symbol.size for symbol in at_zero):
        ends = {(symbol.value & ~1) + symbol.size for symbol in symbols if symbol.type == STT_FUNC}
        fitting = [sequence for sequence in fitting if sequence.end in ends]
    return fitting if len(fitting) == 1 else []


def _live_sequences(image: Image) -> list[_Sequence]:
    sequences = [sequence for sequence in _sequences(image) if sequence.start < sequence.end]
    placed = sorted((sequence for sequence in sequences if sequence.start), key=lambda sequence: sequence.start)
    at_zero = [sequence for sequence in sequences if not sequence.start]
    return _live_at_zero(image, at_zero, placed[0].start if placed else None) + placed


def _look_up(image: Image, addresses: list[int]) -> dict[int, SourceLine]:
    sequences = _live_sequences(image)
    starts = [sequence.start for sequence in sequences]
    copied = [part for part in image.segments if part.flags & PF_X and part.load_address != part.run_address]
    moves = [(part.loaded, part.run_address - part.load_address) for part in copied]

    def line_at(address: int) -> SourceLine | None:
        position = bisect_right(starts, address)
        return sequences[position - 1].line_at(address) if position else None

    def when_running(address: int) -> int:
        return address + next((distance for loaded, distance in moves if address in loaded), 0)

    return {address: line for address in addresses if (line := line_at(address) or line_at(when_running(address)))}


def source_lines(image: Image, addresses: Iterable[int]) -> dict[int, SourceLine]:
    """The line of each address.

    Leaves out the addresses that have no line. Code that is copied to RAM is found at both its addresses.
    """
    if not dwarf.has_line_tables(image) or not (wanted := list(addresses)):
        return {}
    try:
        return _look_up(image, wanted)
    except ImportError:
        raise
    except Exception:  # damage makes pyelftools raise almost anything, and a report is still right without lines
        return {}
