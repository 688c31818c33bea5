"""Help with names that were mistyped."""

from __future__ import annotations

from collections.abc import Iterable
from difflib import get_close_matches

_LONGEST_NAME = 100
_MOST_LISTED = 12


def hint(given: str, known: Iterable[str]) -> str:
    """The end of an error message: the nearest spelling, or else the choices where they are few."""
    names = sorted(known)
    nearest = get_close_matches(given[:_LONGEST_NAME].lower().replace("_", "-"), names, n=1, cutoff=0.55)
    if nearest:
        return f"; did you mean {nearest[0]!r}?"
    return f"; choose from {', '.join(names)}" if 0 < len(names) <= _MOST_LISTED else ""
