"""The instructions that an image means to run, as a policy's scanner sees them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from casehard.isa.summary import InstructionSet, Summary
from casehard.model.ranges import Range
from casehard.survey.subject import Subject
from casehard.verify import rules

# Behind such a finding, code may run that the verifier has not walked.
_HIDE_CODE = {
    rule.id
    for rule in (
        *rules.ON_ROUTINES,
        rules.UNKNOWN_CODE,
        rules.MEMORY_MAP,
        rules.NO_KEY,
        rules.WRONG_MASK,
        rules.DOMAIN_RULES,
        rules.UNSWITCHED_DOMAIN,
    )
}


class Site(NamedTuple):
    """An instruction at its address."""

    address: int
    code: bytes
    summary: Summary
    isa: InstructionSet

    @property
    def target(self) -> int | None:
        """Returns where a direct branch or call leads."""
        if self.summary.distance is None:
            return None
        to_a32 = self.isa.name == "t32" and self.summary.name == "blx"
        return (self.address & ~3 if to_a32 else self.address) + self.summary.distance

    @property
    def text(self) -> str:
        return "; ".join(self.isa.listing(self.code, self.address))


@dataclass
class Code:
    sites: dict[int, Site] = field(default_factory=dict)
    fixed_stores: dict[int, Range] = field(default_factory=dict)  # privileged stores, and where they go
    unproven_stores: set[int] = field(default_factory=set)  # privileged stores that may go anywhere
    near_protection: set[int] = field(default_factory=set)  # stores whose address comes from the MPU's
    unlifted_stores: set[int] = field(default_factory=set)  # the unproven ones in which no constant was followed
    guarded: set[int] = field(default_factory=set)  # writes of privileged state that the verifier proved harmless
    far_calls: dict[int, int] = field(default_factory=dict)  # indirect in form, but with one known target
    pointed_to: set[int] | None = None  # entries that a pointer may call, where that is known
    gaps: dict[int, str] = field(default_factory=dict)  # where control goes on unseen, and why
    assumptions: list[str] = field(default_factory=list)


def site_at(subject: Subject, address: int) -> Site | None:
    """Returns the instruction at an address, if one that may run decodes there."""
    stretch = subject.stretch_at(address)
    if stretch is None or address % stretch.isa.alignment:
        return None
    code = stretch.data[address - stretch.start : address - stretch.start + stretch.isa.longest]
    summary = stretch.isa.summarize(code)
    return summary and Site(address, code[: summary.size], summary, stretch.isa)


def verified_code(subject: Subject) -> Code:
    """Returns a hardened image's code, as the verifier walked it."""
    derivation, code = subject.derivation, Code()
    code.sites = {address: site for address in sorted(derivation.walked) if (site := site_at(subject, address))}
    code.pointed_to = set(derivation.reach.entries)
    code.gaps = {finding.address: finding.message for finding in derivation.findings if finding.rule in _HIDE_CODE}
    return code
