"""A hardened image's code, as the verifier walked it."""

from __future__ import annotations

from casehard.survey.code import Code, site_at
from casehard.survey.subject import Subject
from casehard.verify import rules

_HIDE_CODE = {
    rule.id
    for rule in (
        rules.UNKNOWN_CODE,
        rules.ALTERED_ROUTINE,
        rules.WITHDRAWN_ROUTINE,
        rules.UNKNOWN_ROUTINE,
        rules.MEMORY_MAP,
        rules.NO_KEY,
        rules.WRONG_MASK,
        rules.DOMAIN_RULES,
        rules.UNSWITCHED_DOMAIN,
    )
}


def verified_code(subject: Subject) -> Code:
    derivation, code = subject.derivation, Code()
    code.sites = {address: site for address in sorted(derivation.walked) if (site := site_at(subject, address))}
    code.pointed_to = set(derivation.reach.entries)
    code.gaps = {finding.address: finding.message for finding in derivation.findings if finding.rule in _HIDE_CODE}
    return code
