"""What the verifier returns: all that it has derived, and how that stands against what is required."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from casehard.image.image import Image
from casehard.model.enclaves import MeasuredMonitor
from casehard.model.findings import (
    CORE_PROPERTIES,
    DOMAIN_PROPERTIES,
    ENCLAVE_PROPERTIES,
    MASKING_PROPERTIES,
    SFI_PROPERTIES,
    Finding,
    Property,
    Rule,
    Status,
    Verdict,
)
from casehard.model.gadgets import CallableCode
from casehard.model.memory import MemoryMap
from casehard.model.ranges import Range
from casehard.runtime.tasks import NOT_FORGED
from casehard.verify import rules
from casehard.verify.findings import finding
from casehard.verify.state import FrameState

Requirements = Mapping[Property, Status]  # the least status of each property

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
    callable: CallableCode | None = None


@dataclass(frozen=True)
class Derivation:
    """All that was derived from an image, whatever is required of it."""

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
    monitor: MeasuredMonitor | None = None  # of an image with enclaves
    map_assumptions: tuple[str, ...] = ()  # on flash, RAM and the part

    @property
    def all_assumptions(self) -> tuple[str, ...]:
        return *self.map_assumptions, *self.assumptions

    @property
    def all_hold(self) -> bool:
        """Returns whether the five properties, or those of a confined object, hold.

        A forged task is no more than a call through a pointer, so that condition opens no code.
        """
        held = {v.name for v in self.verdicts if v.status is Status.HOLDS or v.conditions == (NOT_FORGED,)}
        return held.issuperset(CORE_PROPERTIES) or held.issuperset(SFI_PROPERTIES)

    @property
    def callable(self) -> CallableCode | None:
        """Returns what a changed pointer can reach. Unless the five properties hold, nothing bounds that."""
        return self.reach.callable if self.all_hold else None

    @property
    def is_confined(self) -> bool:
        """Returns whether this is an extension that stays confined, whatever crossings its host allows."""
        return any(v.name in SFI_PROPERTIES and v.status is not Status.FAILS for v in self.verdicts)

    @property
    def is_masked(self) -> bool:
        """Returns whether the image is provably masked."""
        return any(v.name is Property.MASKED_FLOW and v.status is not Status.FAILS for v in self.verdicts)

    def caveats(self) -> list[str]:
        """Returns why the gadgets of a hardened image still count as reachable, or on what condition they do not."""
        flaws = [found for found in self.findings if found.rule != rules.ONLY_MASKED.id]
        if self.memory is None or self.all_hold or (flaws and flaws[0].rule == rules.NO_KEY.id):
            return []
        if self.is_masked or not flaws:
            return list(dict.fromkeys(condition for verdict in self.verdicts for condition in verdict.conditions))
        return [f"the protections can be bypassed: at {flaws[0].address:#010x}, {flaws[0].message} ({flaws[0].rule})"]


@dataclass(frozen=True)
class Judgement:
    """The finished verdict. `passed` says that something is required, and that all of it is met."""

    passed: bool
    properties: tuple[Verdict, ...]  # with what is required of each as `claimed`
    findings: tuple[Finding, ...]  # those that bear on what is required
    rules: tuple[Rule, ...]  # those that could have led to such a finding
    derivation: Derivation
    start: int  # the image's first address, for findings on the whole of it

    @staticmethod
    def of(derivation: Derivation, start: int, required: Requirements | None) -> Judgement:
        """Holds a derivation against what is required or, if nothing is, against what the image claims."""
        claims = {verdict.name: verdict.claimed for verdict in derivation.verdicts if verdict.claimed}
        required = required or claims
        # There is no verdict on the properties of another kind of protection, until one is required.
        missing = [name for name in required if all(verdict.name is not name for verdict in derivation.verdicts)]
        absent = [finding(rule, start, text) for names, rule, text in _WHEN_MISSING if set(names) & set(missing)]
        verdicts = (*derivation.verdicts, *(Verdict(name, Status.FAILS, None) for name in missing))
        verdicts = tuple(replace(verdict, claimed=required.get(verdict.name)) for verdict in verdicts)
        is_met = all(verdict.status.meets(verdict.claimed) for verdict in verdicts if verdict.claimed)
        passed = is_met and any(status is not Status.FAILS for status in required.values())
        needed = _needed_for(required)
        findings = _breaking((*derivation.findings, *absent), needed or set(Property))
        applied = tuple(rule for rule in rules.RULES if (needed or set(CORE_PROPERTIES)).intersection(rule.breaks))
        findings = findings or _only_conditional(verdicts, min(derivation.walked, default=0))
        return Judgement(passed, verdicts, findings, applied, derivation, start)

    def requiring(self, required: Requirements | None) -> Judgement:
        """Returns what `verify` would have, had it been given these requirements."""
        return Judgement.of(self.derivation, self.start, required)

    def for_policy(self, required: Requirements) -> Judgement:
        """Returns the verdict that `check` gives, in which the image's own claims count for nothing."""
        found = self.requiring(required)
        if not required:
            unclaimed = tuple(replace(verdict, claimed=None) for verdict in found.properties)
            found = replace(found, passed=False, properties=unclaimed, findings=(), rules=())
        # Code that cannot be unmasked would meet every budget of gadgets, so that is always a finding.
        is_masked = any(verdict.name is Property.MASKED_FLOW for verdict in self.derivation.verdicts)
        hidden = _breaking(self.derivation.findings, {Property.MASKED_FLOW}) if is_masked else ()
        # So is a file that may load other bytes than were looked at.
        ambiguous = (one for one in self.derivation.findings if one.rule == rules.AMBIGUOUS_FILE.id)
        return replace(found, findings=tuple(dict.fromkeys((*found.findings, *hidden, *ambiguous))))

    def fatal_finding(self, is_protected: bool) -> Finding | None:
        """Returns why an output of casehard must not be written, if it must not. Unprotected code must still decode."""
        if not is_protected:
            return next((found for found in self.derivation.findings if found.rule == rules.UNKNOWN_CODE.id), None)
        return (self.findings or self.derivation.findings)[0] if self.findings or not self.passed else None


def _needed_for(required: Requirements) -> set[Property]:
    """Returns the properties on which the required ones rest. Each of the five rests on the rest."""
    must_hold = any(required.get(name) is Status.HOLDS for name in CORE_PROPERTIES)
    return {*required, *CORE_PROPERTIES} if must_hold else set(required)


def _breaking(findings: Sequence[Finding], properties: set[Property]) -> tuple[Finding, ...]:
    return tuple(found for found in findings if properties.intersection(found.breaks))


def _only_conditional(verdicts: Sequence[Verdict], address: int) -> tuple[Finding, ...]:
    """Returns a finding for the properties that must hold and are only conditional, if there are any."""
    if not (short := [v for v in verdicts if (v.status, v.claimed) == (Status.CONDITIONAL, Status.HOLDS)]):
        return ()
    found = finding(rules.ONLY_CONDITIONAL, address, f"{short[0].name} holds only if {short[0].conditions[0]}")
    return (replace(found, breaks=tuple(verdict.name for verdict in short)),)
