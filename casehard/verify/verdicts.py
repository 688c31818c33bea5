"""From findings to properties."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from casehard.model.findings import Finding, Property, Status, Verdict
from casehard.model.memory import MemoryMap
from casehard.model.ranges import Range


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

    @property
    def all_hold(self) -> bool:
        return all(verdict.status is Status.HOLDS for verdict in self.verdicts)


def judge(findings: Sequence[Finding], claims: Mapping[Property, Status]) -> tuple[Verdict, ...]:
    """Each proof assumes the other four: registers are only as safe as control flow, stores and interrupts."""
    broken = [name for name in Property if any(name in finding.breaks for finding in findings)]
    conditions = tuple(f"{name} is not attacked" for name in broken)
    return tuple(
        Verdict(name, Status.FAILS, claims.get(name))
        if name in broken
        else Verdict(name, Status.CONDITIONAL if broken else Status.HOLDS, claims.get(name), conditions)
        for name in Property
    )


def relevant_findings(derivation: Derivation, required: Mapping[Property, Status]) -> tuple[Finding, ...]:
    """Those about the required properties; and all where one must hold, since it then rests on the rest."""
    needed = set(required) if required and Status.HOLDS not in required.values() else set(Property)
    return tuple(finding for finding in derivation.findings if needed.intersection(finding.breaks))
