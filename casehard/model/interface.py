"""What crosses between a confined extension and its host. It takes the place of SFITAG's source annotations."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from casehard.model.errors import InputError
from casehard.model.ranges import Range

TAGS = range(1, 15)  # 0 is the host's, and 15 marks the runtime's heap headers
LARGEST_STACK, MOST_STACK_ARGUMENTS = 4 << 20, 256
MOST_POINTERS, MOST_DEPTH, MOST_DEVICES = 8, 16, 8
INDIRECT_RESULT, RESULT = 8, 9  # positions, behind the eight argument registers
WIDTHS = (1, 2, 4, 8)
ACTIONS = ("grant", "keep", "check", "take-back", "allocate", "free", "device", "callback")
GRANT, KEEP, CHECK, TAKE_BACK, ALLOCATE, FREE, DEVICE, CALLBACK = ACTIONS
INWARD, OUTWARD = (GRANT, KEEP), (CHECK, TAKE_BACK, DEVICE, CALLBACK)  # by the way that the pointer goes
_SIZELESS = (TAKE_BACK, FREE, CALLBACK)


@dataclass(frozen=True, kw_only=True)
class Field:
    """A pointer in an object. It leads to another type, or to `size` bytes times the number at `size_at`."""

    offset: int
    type: str | None = None
    size: int | None = None
    size_at: int | None = None
    width: int = 8


@dataclass(frozen=True, kw_only=True)
class Shape:
    """A type from `[sfi.types]`: an object's size, and the pointers in it."""

    name: str
    size: int
    pointers: Sequence[Field] = ()


@dataclass(frozen=True, kw_only=True)
class Pointer:
    """An argument or a result. Its size is the product of `size` and the arguments that are named."""

    position: int
    action: str
    size: int | None = None
    size_from: int | None = None
    count_from: int | None = None
    width: int = 8  # of those arguments, in bytes
    string: bool = False
    type: str | None = None
    depth: int = 0


@dataclass(frozen=True, kw_only=True)
class Crossing:
    """An entry, which the host calls, or an import, which the extension calls."""

    name: str
    pointers: Sequence[Pointer] = ()
    stack_arguments: int = 0  # bytes


@dataclass(frozen=True, kw_only=True)
class Interface:
    """The policy's `[sfi]`, checked."""

    name: str | None = None
    tag: int = 1
    stack: int = 64 << 10
    devices: Sequence[Range] = ()
    types: Sequence[Shape] = ()
    entries: Sequence[Crossing] = ()
    imports: Sequence[Crossing] = ()

    def __post_init__(self) -> None:
        if self.name is not None and not re.fullmatch(r"[A-Za-z0-9_]{1,64}", self.name):
            raise InputError("sfi.name: it becomes part of a symbol, so use up to 64 letters, digits and _")
        _require(self.tag in TAGS, "sfi.tag", f"choose from {TAGS[0]} to {TAGS[-1]}")
        _require(4096 <= self.stack <= LARGEST_STACK and self.stack % 4096 == 0, "sfi.stack", "give 4K to 4M, in 4K")
        _require(len(self.devices) <= MOST_DEVICES, "sfi.devices", f"there may be {MOST_DEVICES}")
        _require(all(0 <= span.start < span.end < 1 << 64 for span in self.devices), "sfi.devices", "out of range")
        names = {shape.name for shape in self.types}
        for shape in self.types:
            _check_shape(shape, names)
        for kind, crossings in (("entries", self.entries), ("imports", self.imports)):
            for crossing in crossings:
                _check_crossing(f"sfi.{kind}.{crossing.name}", crossing, kind == "entries", names)

    def entry_named(self, name: str) -> Crossing | None:
        return _find(self.entries, name)

    def import_named(self, name: str) -> Crossing | None:
        return _find(self.imports, name)


def _find(crossings: Sequence[Crossing], name: str) -> Crossing | None:
    """The entry or import that describes `name`.

    The name itself wins over patterns, and a later pattern over an earlier one.
    """
    matches = [crossing for crossing in crossings if fnmatchcase(name, crossing.name)]
    found = [crossing for crossing in matches if crossing.name == name] or matches
    return replace(found[-1], name=name) if found else None


def _require(holds: bool, key: str, complaint: str) -> None:
    if not holds:
        raise InputError(f"{key}: {complaint}")


def _check_size(key: str, given: Field | Pointer, others: Sequence[object], types: set[str]) -> None:
    """Requires that the size of what a pointer leads to is given in exactly one way."""
    ways = [given.type is not None, given.size is not None or any(other is not None for other in others)]
    ways.append(isinstance(given, Pointer) and given.string)
    _require(sum(ways) == 1, key, "give its size in one way: by a type, as a string, or in bytes")
    _require(given.type is None or given.type in types, key, f"there is no [sfi.types.{given.type}]")
    _require(given.size is None or 0 < given.size < 1 << 32, key, "its size must be from 1 byte to 4G")
    _require(given.width in WIDTHS, key, "a width is 1, 2, 4 or 8")


def _check_shape(shape: Shape, types: set[str]) -> None:
    key = f"sfi.types.{shape.name}"
    _require(0 < shape.size < 1 << 32, key, "its size must be from 1 byte to 4G")
    _require(len(shape.pointers) <= MOST_POINTERS, key, f"it may have {MOST_POINTERS} pointers")
    for field in shape.pointers:
        place = f"{key}, the pointer at {field.offset}"
        _check_size(place, field, [field.size_at], types)
        _require(0 <= field.offset <= shape.size - 8 and field.offset % 8 == 0, place, "no aligned pointer fits there")
        _require(field.size_at is None or 0 <= field.size_at <= shape.size - field.width, place, "size-at lies outside")


def _check_crossing(key: str, crossing: Crossing, is_entry: bool, types: set[str]) -> None:
    """Checks the description of one entry or import."""
    fits = crossing.stack_arguments in range(0, MOST_STACK_ARGUMENTS + 1, 8)
    _require(fits, key, f"stack-arguments counts bytes, in steps of 8 up to {MOST_STACK_ARGUMENTS}")
    positions = [pointer.position for pointer in crossing.pointers]
    _require(len(set(positions)) == len(positions), key, "an argument is listed twice")
    for pointer in crossing.pointers:
        is_result = pointer.position == RESULT
        place = f"{key}, {'its result' if is_result else f'argument {pointer.position}'}"
        allowed = list(OUTWARD if is_entry == is_result else INWARD)
        if not is_entry:
            allowed.append(ALLOCATE if is_result else FREE)
        _require(0 <= pointer.position <= RESULT, place, "only x0 to x8 can be described")
        _require(pointer.action in allowed, place, f"the action must be one of {', '.join(allowed)}")
        counts = (pointer.size_from, pointer.count_from)
        _require(all(count is None or count in range(8) for count in counts), place, "arguments count from 0 to 7")
        _require(pointer.depth in range(MOST_DEPTH + 1), place, f"the depth may be up to {MOST_DEPTH}")
        _require(not pointer.depth or pointer.type is not None, place, "a depth needs a type")
        _require(pointer.action != ALLOCATE or pointer.size_from is not None, place, "allocate needs size-from")
        _require(pointer.action != DEVICE or not (pointer.type or pointer.string), place, "give its size in bytes")
        if pointer.action in _SIZELESS:
            bare = Pointer(position=pointer.position, action=pointer.action)
            _require(pointer == bare, place, f"{pointer.action} takes no size")
        else:
            _check_size(place, pointer, counts, types)
