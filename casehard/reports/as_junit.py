"""Results as JUnit XML, for GitLab and Jenkins: a suite for each image, and a case for each rule."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from casehard.model.assessment import Assessment, PolicyFinding, Standing, WaiverState
from casehard.reports.escaping import hex_address, printable
from casehard.reports.overview import Overview

# GitLab refuses a file of 30 MB, so the cases share a budget of listed findings.
_MOST_LISTED_IN_CASE, _MOST_LISTED_IN_ALL = 100, 20_000
_LONGEST_LINE = 1000


def _plain(text: str) -> str:
    """Text that is safe in a report."""
    # Both servers take [[ATTACHMENT|path]] in a case's output as an order to show that file.
    return printable(text)[:_LONGEST_LINE].replace("[[ATTACHMENT", "[ [ATTACHMENT")


def _add(parent: Element, tag: str, lines: Iterable[str] = (), **attributes: str) -> Element:
    element = SubElement(parent, tag, {name: _plain(value) for name, value in attributes.items()})
    element.text = "\n".join(map(_plain, lines)) or None
    return element


def _add_case(suite: Element, name: str) -> Element:
    # GitLab shows `classname` as the suite, and drops a case whose two names it has seen.
    return SubElement(suite, "testcase", classname=suite.attrib["name"], name=_plain(name), time="0")


def _add_output(parent: Element, lines: list[str]) -> None:
    if lines:
        _add(parent, "system-out", lines)


def _heading(finding: PolicyFinding) -> str:
    address = "" if finding.address is None else hex_address(finding.address)
    source = f"({finding.source.file}:{finding.source.line})" if finding.source else ""
    place = " ".join(filter(None, [address, finding.function and f"in {finding.function}", source]))
    return f"{place}: {finding.message}" if place else finding.message


def _listing(findings: list[PolicyFinding], most: int) -> Iterator[str]:
    for finding in findings[:most]:
        standing = "" if finding.standing is Standing.OPEN else f"{finding.standing} "
        yield f"{standing}{finding.level}: {_heading(finding)}"
        yield from (f"    {instruction}" for instruction in finding.instructions)
        yield f"    waived: {finding.waiver}" if finding.waiver else f"    remedy: {finding.remedy}"
    if len(findings) > most:
        yield f"and {len(findings) - most} more; --format json lists them all"


def _add_rule(suite: Element, rule: str, findings: list[PolicyFinding], most: int) -> None:
    """Adds the test case for one rule, which lists at most `most` findings of each kind."""
    case = _add_case(suite, rule)
    if failing := [finding for finding in findings if finding.fails]:
        others = f" (and {len(failing) - 1} more)" if len(failing) > 1 else ""
        _add(case, "failure", _listing(failing, most), type=rule, message=_heading(failing[0]) + others)
    _add_output(case, list(_listing([finding for finding in findings if not finding.fails], most)))


def _fill_suite(suite: Element, image: Assessment, overview: Overview, most: int) -> None:
    """Adds one image's test cases: one for each rule, and one for a failure that no rule explains."""
    if image.error is not None:
        rule = overview.rules["unreadable-image"]
        lines = [image.error, f"remedy: {rule.remedy}"]
        _add(_add_case(suite, rule.id), "error", lines, type=rule.id, message=image.error)
        return
    by_rule: dict[str, list[PolicyFinding]] = {rule: [] for rule in image.rules}
    for finding in image.findings:
        by_rule.setdefault(finding.rule, []).append(finding)
    for name, findings in by_rule.items():
        _add_rule(suite, name, findings, most)
    properties = [f"{verdict.name}: {verdict.status}" for verdict in image.properties]
    if overview.passed is False and not image.passed and suite.find("testcase/failure") is None:
        _add(_add_case(suite, "verdict"), "failure", [overview.headline, *properties], message="the image fails")
    elif not by_rule:
        _add_case(suite, overview.command)  # Jenkins fails a build whose report has no case
    counts = [f"gadgets {name}: {count}" for name, count in vars(image.summary).items()] if image.summary else []
    omissions = [f"not analysed: {omission}" for omission in image.not_analysed]
    assumptions = [f"assumed: {assumption}" for assumption in image.assumptions]
    _add_output(suite, [*properties, *counts, *omissions, *assumptions])


def _add_run_suite(root: Element, overview: Overview) -> None:
    """What belongs to no image: idle waivers, changes, and a verdict that no image's failure explains."""
    idle = [waiver for waiver in overview.waivers if waiver.state is not WaiverState.USED]
    lines = [f"{waiver.state} waiver of {waiver.rule} ({waiver.scope}): {waiver.reason}" for waiver in idle]
    lines += overview.changes
    unexplained = overview.passed is False and root.find(".//failure") is None and root.find(".//error") is None
    if lines or unexplained:
        case = _add_case(_add(root, "testsuite", name=root.attrib["name"]), "summary")
        if unexplained:
            _add(case, "failure", [overview.headline], message=overview.headline)
        _add_output(case, lines)


def render_junit(overview: Overview) -> str:
    root = Element("testsuites", name=_plain(f"casehard {overview.command}"))
    listings = sum(len({(finding.rule, finding.fails) for finding in image.findings}) for image in overview.images)
    most = max(1, min(_MOST_LISTED_IN_CASE, _MOST_LISTED_IN_ALL // max(1, listings)))
    seen: Counter[str] = Counter()
    for image in overview.images:
        seen[image.image] += 1
        name = image.image if seen[image.image] == 1 else f"{image.image} ({seen[image.image]})"
        _fill_suite(_add(root, "testsuite", name=name), image, overview, most)
    _add_run_suite(root, overview)
    for element in (root, *root):
        for attribute, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error")):
            element.set(attribute, str(len(element.findall(f".//{tag}"))))
        element.set("time", "0")
    indent(root)
    # All ASCII, so that the declaration is true in whatever encoding the text is written.
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="us-ascii").decode()}\n'
