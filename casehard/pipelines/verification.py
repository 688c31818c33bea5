"""`verify`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from casehard.model.findings import CORE_PROPERTIES, Property, Status
from casehard.policies.evaluation import described, from_verifier, verifier_rules_for
from casehard.reports.results import Verification
from casehard.survey.subject import Subject
from casehard.verify.verdicts import relevant_findings


def verification(subject: Subject, name: str, required: Mapping[Property, Status] | None = None) -> Verification:
    """Unless a policy requires something, the manifest's claims are required."""
    subject.require_key()
    derivation = subject.derivation.answering(required or {}, subject.image.loaded[0].start)
    required = required or {verdict.name: verdict.claimed for verdict in derivation.verdicts if verdict.claimed}
    verdicts = tuple(replace(verdict, claimed=required.get(verdict.name)) for verdict in derivation.verdicts)
    met = all(verdict.status.meets(verdict.claimed) for verdict in verdicts if verdict.claimed)
    passed = met and any(status is not Status.FAILS for status in required.values())
    findings = relevant_findings(derivation, required)
    rules = verifier_rules_for(required or dict.fromkeys(CORE_PROPERTIES, Status.HOLDS))
    assumptions = (*subject.map_assumptions, *derivation.assumptions)
    assessment = replace(
        described(subject, name, from_verifier(findings)),
        passed=passed,
        properties=verdicts,
        rules=tuple(rule.id for rule in rules),
    )
    return Verification(
        name, passed, verdicts, findings, derivation.memory, derivation.writable, assumptions, assessment
    )
