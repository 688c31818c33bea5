"""One image as a policy sees it: its findings, its mitigations and its memory."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import date
from enum import StrEnum

from casehard.model.findings import Verdict
from casehard.model.gadgets import CallableCode, Gadget, GadgetCounts

NOT_STORED = {"stored": False}  # marks a field that JSON reports leave out


class Level(StrEnum):
    """How much a finding weighs in a CI gate."""

    ERROR = "error"  # fails the gate
    WARNING = "warning"  # fails it only if a baseline lacks it
    NOTE = "note"


class Standing(StrEnum):
    """How a finding stands with the baseline and the waivers."""

    OPEN = "open"  # there is no baseline to compare with
    NEW = "new"
    KNOWN = "known"  # the baseline has it
    WAIVED = "waived"


@dataclass(frozen=True)
class SourceLine:
    file: str  # as the debug information gives it
    line: int


@dataclass(frozen=True, kw_only=True)
class PolicyFinding:
    """One place where an image breaks a rule of the policy or of the verifier."""

    rule: str
    level: Level
    address: int | None  # None where it concerns the whole image
    function: str = ""
    instructions: tuple[str, ...] = ()
    message: str
    remedy: str
    fingerprint: str = ""
    amount: int | None = None  # a count that must not rise above the baseline's
    source: SourceLine | None = None
    standing: Standing = Standing.OPEN
    waiver: str | None = None  # the reason

    @property
    def fails(self) -> bool:
        """Whether this finding makes the image fail the policy."""
        if self.standing is Standing.NEW:
            return self.level is not Level.NOTE
        return self.standing is Standing.OPEN and self.level is Level.ERROR


class Presence(StrEnum):
    """Whether an image has a mitigation."""

    PRESENT = "present"
    ABSENT = "absent"
    NOT_AVAILABLE = "not-available"  # on this architecture
    NOT_ANALYSED = "not-analysed"


@dataclass(frozen=True)
class Mitigation:
    """A protection that a compiler adds. Its presence is reported, and earns no property."""

    name: str
    presence: Presence
    evidence: str


class Use(StrEnum):
    """What a region of the report's memory map is used for."""

    FLASH = "flash"  # the part's memories, which the other regions may lie in
    RAM = "ram"
    CODE = "code"
    ADDED = "added"  # code that hardening added
    CONSTANTS = "constants"
    VARIABLES = "variables"
    STACK = "stack"
    GUARD = "guard"
    SHADOW = "shadow"
    RECORDS = "records"


@dataclass(frozen=True)
class Region:
    """One block of the report's memory map."""

    name: str
    use: Use
    start: int
    size: int


@dataclass(frozen=True, kw_only=True)
class Assessment:
    """What was found in one image. With an `error`, it could not be read and the rest is empty."""

    image: str
    passed: bool
    error: str | None = None
    arch: str | None = None
    sha256: str | None = None
    flash: int | None = None  # bytes loaded
    properties: tuple[Verdict, ...] = ()
    rules: tuple[str, ...] = ()  # those that were applied, with or without a finding
    findings: tuple[PolicyFinding, ...] = ()
    summary: GadgetCounts | None = None
    summary_before: GadgetCounts | None = None  # of the original, the baseline or the older image
    callable: CallableCode | None = None  # None unless the five properties hold, as nothing bounds it then
    mitigations: tuple[Mitigation, ...] = ()
    regions: tuple[Region, ...] = ()
    not_analysed: tuple[str, ...] = ()
    assumptions: tuple[str, ...] = ()
    gadgets: tuple[Gadget, ...] = field(default=(), metadata=NOT_STORED, repr=False)


class WaiverState(StrEnum):
    USED = "used"
    UNUSED = "unused"
    EXPIRED = "expired"


@dataclass(frozen=True)
class WaiverUse:
    """A waiver of the policy, and whether any finding needed it."""

    rule: str
    scope: str
    reason: str
    expires: date | None
    state: WaiverState
