"""The sequences that keep the mask registers across a trap. The verifier accepts them only word for word."""

from __future__ import annotations

from enum import IntEnum

from casehard.runtime.listing import listings
from casehard.runtime.template import expand

ENTER, RELOAD, LEAVE = ("masking/save_masks", "masking/reload_scratch", "masking/restore_masks")
FRAME = 36  # how far below sp the saved words start; a function's return mask may lie in the first word


class Saved(IntEnum):
    """The words that a trap saves.

    They lie in the shadow of the words below sp, so that a handler finds the stack as it would without masks.
    """

    EME, EMN, EMB, EMR, T0, T1, MEPC = range(0, 28, 4)


def sequence(key: str, distance: int, template: str | None = None) -> str:
    """Returns the assembly for a shadow at this distance, from today's listing or a stored template."""
    return expand(template or listings()[key].template, {}, {"distance": distance})
