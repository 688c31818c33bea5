"""Any result in the one shape that SARIF, JUnit and HTML show."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from casehard.model.assessment import Assessment, WaiverUse
from casehard.model.findings import Rule
from casehard.model.version import VERSION
from casehard.policies import rules
from casehard.reports import results


@dataclass(frozen=True, kw_only=True)
class Overview:
    """A result of any command, as the images that it assessed and one verdict on them."""

    command: str
    version: str  # casehard's
    passed: bool | None  # None where the command gives no verdict
    headline: str
    policy: str | None = None
    images: tuple[Assessment, ...]
    waivers: tuple[WaiverUse, ...] = ()
    rules: dict[str, Rule] = field(default_factory=dict)  # at least those that the images name
    changes: tuple[str, ...] = ()  # for `diff`, in sentences


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _check_headline(check: results.Check) -> str:
    policy = f"policy {check.policy}" + (f", against the baseline {check.baseline}" if check.baseline else "")
    failed, unreadable = (sum(not i.passed for i in check.images), sum(i.error is not None for i in check.images))
    if len(check.images) == 1:
        outcome = "could not be checked by" if unreadable else "does NOT meet" if failed else "meets"
        return f"{check.images[0].image} {outcome} {policy}"
    if check.passed:
        return f"all {len(check.images):,} images meet {policy}"
    failures = f"{failed:,} of {len(check.images):,} images FAIL {policy}"
    return f"{failures}; {unreadable:,} unreadable" if unreadable else failures


def _hardening_headline(result: results.Hardening) -> str:
    passes = ", ".join(result.passes)
    outcome = f"hardened with {passes}, and verified" if passes else "repacked, and unprotected"
    if result.check and not result.check.passed:
        outcome = f"NOT written, as it would not meet policy {result.check.policy}"
    elif result.check:
        outcome += f"; meets policy {result.check.policy}"
    return f"{result.image} -> {result.output}: {outcome}"


def headline(result: results.Result) -> str:
    """The first line of a report, in every format."""
    match result:
        case results.Check():
            return _check_headline(result)
        case results.Hardening():
            return _hardening_headline(result)
        case results.Demonstration():
            return _hardening_headline(result.hardening)
        case results.Verification():
            return f"{result.image}: {'verified' if result.passed else 'NOT verified'}"
        case results.Inspection():
            return f"{result.image}: {result.arch}{', already hardened' if result.hardened else ''}"
        case results.GadgetCensus():
            counts = result.summary
            return f"{result.image}: {result.arch}, {counted(counts.found, 'gadget')}, {counts.reachable:,} reachable"
        case results.Difference():
            return f"{result.old} -> {result.new}: {'changed' if result.changed else 'no change'}"


def _changes(difference: results.Difference) -> Iterator[str]:
    for image in difference.images:
        prefix = f"{image.new or image.old}: " if difference.images[1:] else ""
        if image.old is None or image.new is None:
            yield f"{image.new or image.old} is {'new' if image.new else 'gone'}"
        yield from (f"{prefix}{change.what}: {change.old} -> {change.new}" for change in image.changes)
        lists = {
            "new finding": image.new_findings,
            "fixed finding": image.fixed_findings,
            "new reachable gadget": image.new_gadgets,
            "removed reachable gadget": image.gone_gadgets,
        }
        yield from (prefix + counted(len(entries), noun) for noun, entries in lists.items() if entries)


def overview_of(result: results.Result) -> Overview:
    shown = result.hardening if isinstance(result, results.Demonstration) else result
    check = shown.check if isinstance(shown, results.Hardening) else shown if isinstance(shown, results.Check) else None
    passed = None
    if isinstance(shown, results.Check):
        images, passed = shown.images, shown.passed
    elif isinstance(shown, results.Difference):
        images = shown.assessments
    else:
        images = (shown.assessment,)
        if check or isinstance(shown, results.Verification) or (isinstance(shown, results.Hardening) and shown.passes):
            passed = shown.assessment.passed
    named = {rule for image in images for rule in (*image.rules, *(finding.rule for finding in image.findings))}
    return Overview(
        command=results.COMMANDS[type(result)],
        version=VERSION,
        passed=passed,
        headline=headline(result),
        policy=check.policy if check else None,
        images=images,
        waivers=check.waivers if check else (),
        # A report from a later casehard may name rules that this one lacks.
        rules={name: Rule(name, name, name, "") for name in sorted(named)} | rules.ALL,
        changes=tuple(_changes(shown)) if isinstance(shown, results.Difference) else (),
    )
