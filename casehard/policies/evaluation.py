"""Judges one image against a policy, before waivers and the baseline."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from casehard.gadgets.census import count, find_gadgets
from casehard.gadgets.selection import listed
from casehard.image.source_lines import source_lines
from casehard.model import manifest
from casehard.model.assessment import Assessment, Level, Mitigation, PolicyFinding, Presence
from casehard.model.findings import Finding, Property, Rule
from casehard.model.gadgets import CallableCode, GadgetCounts
from casehard.model.ranges import total_size
from casehard.policies import rules
from casehard.policies.fingerprints import Draft, Identities, draft, finish, in_released_words, without_numbers
from casehard.policies.policy import Limit, Policy
from casehard.policies.scanner import Scanner
from casehard.sealing.images import is_sealed
from casehard.survey import mitigations
from casehard.survey.regions import regions, writable_code
from casehard.survey.subject import Subject

_CALLABLE_BUDGETS = ("callable", "callable_code")
_WANTS = {
    mitigations.CANARY: rules.MISSING_CANARY,
    mitigations.BTI: rules.MISSING_BTI,
    mitigations.PAC: rules.MISSING_PAC,
}


def from_verifier(findings: Iterable[Finding]) -> Iterator[Draft]:
    """The verifier's findings, as findings of the policy."""
    for finding in findings:
        rule, text = rules.ALL[finding.rule], "; ".join(finding.instructions)
        detail = without_numbers(f"{in_released_words(finding.message)} {text}")
        yield draft(rule, Level.ERROR, finding.address, finding.message, detail, text=text)


def _writable_code(subject: Subject, level: Level) -> Iterator[Draft]:
    if not subject.derivation.all_hold:  # otherwise the verifier has shown better than the file's flags can
        for name, span, why in writable_code(subject):
            yield draft(rules.WRITABLE_CODE, level, span.start, f"{name} ({span}) {why}", f"{name} {why}")


def _missing_mitigations(found: Iterable[Mitigation], policy: Policy) -> Iterator[Draft]:
    for mitigation in found:
        rule = _WANTS[mitigation.name]
        level = policy.levels.get(rule.id)
        if level and mitigation.presence is Presence.ABSENT:
            yield draft(rule, level, None, f"{mitigation.name} is absent: {mitigation.evidence}", "")
        elif level is Level.ERROR and mitigation.presence is Presence.NOT_ANALYSED:
            yield draft(rules.NOT_ANALYSED, level, None, f"{rule.id} cannot be told: {mitigation.evidence}", rule.id)


def _over_callable_budget(code: CallableCode | None, name: str, limit: Limit) -> Iterator[Draft]:
    if code is None:  # a finding of its own, so that no baseline with a mere excess excuses it
        message = f"not all five properties hold, so nothing bounds {name.replace('_', '-')}"
        yield draft(rules.GADGET_BUDGET, Level.ERROR, None, message, f"unbounded {name}")
        return
    if name == "callable":
        actual, most, what = code.functions, limit.of(code.functions), "functions are callable"
    else:
        actual, most, what = code.instructions, limit.of(code.all_instructions), "instructions are callable code"
    if actual > most:
        message = f"{actual} {what}; the budget is {most}"
        yield draft(rules.GADGET_BUDGET, Level.ERROR, None, message, name, amount=actual)


def _over_budget(counts: GadgetCounts, code: CallableCode | None, policy: Policy) -> Iterator[Draft]:
    """A finding for each count that is above its budget."""
    for name, limit in policy.budgets.items():
        if name in _CALLABLE_BUDGETS:
            yield from _over_callable_budget(code, name, limit)
            continue
        actual, most = getattr(counts, name), limit.of(counts.found)
        if actual > most:
            message = f"{actual} gadgets count as {name.replace('_', '-')}; the budget is {most}"
            yield draft(rules.GADGET_BUDGET, Level.ERROR, None, message, name, amount=actual)


def _growth_unknown(image: str) -> Draft:
    return draft(rules.NOT_ANALYSED, Level.ERROR, None, f"growth cannot be told from {image}", "growth")


def _over_limit(subject: Subject, policy: Policy) -> Iterator[Draft]:
    """A finding for flash, and one for RAM, where hardening takes more than `[growth]` allows."""
    image, memory = subject.image, subject.derivation.memory
    added = sum(section.size for section in image.sections if section.name.startswith(manifest.ADDED_SECTION))
    if policy.growth and image.format != "elf":
        yield _growth_unknown("a file that is not ELF")
    if "flash" in policy.growth and is_sealed(image):
        yield _growth_unknown("a sealed image")
    protected, ram = (memory.protected, memory.ram) if memory else ([], ())
    taken_and_whole = {
        "flash": (added, total_size(image.loaded) - added),
        "ram": (total_size(protected), total_size(ram)),
    }
    for name, limit in policy.growth.items():
        taken, whole = taken_and_whole[name]
        if taken > limit.of(whole):
            message = f"hardening takes {taken} bytes of {name}; the limit is {limit.of(whole)}"
            yield draft(rules.GROWTH_LIMIT, Level.ERROR, None, message, name, amount=taken)


def _applied_rules(of_verifier: Iterable[Rule], policy: Policy, scans: bool) -> tuple[str, ...]:
    """The IDs of the rules that an image is checked by. `scans` says that the scanner runs."""
    optional = {
        rules.FORBIDDEN_INSTRUCTION: policy.forbidden,
        rules.GADGET_BUDGET: policy.budgets,
        rules.GROWTH_LIMIT: policy.growth,
        rules.UNMATCHED_NAME: scans and any(vars(policy.trusted).values()),
        rules.NOT_ANALYSED: scans or policy.growth or policy.levels.get(rules.MISSING_CANARY.id) is Level.ERROR,
    }
    applied = [*of_verifier, *(rule for rule, used in optional.items() if used)]
    return (*(rule.id for rule in applied), *policy.levels)


def described(
    subject: Subject, name: str, drafts: Iterable[Draft] = (), identities: Identities | None = None
) -> Assessment:
    """What every report says of an image, with these findings."""
    findings: list[PolicyFinding] = finish(subject, drafts, identities or Identities(subject))
    lines = source_lines(subject.image, (f.address for f in findings if f.address is not None and f.function))
    if lines:
        findings = [replace(f, source=lines.get(f.address or 0)) if f.function else f for f in findings]
    return Assessment(
        image=name,
        passed=not any(finding.fails for finding in findings),
        arch=subject.arch,
        flash=sum(span.size for span in subject.image.loaded),
        properties=subject.derivation.verdicts,
        findings=tuple(findings),
        callable=subject.derivation.callable,
        regions=regions(subject),
        assumptions=subject.all_assumptions,
    )


def assess(subject: Subject, name: str, policy: Policy, list_gadgets: bool = False) -> Assessment:
    """Judges one image by all the rules, budgets and limits of a policy."""
    identities = Identities(subject)
    # A budget counts on secret masks only where the policy accepts that condition.
    with_key = Property.MASKED_FLOW not in policy.required
    gadgets = listed(find_gadgets(subject, policy.depth, with_key=with_key)) if list_gadgets else ()
    counts = count(gadgets or find_gadgets(subject, policy.depth, described=False, with_key=with_key))
    judgement = subject.judgement().for_policy(policy.required)
    drafts = [*from_verifier(judgement.findings)]
    drafts += [*_over_budget(counts, subject.derivation.callable, policy), *_over_limit(subject, policy)]
    if level := policy.levels.get(rules.WRITABLE_CODE.id):
        drafts += _writable_code(subject, level)
    found = mitigations.mitigations(subject) if any(rule.id in policy.levels for rule in _WANTS.values()) else ()
    drafts += _missing_mitigations(found, policy)
    assumptions, not_analysed = list[str](), list[str]()
    scans = bool(policy.forbidden) or any(rule.id in policy.levels for rule in rules.ON_CODE)
    if scans:
        scanner = Scanner(subject, policy, identities)
        drafts += scanner.findings()
        assumptions, not_analysed = scanner.assumptions, [*subject.not_analysed, *scanner.not_analysed]
    if "flash" in policy.growth:
        assumptions.append(f"the flash that hardening added is in the sections {manifest.ADDED_SECTION}*")
    assessment = described(subject, name, drafts, identities)
    return replace(
        assessment,
        properties=judgement.properties,
        rules=_applied_rules(judgement.rules, policy, scans),
        summary=counts,
        mitigations=found,
        not_analysed=tuple(not_analysed),
        assumptions=(*assessment.assumptions, *assumptions),
        gadgets=gadgets,
    )
