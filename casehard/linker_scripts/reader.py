"""Reads the regions of a script, and the commands that they can depend on. All others are passed over."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from casehard.image import files
from casehard.linker_scripts.cursor import Cursor
from casehard.linker_scripts.expressions import BINARY, REGION, SYMBOL, Expression, Scope, Unknown, apply
from casehard.model.errors import InputError
from casehard.model.ranges import Range
from casehard.model.text import open_text

MOST_TEXT = 1 << 20  # with all that is included
MOST_FILES, DEEPEST_INCLUDE, MOST_REGIONS = 256, 10, 256
_FILE_NAME = re.compile(r'[^\s;(){}"]+')
_ASSIGNMENT = re.compile(r"(?:<<|>>|[-+*/&|^])?=")
_ATTRIBUTES = re.compile(r"[rwxail!]+", re.IGNORECASE)
_KEYWORDS = {"ORIGIN": re.compile(r"(?:ORIGIN|org|o)\b"), "LENGTH": re.compile(r"(?:LENGTH|len|l)\b")}
_SEPARATOR = re.compile("[;,]")


@dataclass(frozen=True)
class Region:
    name: str
    attributes: str  # in lower case, as in "rx!w"
    span: Range
    place: str


@dataclass(frozen=True)
class Script:
    regions: tuple[Region, ...]
    files: tuple[Path, ...]


class _Reader:
    def __init__(self) -> None:
        self.regions: list[Region] = []
        self.files: list[Path] = []
        self._scope, self._room, self._depth = Scope(), MOST_TEXT, 0
        self._folders: dict[Path, None] = {}
        self._relied_on: set[str] = set()

    def read(self, path: Path, statement: Callable[[Cursor], None]) -> None:
        data = files.read_bytes(path)
        self.files.append(path)
        self._room -= len(data)
        if self._room < 0:
            raise InputError(f"{path}: a linker script and what it includes may have {MOST_TEXT >> 20} MB in all")
        text = open_text(data).read()  # comments come in any code page
        if "\0" in text:
            raise InputError(f"{path}: not a linker script, but a binary file")
        cursor = Cursor(path, text.rstrip("\x1a"))
        while not cursor.at_end:
            statement(cursor)

    def _include(self, cursor: Cursor, statement: Callable[[Cursor], None]) -> None:
        place, name = cursor.place, cursor.name(_FILE_NAME, "a file's name")
        if self._depth == DEEPEST_INCLUDE or len(self.files) == MOST_FILES:
            limits = f"{DEEPEST_INCLUDE} deep, or reads more than {MOST_FILES} files"
            raise InputError(f"{place}: INCLUDE nests more than {limits}; does a file include itself?")
        folders = (cursor.path.parent, self.files[0].parent, *self._folders, Path())
        path = next(filter(os.path.isfile, (folder / name for folder in folders)), None)
        if path is None:
            raise InputError(f"{place}: cannot find {name!r:.80}; put it beside the script, or add a SEARCH_DIR")
        self._depth += 1
        self.read(path, statement)
        self._depth -= 1

    def command(self, cursor: Cursor) -> None:
        """Reads one top-level command."""
        if cursor.take(_SEPARATOR):
            return
        word = cursor.name(SYMBOL, "a command of GNU ld")
        if cursor.peek(_ASSIGNMENT):
            self._assign(cursor, word)
        elif word == "INCLUDE":
            self._include(cursor, self.command)
        elif word == "MEMORY":
            cursor.expect("{")
            while not cursor.take("}"):
                self._region(cursor)
        elif word == "INSERT":
            cursor.expect(SYMBOL, "AFTER or BEFORE")
            cursor.name(_FILE_NAME, "a section")
        elif word in ("PROVIDE", "PROVIDE_HIDDEN", "HIDDEN", "SEARCH_DIR", "REGION_ALIAS"):
            cursor.expect("(")
            self._arguments(cursor, word)
            cursor.expect(")")
        elif cursor.sees("(") or cursor.sees("{"):
            cursor.skip_group(*("()" if cursor.sees("(") else "{}"))
        elif not word.endswith("_COMMON_ALLOCATION"):
            raise cursor.unexpected(f"'=', '(' or '{{' after {word!r:.60}, as in a script for GNU ld")

    def _arguments(self, cursor: Cursor, command: str) -> None:
        if command == "SEARCH_DIR":
            folder = cursor.name(_FILE_NAME, "a folder")
            self._folders |= dict.fromkeys((self.files[0].parent / folder, Path(folder)))
            if len(self._folders) > MOST_FILES:
                raise InputError(f"{cursor.place}: too many folders to search")
        elif command == "REGION_ALIAS":
            alias = cursor.name(REGION, "a name")
            cursor.expect(",")
            if span := self._scope.regions.get(cursor.name(REGION, "a region")):
                self._scope.regions[alias] = span
        else:
            self._assign(cursor, cursor.name(SYMBOL, "a symbol"), weakly=command != "HIDDEN")

    def _assign(self, cursor: Cursor, name: str, weakly: bool = False) -> None:
        """Reads an assignment. With `weakly`, as in PROVIDE, a symbol that has a value keeps it."""
        place, sign = cursor.place, cursor.expect(_ASSIGNMENT, "'='")[:-1]
        value, symbols = Expression(cursor, self._scope).value, self._scope.symbols
        if weakly and name in symbols:
            return
        value = apply(BINARY[sign], self._scope.symbol(name), value) if sign else value
        if name in self._relied_on and symbols.get(name, value) != value:
            raise InputError(f"{place}: {name:.60} changes after a region has used it, so that region is in doubt")
        symbols[name] = value

    def _region(self, cursor: Cursor) -> None:
        """Reads one line of a MEMORY block."""
        if cursor.take(_SEPARATOR):
            return
        place, name, attributes = cursor.place, cursor.name(REGION, "a region's name or '}'"), ""
        if name == "INCLUDE":
            self._include(cursor, self._region)
            return
        if name in self._scope.regions:
            raise InputError(f"{place}: there is already a region {name:.60}")
        if len(self.regions) == MOST_REGIONS:
            raise InputError(f"{place}: there are more than {MOST_REGIONS} regions")
        if cursor.take("("):
            attributes = "".join(iter(lambda: cursor.take(_ATTRIBUTES), "")).lower()
            cursor.expect(")", "attributes such as rwx, and ')'")
        cursor.expect(":")
        origin = self._measure(cursor, "ORIGIN", name)
        cursor.take(",")
        length = self._measure(cursor, "LENGTH", name)
        if length >> 63 or origin + length > 1 << 64:
            raise InputError(f"{place}: the region {name:.60} has a negative length, or reaches past 64-bit addresses")
        span = self._scope.regions[name] = Range(origin, origin + length)
        self.regions.append(Region(name, attributes, span, place))

    def _measure(self, cursor: Cursor, keyword: str, region: str) -> int:
        """Reads a region's ORIGIN or LENGTH."""
        place = cursor.place
        cursor.expect(_KEYWORDS[keyword], keyword)
        cursor.expect("=")
        expression = Expression(cursor, self._scope)
        if isinstance(expression.value, Unknown):
            raise InputError(f"{place}: cannot work out the {keyword} of {region:.60}: {expression.value.reason}")
        self._relied_on |= expression.symbols
        return expression.value


def read_script(path: Path) -> Script:
    reader = _Reader()
    reader.read(path, reader.command)
    if not any(region.span.size for region in reader.regions):
        raise InputError(f"{path}: no MEMORY block gives a region; name the script that has one, or --flash and --ram")
    return Script(tuple(reader.regions), tuple(reader.files))
