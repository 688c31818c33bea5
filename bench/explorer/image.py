"""Assembles routines with the product's own assembler, and places them in a small flash."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from bench.explorer.values import Value
from casehard.isa.layout import Data, word
from casehard.model.ranges import Range
from casehard.runtime.contract import RISC_V_CAUSES, THUMB_CAUSES
from casehard.runtime.listing import Target, first_release_templates
from casehard.runtime.template import Parameters, expand

FIRMWARE = 0x4000  # an instruction of the firmware, which may be any
ROUTINES = 0x1_0000
FAULTS = 0xEFFF_FFFE  # stands for pc after a branch that clears the Thumb bit: nothing runs, and the core faults
_ROOM = 0x1000  # for each routine
_STOPS = 0xF000
_CAUSES = (f"violation_{cause}{form}" for cause in sorted({*THUMB_CAUSES, *RISC_V_CAUSES}) for form in ("", "_in_trap"))
VIOLATIONS = {name: _STOPS + 4 * at for at, name in enumerate((*_CAUSES, "violation"))}
STACK, SHADOW, RECORDS = Range(0x2000_1000, 0x2000_2000), Range(0x2000_4000, 0x2000_5000), 0x2000_6000
OPEN_RAM = (0x2000_0000, 0x2000_3000)
_TEST = re.compile(
    r"(cmp|cmn|tst|teq|cbn?z|b|bl|bx|b(eq|ne|hs|lo|mi|pl|hi|ls|ge|lt|gt|le)[uz]?|j|jr|jal|ret|mret)( |$)"
)


class Line(NamedTuple):
    """A comparison or a branch of a listing, named so that it is the same in each configuration."""

    listing: str
    label: str  # the last one before it
    text: str
    number: int  # among the lines with that text behind the label

    def __str__(self) -> str:
        where = f"{self.listing}, {f'behind {self.label}' if self.label else 'at the start'}"
        return f"{where}: {self.text}{f' ({self.number})' if self.number > 1 else ''}"


def _tests(listing: str, lines: Sequence[str]) -> Iterator[tuple[Line, int]]:
    label, counts = "", Counter[tuple[str, str]]()
    for position, text in enumerate(lines):
        if text.endswith(":"):
            label = text[:-1]
        elif _TEST.match(text):
            counts[label, text] += 1
            yield Line(listing, label, text, counts[label, text]), position


def spans(ranges: Sequence[Range]) -> list[tuple[int, int]]:
    return [(span.start, span.end) for span in ranges]


def table(*words: int) -> list[Data]:
    return [Data(word(value)) for value in words]


@dataclass(frozen=True)
class Version:
    """Which text of the routines to take."""

    is_first_release: bool = False
    deleted: Line | None = None


class Image:
    def __init__(
        self,
        target: Target[Any],
        block: Callable[[Sequence[Any]], Any],
        decode: Callable[[bytes, int], Any],
        version: Version,
        routines: Mapping[str, Parameters],
        others: Mapping[str, Sequence[Any] | int],
    ) -> None:
        """`others` has the items of tables and of the firmware's stubs, and the addresses of further symbols."""
        self.tests: list[Line] = []
        items = {name: self._items(target, version, name, parameters) for name, parameters in routines.items()}
        items |= {name: list(value) for name, value in others.items() if isinstance(value, Sequence)}
        self.symbols: dict[Hashable, int] = {name: ROUTINES + _ROOM * at for at, name in enumerate(items)}
        self.symbols |= {name: value for name, value in {**VIOLATIONS, **others}.items() if isinstance(value, int)}
        self.code: dict[int, int] = {}
        self.instructions: dict[Value, Any] = {}
        self._places = {address: str(name) for name, address in self.symbols.items()} | {FIRMWARE: "the firmware"}
        for name, listed in items.items():
            start, laid_out = self.symbols[name], block(listed)
            code = laid_out.encode(start, self.symbols)
            self.code.update(enumerate(bytes(4) + code, start - 4))
            data = {offset for first, last in laid_out.data_spans() for offset in range(first, last)}
            offset = 0
            while offset < len(code):
                if offset in data:
                    offset += 1
                    continue
                instruction = self.instructions[start + offset] = decode(code[offset : offset + 4], start + offset)
                self._places[start + offset] = f"{name}+{offset:#x} ({instruction.text})"
                offset += instruction.size

    def _items(self, target: Target[Any], version: Version, name: str, parameters: Parameters) -> list[Any]:
        if (listing := target.listing(name)) is None:
            raise KeyError(name)
        template = first_release_templates()[listing.key] if version.is_first_release else listing.template
        lines = expand(template, parameters, target.facts(name)).splitlines()
        tests = dict(_tests(listing.key, lines))
        self.tests += tests
        if version.deleted in tests:
            del lines[tests[version.deleted]]
        return target.parse("\n".join(lines), parameters)

    def place(self, address: Value) -> str:
        if not isinstance(address, int):
            return "an address that the attacker steers"
        return self._places.get(address, hex(address))
