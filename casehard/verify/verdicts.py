"""From findings to properties."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from casehard.image.image import Image
from casehard.model.findings import (
    CORE_PROPERTIES,
    DOMAIN_PROPERTIES,
    ENCLAVE_PROPERTIES,
    MASKING_PROPERTIES,
    SFI_PROPERTIES,
    Finding,
    Property,
    Status,
    Verdict,
)
from casehard.model.memory import MemoryMap
from casehard.model.ranges import Range
from casehard.runtime.tasks import NOT_FORGED
from casehard.verify import rules
from casehard.verify.state import FrameState

_WHEN_MISSING = (
    (CORE_PROPERTIES, rules.NO_MANIFEST, "the file is no image that the three passes have hardened"),
    (MASKING_PROPERTIES, rules.NOT_MASKED, "the image is not masked"),
    (SFI_PROPERTIES, rules.NOT_CONFINED, "the file is a linked image, and no confined object"),
    (ENCLAVE_PROPERTIES, rules.NO_MONITOR, "the image has no such enclaves"),
    (DOMAIN_PROPERTIES, rules.DOMAIN_RULES, "the image has no domains"),
)


@dataclass(frozen=True)
class Reach:
    """Where an attacker can still send control, if every property holds."""

    entries: frozenset[int] = frozenset()  # of the functions that pointers may call
    cases: frozenset[int] = frozenset()
    setjmp_sites: frozenset[int] = frozenset()
    return_sites: frozenset[int] = frozenset()
    checks: frozenset[int] = frozenset()  # routines that pass control to a target of the caller's choice
    resumptions: frozenset[int] = frozenset()  # return sites that another return than their own may reach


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
    # Only if they were asked for: at each address, the entry of a function that runs it and the state before it.
    # Whenever the core is there, its registers lie within at least one of those states.
    states: Mapping[int, Sequence[tuple[int, FrameState]]] = field(default_factory=dict)
    unmasked: Image | None = None  # the code of a masked image

    @property
    def all_hold(self) -> bool:
        """A forged task is no more than a call through a pointer, so that condition opens no code."""
        held = {v.name for v in self.verdicts if v.status is Status.HOLDS or v.conditions == (NOT_FORGED,)}
        return held.issuperset(CORE_PROPERTIES) or held.issuperset(SFI_PROPERTIES)

    @property
    def is_confined(self) -> bool:
        """An extension stays confined, whatever crossings its host allows."""
        return any(v.name in SFI_PROPERTIES and v.status is not Status.FAILS for v in self.verdicts)

    @property
    def is_masked(self) -> bool:
        """And provably so."""
        return any(v.name is Property.MASKED_FLOW and v.status is not Status.FAILS for v in self.verdicts)

    def answering(self, required: Mapping[Property, Status], address: int) -> Derivation:
        """There is no verdict on the properties of another kind of protection, until one is required."""
        missing = [name for name in required if all(verdict.name is not name for verdict in self.verdicts)]
        if not missing:
            return self
        absent = [
            Finding(rule.id, address, "", (), message, rule.remedy, rule.breaks)
            for names, rule, message in _WHEN_MISSING
            if set(names).intersection(missing)
        ]
        verdicts = (*self.verdicts, *(Verdict(name, Status.FAILS, None) for name in missing))
        return replace(self, verdicts=verdicts, findings=(*self.findings, *absent))


def judge(
    findings: Sequence[Finding],
    claims: Mapping[Property, Status],
    assumed: Mapping[Property, tuple[str, ...]] | None = None,
) -> tuple[Verdict, ...]:
    """Each proof assumes the other four: registers are only as safe as control flow, stores and interrupts."""
    broken = [name for name in CORE_PROPERTIES if any(name in finding.breaks for finding in findings)]
    conditions = tuple(f"{name} is not attacked" for name in broken)
    each = {name: conditions + (assumed or {}).get(name, ()) for name in CORE_PROPERTIES}
    return tuple(
        Verdict(name, Status.FAILS, claims.get(name))
        if name in broken
        else Verdict(name, Status.CONDITIONAL if texts else Status.HOLDS, claims.get(name), texts)
        for name, texts in each.items()
    )


def needed_for(required: Mapping[Property, Status]) -> set[Property]:
    """Where one of the five must hold, it rests on the rest."""
    return (
        {*required, *CORE_PROPERTIES}
        if any(required.get(name) is Status.HOLDS for name in CORE_PROPERTIES)
        else set(required)
    )


def relevant_findings(derivation: Derivation, required: Mapping[Property, Status]) -> tuple[Finding, ...]:
    needed = needed_for(required) or set(Property)
    found = tuple(finding for finding in derivation.findings if needed.intersection(finding.breaks))
    short = [v for v in derivation.verdicts if (v.status, required.get(v.name)) == (Status.CONDITIONAL, Status.HOLDS)]
    if found or not short:
        return found
    rule, message = rules.ONLY_CONDITIONAL, f"{short[0].name} holds only if {short[0].conditions[0]}"
    start = min(derivation.walked, default=0)
    return (Finding(rule.id, start, "", (), message, rule.remedy, tuple(verdict.name for verdict in short)),)
