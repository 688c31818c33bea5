"""Which instructions a core has."""

from __future__ import annotations

import re
from dataclasses import dataclass

_UNCOMPRESSED = frozenset({
    "i", "m", "a", "f", "d", "h", "zicsr", "zifencei", "zba", "zbb", "zbc", "zbs", "zicond", "zicbom", "zicboz",
    "zimop", "privileged", "sdext", "smrnmi", "svinval",
})  # fmt: skip
_COMPRESSED = frozenset({"zca", "zcb", "zcd", "zcf", "zcmop"})
_IMPLIED = {
    "g": ("i", "m", "a", "f", "d", "zicsr", "zifencei"), "b": ("zba", "zbb", "zbs"), "q": ("d", "f"), "d": ("f",),
    "c": ("zca",), "zce": ("zca", "zcb", "zcmp", "zcmt"), "zcb": ("zca",), "zcd": ("zca", "d", "f"),
    "zcf": ("zca", "f"), "zcmop": ("zca",), "zcmp": ("zca",), "zcmt": ("zca",),
}  # fmt: skip
_ISA_STRING = re.compile(r"rv(?:32|64)([ieg][a-z0-9_]*)")
_VERSION = re.compile(r"(?<![0-9])[0-9]++(?:p[0-9]+)?")


def declared_extensions(isa: str | None) -> frozenset[str] | None:
    """What an ISA string names or implies, or None if it is no such string."""
    found = _ISA_STRING.fullmatch((isa or "").strip().lower())
    if not found:
        return None
    names: set[str] = set()
    for part in found[1].split("_"):
        # A long name runs to the underscore and may hold digits, as zvl128b does.
        letters, *long_name = re.split("(?=[sxz])", part, maxsplit=1)
        names.update(_VERSION.sub("", letters))
        names.update(re.sub(_VERSION.pattern + "$", "", name) for name in long_name)
    names.update([implied for name in names for implied in _IMPLIED.get(name, ())])
    if "c" in names:
        names.update(compressed for base, compressed in (("f", "zcf"), ("d", "zcd")) if base in names)
    return frozenset(names)


@dataclass(frozen=True, slots=True)
class Core:
    """A RISC-V core: its register width and its extensions.

    Zcmp and Zcmt reuse the encodings of Zcd's c.fsdsp, so no real core has them together with Zcd.

    Where they are listed together, Zcmp takes its valid encodings from c.fsdsp, and Zcmt leaves it none.
    """

    xlen: int
    extensions: frozenset[str]

    def __post_init__(self) -> None:
        if self.xlen not in (32, 64):
            raise ValueError(f"a RISC-V core has 32 or 64 bits, not {self.xlen}")

    @property
    def alignment(self) -> int:
        return 2 if "zca" in self.extensions else 4

    @classmethod
    def from_isa_string(cls, xlen: int, isa: str | None) -> Core:
        """The most that the core may have, which can be more than the compiler used."""
        declared = declared_extensions(isa)
        if declared is not None and "zca" not in declared:
            return cls(xlen, _UNCOMPRESSED | declared & {"xecr"})
        everything = _UNCOMPRESSED | _COMPRESSED
        if declared is None or {"zcd", "zcmp"} <= declared:  # in doubt, a hidden return is the worse error
            return cls(xlen, everything | {"zcmp"})
        return cls(xlen, everything if "zcd" in declared else everything | {"zcmp", "zcmt"})

    @classmethod
    def least(cls, xlen: int, compressed: bool) -> Core:
        """What added code may use: any core that runs machine-mode firmware has it."""
        extensions = frozenset({"i", "zicsr", "privileged"})
        return cls(xlen, extensions | {"zca"} if compressed else extensions)
