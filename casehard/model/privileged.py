"""Code that a policy lets keep its privilege, and the secure API through which other code may call it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from casehard.model.errors import InputError
from casehard.model.exempt import names_function
from casehard.model.ranges import ADDRESS_SPACE, Range

ROUTINE = "argument_"  # and a number
MOST_ARGUMENTS = 8


@dataclass(frozen=True, kw_only=True)
class PointerArgument:
    """A pointer that is checked on the way into privileged code.

    Arguments count from 0. The bytes must lie `within` that range, or else in RAM that the caller may write.
    """

    entry: str
    pointer: int
    size: int | None = None
    size_from: int | None = None  # the argument that holds it
    within: Range | None = None

    def __post_init__(self) -> None:
        if (self.size is None) == (self.size_from is None):
            raise InputError(f"trusted.arguments: {self.entry} needs either size or size-from")
        if max(self.size or 0, self.within.end if self.within else 0) >= ADDRESS_SPACE:
            raise InputError(f"trusted.arguments: those of {self.entry} reach past 32-bit addresses")

    def parameters(self, windows: Sequence[Range]) -> dict[str, int]:
        """The parameters of the routine that checks this argument. `windows` is the RAM that the caller may write."""
        windows = [self.within] if self.within else windows
        bounds = {f"{edge}_{n}": getattr(span, edge) for n, span in enumerate(windows) for edge in ("start", "end")}
        source = 0 if self.size_from is None else self.size_from + 1
        return {"pointer": self.pointer, "size": self.size or 0, "size_from": source, "count": len(windows), **bounds}


@dataclass(frozen=True, kw_only=True)
class PrivilegedCode:
    """The functions whose stores stay privileged, and the entries to them.

    `functions` and `entries` are names, with * and ?.
    """

    functions: Sequence[str] = ()
    entries: Sequence[str] = ()
    arguments: Sequence[PointerArgument] = ()

    def covers(self, name: str) -> bool:
        """Whether the function with this name keeps its privilege."""
        return any(names_function(pattern, name) for pattern in self.functions)

    def is_entry(self, name: str) -> bool:
        """Whether other code may call this function.

        A compiler's copy of an entry may take other arguments, so not that.
        """
        return any(fnmatchcase(name, pattern) for pattern in self.entries)

    @property
    def opened(self) -> list[Range]:
        """The ranges beyond its own RAM that any caller can have an entry write."""
        return [argument.within for argument in self.arguments if argument.within]

    def arguments_of(self, name: str) -> list[PointerArgument]:
        return [argument for argument in self.arguments if argument.entry == name]


def windows_in(parameters: dict[str, int]) -> list[Range]:
    """The ranges in a routine's parameters: the reverse of `PointerArgument.parameters`."""
    return [Range(parameters[f"start_{n}"], parameters[f"end_{n}"]) for n in range(min(parameters["count"], 256))]
