"""A hardened image's code, as the verifier walked it."""

from __future__ import annotations

from casehard.survey.code import Code, site_at
from casehard.survey.subject import Subject
from casehard.verify import rules

_HIDE_CODE = (rules.UNKNOWN_CODE.id, rules.ALTERED_ROUTINE.id, rules.MEMORY_MAP.id)


def verified_code(subject: Subject) -> Code:
    derivation, code = subject.derivation, Code()
    code.sites = {address: site for address in sorted(derivation.walked) if (site := site_at(subject, address))}
    code.pointed_to = set(derivation.reach.entries)
    code.gaps = {finding.address: finding.message for finding in derivation.findings if finding.rule in _HIDE_CODE}
    return code
