"""Reads the listings of the routines: what their headers declare, and the templates that they come to.

A template is a listing with its comments stripped and its includes, macros and constants resolved. It depends on no
other file, so an image can carry it.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum, StrEnum, auto
from fnmatch import fnmatchcase
from functools import cache, cached_property
from importlib import import_module
from itertools import takewhile
from pathlib import Path
from typing import Generic, TypeVar

from casehard.model.manifest import Routine
from casehard.model.ranges import Range
from casehard.runtime.template import VALUE, Parameters, Values, evaluate, expand, substituted

FOLDER = Path(__file__).parent
_SHARED = ("model.exempt", "model.memory", "runtime.contract", "runtime.tasks")
_THUMB = (*_SHARED, "isa.thumb.registers", "isa.thumb.system", "runtime.thumb.records", "runtime.domains.layout")
_CONSTANTS_IN = {
    "thumb": _THUMB,
    "armv6m": _THUMB,
    "domains": (*_THUMB, "isa.thumb.mpu"),
    "riscv": (*_SHARED, "isa.riscv.registers", "isa.riscv.machine", "runtime.riscv.records"),
    "masking": ("runtime.masking",),
}
_FOLDERS_OF = {"armv6m": ("armv6m", "thumb"), "rv32": ("riscv",), "rv64": ("riscv",)}
_ABOUT_THE_ROUTINE = (".role", ".names", ".clobbers")  # they add nothing to its code
_WITH_EXPRESSIONS = (".if", ".rept", ".irp", ".set", ".requires")
_NAME = re.compile(r"\b[A-Za-z_]\w*(?:\.[A-Z]\w*)?")
_Item = TypeVar("_Item")


class Role(StrEnum):
    """What a routine is for. The same role has the same meaning on every core; docs/runtime.md lists them."""

    BOOT = auto()
    CALL_CHECK = auto()
    LOOKUP = auto()
    STORE_CHECK = auto()
    ARGUMENT_CHECK = auto()
    FAULT_FILTER = auto()
    EXCEPTION_ENTRY = auto()
    EXCEPTION_EXIT = auto()
    DEFAULT_TRAP = auto()
    VECTORS = auto()
    LONGJMP = auto()
    STACK_RESET = auto()
    VIOLATION = auto()
    VIOLATION_STUB = auto()
    TASK_SWITCH = auto()
    FIRST_TASK = auto()
    TASK_START = auto()
    TRAP_STACK = auto()
    STACK_DROP = auto()
    MAIN_STACK_DROP = auto()
    DOMAIN_BOOT = auto()
    DOMAIN_ENTRY = auto()
    DOMAIN_EXIT = auto()
    DOMAIN_DISPATCH = auto()
    SERVICE_ENTRY = auto()
    SERVICE_EXIT = auto()
    SERVICE_ARGUMENT = auto()
    KERNEL_GUARD = auto()
    MASKED_TRAP = auto()
    SHORTCUT = auto()  # before the label check, for a call with few targets; it is walked, and not trusted
    TABLE = auto()  # data that a routine reads
    ALIAS = auto()  # a function of the firmware that a routine calls


VIOLATIONS = (Role.VIOLATION, Role.VIOLATION_STUB)
ALIASES = ("firmware_reset", "violation_hook")
_WITHOUT_LISTING = {"*_table": Role.TABLE, "shortcut_*": Role.SHORTCUT, **dict.fromkeys(ALIASES, Role.ALIAS)}


class Words(IntEnum):
    """A record whose offsets count registers, which are 4 or 8 bytes wide. A listing gets them in bytes."""


@cache
def _lines(path: Path) -> list[str]:
    """Returns a file's lines, without comments and with those of the files that it includes."""
    comment, lines = "#" if path.parent.name in ("riscv", "masking") else "@", list[str]()
    for written in path.read_text(encoding="utf-8").splitlines():
        line = " ".join(written.partition(comment)[0].split())
        if line.startswith(".include "):
            lines += _lines((path.parent / line.partition(" ")[2].strip('"')).resolve())
        elif line:
            lines.append(line)
    return lines


def _spellings(name: str, value: object) -> dict[str, str]:
    """Returns what a listing gets for a constant, or for each field of a record. Collections become rows of `.irp`."""
    if isinstance(value, type) and issubclass(value, IntEnum):
        form = "({} * word)" if issubclass(value, Words) else "{}"
        return {f"{name}.{field}": form.format(int(at)) for field, at in value.__members__.items()}
    if isinstance(value, type) and (fields := getattr(value, "_fields", None)):  # a named tuple of words
        return {f"{name}.{field.upper()}": str(4 * at) for at, field in enumerate((*fields, "size"))}
    if isinstance(value, Range):
        return {f"{name}.START": str(value.start), f"{name}.END": str(value.end)}
    if isinstance(value, dict):
        return {name: ", ".join(f"{key} {number}" for key, number in value.items())}
    if isinstance(value, tuple) and all(isinstance(span, Range) for span in value):
        return {name: ", ".join(f"{span.start} {span.end}" for span in value)}
    return {name: str(value)} if isinstance(value, int) else {}


@cache
def _constants(folder: str) -> dict[str, str]:
    """Returns the text for each name that the folder's listings may use."""
    found: dict[str, str] = {}
    for module in _CONSTANTS_IN[folder]:
        for name, value in vars(import_module(f"casehard.{module}")).items():
            if name[0].isupper():
                found |= _spellings(name, value)
    return found


def _resolved(source: Iterable[str], names: dict[str, str], macros: dict[str, list[str]]) -> Iterator[str]:
    """Yields the lines with each macro, constant and `.equ` name replaced by what it stands for."""

    def spelled_out(expression: str) -> str:
        return _NAME.sub(lambda found: names.get(found[0], found[0]), expression)

    def value(found: re.Match[str]) -> str:
        text = spelled_out(found[1] or found[2])
        return f"${{{text}}}" if _NAME.search(text) or "\\" in text else str(evaluate(text, {}))

    lines = iter(source)
    for line in lines:
        first, _, operands = line.partition(" ")
        if first == ".macro":
            name, _, parameters = operands.partition(" ")
            macros[name] = [parameters, *takewhile(lambda line: line != ".endm", lines)]
        elif first in macros:
            parameters, *body = macros[first]
            arguments = dict(zip(parameters.split(", "), operands.split(", "), strict=True)) if parameters else {}
            yield from _resolved(substituted(body, arguments), names, macros)
        elif first == ".equ":
            name, _, expression = operands.partition(", ")
            names[name] = f"({spelled_out(expression)})"
        elif first in _WITH_EXPRESSIONS:
            yield f"{first} {spelled_out(operands)}"
        elif first not in _ABOUT_THE_ROUTINE:
            yield VALUE.sub(value, line)


def _series(first: str, last: str) -> list[str]:
    return [f"{first[0]}{number}" for number in range(int(first[1:]), int(last[1:]) + 1)]


class Listing:
    """The source of one routine. `key` is its folder and name, such as "thumb/enter"."""

    def __init__(self, path: Path) -> None:
        self.key, self._path = f"{path.parent.name}/{path.stem}", path
        self.role = Role(*self.declared(".role"))
        self._names = self.declared(".names") or [path.stem]

    def declared(self, directive: str) -> list[str]:
        """Returns the entries of a line of the header."""
        lines = (line.partition(" ") for line in _lines(self._path))
        return [entry for first, _, operands in lines if first == directive for entry in operands.split(", ")]

    @property
    def clobbers(self) -> list[str]:
        """The registers that it may change, sp aside, with each range such as r4-r6 spelled out."""
        spans = (entry.partition("-") for entry in self.declared(".clobbers"))
        return [name for first, _, last in spans for name in (_series(first, last) if last else [first])]

    def serves(self, name: str) -> bool:
        """Returns whether a routine that has this name in a manifest is made from this listing."""
        return any(fnmatchcase(name, pattern) for pattern in self._names)

    @cached_property
    def template(self) -> str:
        return "\n".join(_resolved(_lines(self._path), dict(_constants(self._path.parent.name)), {})) + "\n"


@cache
def listings() -> dict[str, Listing]:
    """Returns every listing, by its key."""
    return {listing.key: listing for listing in map(Listing, sorted(FOLDER.glob("*/*.s")))}


def _serving(name: str, candidates: Iterable[Listing]) -> Listing | None:
    return next((listing for listing in candidates if listing.serves(name)), None)


@cache
def _role_of(name: str) -> Role | None:
    others = (role for pattern, role in _WITHOUT_LISTING.items() if fnmatchcase(name, pattern))
    listing = _serving(name, listings().values())
    return next(others, listing.role if listing else None)


def role_of(symbol: Hashable) -> Role | None:
    """Returns the role of what a manifest or the linker has under this name, or None for any other symbol."""
    return _role_of(symbol) if isinstance(symbol, str) else None


def with_role(routines: Iterable[Routine], *roles: Role) -> list[Routine]:
    return [routine for routine in routines if role_of(routine.name) in roles]


@dataclass(frozen=True)
class Target(Generic[_Item]):
    """The routines that one image can have, and how they are assembled for its core and memory map."""

    listings: Sequence[Listing]  # the first that serves a name counts
    facts: Callable[[str], Values]  # what the routine of that name is told beside its parameters
    parse: Callable[[str, Parameters], list[_Item]]

    def listing(self, name: str) -> Listing | None:
        return _serving(name, self.listings)

    def assemble(self, name: str, parameters: Parameters, template: str | None = None) -> list[_Item]:
        """Returns the routine's items, from today's listing or a stored template. Raises what `expand` does."""
        if (listing := self.listing(name)) is None:
            raise KeyError(name)
        return self.parse(expand(template or listing.template, parameters, self.facts(name)), parameters)


def listings_in(*folders: str) -> list[Listing]:
    return [listing for folder in folders for key, listing in listings().items() if key.startswith(f"{folder}/")]


def templates_for(arch: str, routines: Iterable[Routine], is_masked: bool) -> dict[str, str]:
    """Returns the templates that an image with these routines must carry, by their keys."""
    candidates = listings_in(*_FOLDERS_OF.get(arch, ("domains", "thumb")))
    used = listings_in("masking") if is_masked else [_serving(routine.name, candidates) for routine in routines]
    return {listing.key: listing.template for listing in used if listing}


@cache
def first_release_templates() -> dict[str, str]:
    """Returns the templates of release 0.1, whose images carry none, by their keys. The archive is never renewed."""
    from zipfile import ZipFile

    with ZipFile(FOLDER / "release-0.1.zip") as archive:
        return {name.removesuffix(".s"): archive.read(name).decode() for name in archive.namelist()}
