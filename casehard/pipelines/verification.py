"""`verify`: puts the verifier's verdict into a report."""

from __future__ import annotations

from dataclasses import replace

from casehard.policies.evaluation import described, from_verifier
from casehard.reports.results import Verification
from casehard.survey.subject import Subject
from casehard.verify.results import Requirements


def verification(subject: Subject, name: str, required: Requirements | None = None) -> Verification:
    """Verifies an image. Unless a policy requires something, the manifest's claims are required."""
    subject.require_key()
    found, derived = subject.judgement(required), subject.derivation
    assessment = replace(
        described(subject, name, from_verifier(found.findings)),
        passed=found.passed,
        properties=found.properties,
        rules=tuple(rule.id for rule in found.rules),
    )
    memory, writable, assumptions = derived.memory, derived.writable, derived.all_assumptions
    return Verification(name, found.passed, found.properties, found.findings, memory, writable, assumptions, assessment)
