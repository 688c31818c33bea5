"""A line of a policy that settles a refusal."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import NamedTuple

EXTERNAL, UNHARDENED, PASSES_KEPT = "trusted.external", "trusted.unhardened", "harden.passes"
EXTERNAL_VECTORS, STACK, SPARE_FLASH = "trusted.external-vectors", "target.stack", "target.spare-flash"
SPARE_RAM = "target.spare-ram"
_PASS_GIVES = {
    "store-hardening": ("store-confinement", "write-xor-execute"),
    "shadow-stack": ("return-integrity", "context-integrity"),
    "cfi": ("forward-cfi",),
}


class Setting(NamedTuple):
    """One line of a policy.

    A list adds to what the policy has. The list of passes is the exception: only those in both remain.
    """

    key: str  # with its table
    value: bool | int | str | list[object]
    is_guess: bool = False  # the image cannot tell: only the part's data sheet or the firmware's maker can

    @property
    def table(self) -> str:
        return self.key.partition(".")[0]

    @property
    def line(self) -> str:
        """The line as TOML, without its table's heading."""
        value = [str(item) for item in self.value] if isinstance(self.value, list) else self.value
        line = f"{self.key.partition('.')[2]} = {json.dumps(value)}"
        return f"{line}  # a guess" if self.is_guess else line

    @property
    def loss(self) -> str | None:
        """What the hardened image lacks with this line, in words that can follow "this loses"."""
        listed = [str(item) for item in self.value] if isinstance(self.value, list) else []
        if self.key == PASSES_KEPT:
            lost = [given for name, gives in _PASS_GIVES.items() if name not in listed for given in gives]
            return f"{_in_words(lost)}, and leaves the other properties conditional"
        if self.key == UNHARDENED:
            return f"all protection inside {_in_words(listed)}, on which every property then rests"
        if self.key == EXTERNAL:
            return f"the checks inside the code at {_in_words(listed)}, on which every property then rests"
        if self.key == STACK:
            return f"any stack beyond {self.value} bytes: firmware that needs more stops with a violation"
        if self.key == EXTERNAL_VECTORS:
            return "the protection of an interrupt's frame while another preempts it"
        return None

    def __str__(self) -> str:
        return f"[{self.table}] {self.line}"


def _in_words(names: Sequence[str]) -> str:
    """Joins names as in "a, b and c"."""
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else "".join(names)


def without_pass(passes: Sequence[str], dropped: str) -> Setting | None:
    """The line that leaves one pass out. None where that pass is not among them, or is the last."""
    kept: list[object] = [name for name in passes if name != dropped]
    return Setting(PASSES_KEPT, kept) if 0 < len(kept) < len(passes) else None


INLINE_CHECKS = Setting("harden.isolation", "checks")
ONLY_CFI = Setting(PASSES_KEPT, ["cfi"])
OPEN_STORES = Setting(PASSES_KEPT, ["shadow-stack", "cfi"])
