"""What a proof says of a block, a pin or a datum."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import StrEnum


class ProofStatus(StrEnum):
    PROVED = "proved"
    UNKNOWN = "unknown"
    REFUTED = "refuted"


@dataclass(frozen=True)
class Unproved:
    """A part of the image that the prover has refuted, or could not decide."""

    subject: str  # "block", "pin", "datum" or "routine"
    address: int  # in the original, but for a routine
    new_address: int | None
    standing: ProofStatus
    reason: str
    counter_example: dict[str, int] = field(default_factory=dict)  # values at the block's start, and what it loads
