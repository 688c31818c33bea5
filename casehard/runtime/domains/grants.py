"""Finds the memory that a policy's domains name in one image, and refuses what could not be kept apart."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from casehard.image.elf import STT_FUNC, STT_OBJECT
from casehard.image.image import Image
from casehard.isa.thumb import system
from casehard.model.domains import Domains, DomainTask, Memory, key_of
from casehard.model.errors import Key, PolicyKeyError
from casehard.model.ranges import Range, common, covered, merged
from casehard.model.spelling import hint
from casehard.runtime.domains.layout import GRANTABLE_REGISTERS, STACKS_END, Layout

_DEVICE_ALIAS = Range(0x4200_0000, 0x4400_0000)


@dataclass(frozen=True)
class Grant:
    """All that one task may write, but for the frames of a handler."""

    task: DomainTask
    domains: list[Range]
    stack: Range | None


@dataclass(frozen=True)
class Piece:
    """Memory that the policy names, with its owner and the key that names it."""

    span: Range
    owner: str
    key: Key


def symbol(image: Image, name: str, kind: int, key: Key) -> Range:
    """Returns the range of the one symbol with this name.

    Two files may each have a static of one name, and a guess between them could open the wrong one.
    """
    known = [entry for entry in image.symbols if entry.type == kind and entry.section]
    found = {Range(entry.value, entry.value + entry.size) for entry in known if entry.name == name}
    what, instead = ("function", "its address") if kind == STT_FUNC else ("variable", "its range")
    if len({span.start for span in found}) > 1:
        raise PolicyKeyError(key, f"several {what}s are called {name!r}; give {instead}")
    if not found:
        advice = hint(name, {entry.name for entry in known}) if known else f"; it has no symbols, so give {instead}"
        raise PolicyKeyError(key, f"{name!r} is no {what} of the image{advice}")
    return max(found)


def _piece(image: Image, given: Memory, owner: str, key: Key) -> Piece:
    span = symbol(image, given, STT_OBJECT, key) if isinstance(given, str) else given
    if not span.size:
        raise PolicyKeyError(key, f"the variable {given!r} has no size; give its range")
    if any(map(span.overlaps, image.loaded)):
        raise PolicyKeyError(key, f"{span} holds code or constants")
    if span.end > system.PRIVATE_BUS.start and not covered(span, GRANTABLE_REGISTERS):
        raise PolicyKeyError(key, f"{span} holds system registers that no task may write")
    return Piece(span, owner, key)


def pieces_of(image: Image, domains: Domains) -> Iterator[Piece]:
    """Yields the kernel's state, the tasks' stacks and the members of each domain."""
    for position, given in enumerate(domains.state):
        yield _piece(image, given, "the kernel's state", key_of("kernel", "state", position))
    for task in domains.tasks:
        if task.stack is not None:
            yield _piece(image, task.stack, f"the stack of {task.name}", task.key("stack"))
    for name, members in domains.memory.items():
        for position, given in enumerate(members):
            yield _piece(image, given, f"the domain {name}", key_of("memory", name, position))


def _require_apart(pieces: list[Piece], layout: Layout) -> None:
    """Refuses pieces that overlap, and blames the later line of the two."""
    order = {piece: position for position, piece in enumerate(pieces)}
    for piece in pieces:
        for name, span in (("the main stack", layout.stack), ("the state of the added routines", layout.state)):
            if piece.span.overlaps(span):
                raise PolicyKeyError(piece.key, f"{piece.span} overlaps {name}, at {span}")
        if piece.key[-1] == "stack" and piece.span.end > STACKS_END:
            raise PolicyKeyError(piece.key, f"a stack must lie below {STACKS_END:#x}")
        if piece.span.overlaps(system.bit_band_alias(system.BIT_BAND)):
            raise PolicyKeyError(piece.key, f"{piece.span} is a bit-band alias, which opens bytes of another owner")
    for pair in pairwise(sorted(pieces, key=lambda piece: piece.span)):
        first, second = sorted(pair, key=order.__getitem__)
        if first.span.overlaps(second.span):
            advice = "; to share memory, list one domain for both tasks" if first.key[1] == "memory" else ""
            raise PolicyKeyError(second.key, f"{second.span} overlaps {first.owner}, at {first.span}{advice}")


def _require_no_alias(pieces: list[Piece]) -> None:
    """Refuses a bit-band alias of another owner's device. Only a Cortex-M3 or M4 has those; others have devices."""
    for piece in pieces:
        for span in common([piece.span], [_DEVICE_ALIAS]):
            first, last = ((at - _DEVICE_ALIAS.start) // 32 for at in (span.start, span.end - 1))
            meant = Range(first, last + 1).shifted(system.PERIPHERALS.start)
            for other in (other for other in pieces if other.owner != piece.owner and other.span.overlaps(meant)):
                raise PolicyKeyError(piece.key, f"{piece.span} is a bit-band alias of {other.owner}, at {other.span}")


def grants_of(image: Image, domains: Domains, layout: Layout) -> list[Grant]:
    """Returns what each task may write, in the order of their rows: threads, and then handlers."""
    pieces = list(pieces_of(image, domains))
    _require_apart(pieces, layout)
    if not layout.is_v8:
        _require_no_alias(pieces)
    stacks = {piece.key: piece.span for piece in pieces}
    return [
        Grant(
            task,
            merged(piece.span for piece in pieces if piece.key[1] == "memory" and piece.key[2] in task.writes),
            stacks.get(task.key("stack")),
        )
        for task in sorted(domains.tasks, key=lambda task: task.entry is None)
    ]
