"""From findings to properties."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from casehard.image.image import Image
from casehard.model.findings import THE_FIVE, Finding, Property, Status, Verdict
from casehard.model.memory import MemoryMap
from casehard.model.ranges import Range
from casehard.verify import rules


@dataclass(frozen=True)
class Reach:
    """Where an attacker can still send control, if every property holds."""

    entries: frozenset[int] = frozenset()  # of the functions that pointers may call
    cases: frozenset[int] = frozenset()
    setjmp_sites: frozenset[int] = frozenset()
    return_sites: frozenset[int] = frozenset()
    checks: frozenset[int] = frozenset()  # routines that pass control to a target of the caller's choice


@dataclass(frozen=True)
class Derivation:
    verdicts: tuple[Verdict, ...]
    findings: tuple[Finding, ...]
    memory: MemoryMap | None = None
    writable: tuple[Range, ...] = ()
    assumptions: tuple[str, ...] = ()
    reach: Reach = field(default_factory=Reach)
    walked: frozenset[int] = frozenset()  # the firmware's instructions that can run
    stray_stores: Mapping[int, Range] = field(default_factory=dict)  # unconfined, but to known addresses
    unmasked: Image | None = None  # the code of a masked image

    @property
    def all_hold(self) -> bool:
        return all(verdict.status is Status.HOLDS for verdict in self.verdicts)

    @property
    def is_masked(self) -> bool:
        """And provably so."""
        return any(v.name is Property.MASKED_FLOW and v.status is not Status.FAILS for v in self.verdicts)

    def answering(self, required: Mapping[Property, Status], address: int) -> Derivation:
        """Other images have no verdict on the properties of masking, until one is required."""
        missing = [name for name in required if all(verdict.name is not name for verdict in self.verdicts)]
        if not missing:
            return self
        rule = rules.NOT_MASKED
        finding = Finding(rule.id, address, "", (), "the image is not masked", rule.remedy, rule.breaks)
        verdicts = (*self.verdicts, *(Verdict(name, Status.FAILS, None) for name in missing))
        return replace(self, verdicts=verdicts, findings=(*self.findings, finding))


def judge(findings: Sequence[Finding], claims: Mapping[Property, Status]) -> tuple[Verdict, ...]:
    """Each proof assumes the other four: registers are only as safe as control flow, stores and interrupts."""
    broken = [name for name in THE_FIVE if any(name in finding.breaks for finding in findings)]
    conditions = tuple(f"{name} is not attacked" for name in broken)
    return tuple(
        Verdict(name, Status.FAILS, claims.get(name))
        if name in broken
        else Verdict(name, Status.CONDITIONAL if broken else Status.HOLDS, claims.get(name), conditions)
        for name in THE_FIVE
    )


def needed_for(required: Mapping[Property, Status]) -> set[Property]:
    """Where one of the five must hold, it rests on the rest."""
    return {*required, *THE_FIVE} if any(required.get(name) is Status.HOLDS for name in THE_FIVE) else set(required)


def relevant_findings(derivation: Derivation, required: Mapping[Property, Status]) -> tuple[Finding, ...]:
    needed = needed_for(required) or set(Property)
    return tuple(finding for finding in derivation.findings if needed.intersection(finding.breaks))
