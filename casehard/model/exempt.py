"""Code that runs as it is: outside the image, as in a ROM, or inside it and left out by the policy."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from casehard.model.errors import InputError
from casehard.model.ranges import ADDRESS_SPACE, Range, without

MOST_EXTERNAL = 16


@dataclass(frozen=True, kw_only=True)
class ExemptCode:
    """The code that the policy's `[trusted]` exempts from hardening.

    `unhardened` holds names, with * and ?, and ranges.
    """

    external: Sequence[Range] = ()
    external_vectors: bool = False  # that code takes every exception first, and passes some on
    unhardened: Sequence[str | Range] = ()
    # What is known of the addresses outside the image, which opening it fills in. Neither exempts anything by itself.
    rom: Sequence[Range] = field(default=(), compare=False)  # the part's: it becomes external if the image calls it
    rom_calls_back: bool = field(default=True, compare=False)
    ram: Sequence[Range] = field(default=(), compare=False)  # a pointer that is loaded from here is no ROM's

    def __post_init__(self) -> None:
        if isinstance(self.unhardened, str):
            raise InputError(f"trusted.unhardened takes a list, such as [{self.unhardened!r}]")
        if len(self.external) > MOST_EXTERNAL:
            raise InputError(f"trusted.external: at most {MOST_EXTERNAL} ranges; join those that lie close")
        if any(not 0 <= span.start < span.end < ADDRESS_SPACE for span in self.external):
            raise InputError("trusted.external: a range is empty, or reaches past 32-bit addresses")
        if self.external_vectors and not self.external:
            raise InputError("trusted.external-vectors: name the code that takes the exceptions in trusted.external")

    def is_external(self, address: int) -> bool:
        return any(address in span for span in self.external)

    @property
    def calls_back(self) -> bool:
        """Whether external code may call the firmware's functions."""
        return bool(self.external if self.rom_calls_back else without(self.external, self.rom))

    def with_external(self, more: Sequence[Range]) -> ExemptCode:
        """A copy in which the ranges in `more` are external too."""
        return replace(self, external=(*self.external, *without(more, self.external)))

    def leaves_out(self, name: str) -> bool:
        """Whether the policy leaves the function with this name unhardened."""
        return any(isinstance(entry, str) and names_function(entry, name) for entry in self.unhardened)


def names_function(pattern: str, name: str) -> bool:
    """Whether a policy's pattern matches a function.

    A name covers the copies that a compiler makes, such as NAME.constprop.0.
    """
    return fnmatchcase(name.partition(".")[0], pattern) or fnmatchcase(name, pattern)


def external_parameters(external: Sequence[Range]) -> dict[str, int]:
    """The external ranges, as parameters of the routine that lets a pointer lead there."""
    bounds = {
        f"external_{edge}_{n}": getattr(span, edge) for n, span in enumerate(external) for edge in ("start", "end")
    }
    return {"external": len(external), **bounds} if external else {}


def external_in(parameters: Mapping[str, int]) -> list[Range]:
    """The external ranges in a routine's parameters: the reverse of `external_parameters`."""
    count = min(parameters.get("external", 0), MOST_EXTERNAL)
    return [Range(parameters[f"external_start_{n}"], parameters[f"external_end_{n}"]) for n in range(count)]
