"""A policy, with all that it extends merged in."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from fractions import Fraction

from casehard.model.assessment import Level
from casehard.model.findings import Property, Status
from casehard.model.gadgets import DEFAULT_DEPTH
from casehard.model.options import Options
from casehard.model.ranges import Range

BUILT_IN = ("audit", "hardened", "kage", "safer-sloth", "sfi")


@dataclass(frozen=True)
class Limit:
    """A number, or a percentage of some whole."""

    amount: Fraction
    is_share: bool = False

    def of(self, whole: int) -> int:
        """The limit as a number, given the whole."""
        return int(self.amount * whole / 100 if self.is_share else self.amount)


@dataclass(frozen=True)
class Trusted:
    """The code that the scanner's rules leave alone, and the entries through which other code may call it."""

    functions: tuple[str, ...] = ()
    sections: tuple[str, ...] = ()
    ranges: tuple[Range, ...] = ()
    entries: tuple[str | int, ...] = ()


@dataclass(frozen=True)
class Waiver:
    """Accepts the findings that match every field that is set."""

    rule: str
    reason: str
    function: str | None = None
    image: str | None = None
    fingerprint: str | None = None
    amount: int | None = None
    expires: date | None = None  # the last day on which it applies


@dataclass(frozen=True, kw_only=True)
class Policy:
    """What `load_policy` returns. Only `name` and `options` are part of the API."""

    name: str
    options: Options = field(default_factory=Options)
    fallback_arch: str | None = None  # for images that do not say, where the options do not either
    required: Mapping[Property, Status] = field(default_factory=dict)
    levels: Mapping[str, Level] = field(default_factory=dict)
    forbidden: tuple[str, ...] = ()
    trusted: Trusted = Trusted()
    depth: int = DEFAULT_DEPTH
    budgets: Mapping[str, Limit] = field(default_factory=dict)  # by the name of a gadget count
    growth: Mapping[str, Limit] = field(default_factory=dict)  # of "flash" and "ram"
    proved_share: Fraction | None = None  # the percentage of blocks that `prove` must prove
    waivers: tuple[Waiver, ...] = ()
    files: tuple[str, ...] = ()  # that it was read from

    @property
    def checks_anything(self) -> bool:
        return bool(self.required or self.levels or self.forbidden or self.budgets or self.growth)
