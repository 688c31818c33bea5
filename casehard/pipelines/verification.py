"""`verify`: puts the verifier's verdict into a report."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from casehard.model.assessment import PolicyFinding
from casehard.model.findings import Finding
from casehard.policies.evaluation import described, from_verifier
from casehard.reports.results import Verification
from casehard.survey.companion import why_no_companion
from casehard.survey.subject import Subject
from casehard.verify.results import Requirements
from casehard.verify.rules import NO_MANIFEST

F = TypeVar("F", Finding, PolicyFinding)


def naming_companion(findings: Sequence[F], image: str) -> tuple[F, ...]:
    """The findings. If a HEX file or the like has no manifest, they say what is wrong with its companion."""
    cause = any(finding.rule == NO_MANIFEST.id for finding in findings) and why_no_companion(Path(image))
    remedy = "keep both files that harden writes, unchanged and side by side; or harden the original"
    return tuple(
        replace(finding, message=f"{finding.message}; {cause}", remedy=remedy)
        if cause and finding.rule == NO_MANIFEST.id
        else finding
        for finding in findings
    )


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
    assessment = replace(assessment, findings=naming_companion(assessment.findings, name))
    findings = naming_companion(found.findings, name)
    memory, writable, assumptions = derived.memory, derived.writable, derived.all_assumptions
    return Verification(
        name, found.passed, found.properties, findings, memory, writable, assumptions, assessment, derived.callable
    )
