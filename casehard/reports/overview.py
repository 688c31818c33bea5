"""Any result in the one shape that SARIF, JUnit and HTML show."""

from __future__ import annotations

from dataclasses import dataclass, field

from casehard.model.assessment import Assessment, WaiverUse


@dataclass(frozen=True)
class RuleHelp:
    id: str
    summary: str  # one line
    meaning: str
    remedy: str


@dataclass(frozen=True, kw_only=True)
class Overview:
    command: str
    version: str  # casehard's
    passed: bool | None  # None where the command gives no verdict
    headline: str
    policy: str | None = None
    images: tuple[Assessment, ...]
    waivers: tuple[WaiverUse, ...] = ()
    rules: dict[str, RuleHelp] = field(default_factory=dict)  # at least those that the images name
    changes: tuple[str, ...] = ()  # for `diff`, in sentences
