"""Results as SARIF 2.1.0, within what GitHub's code scanning accepts. Section numbers are the standard's."""

from __future__ import annotations

import gzip
import hashlib
import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from casehard.model.assessment import Assessment, Level, PolicyFinding, Standing, WaiverState
from casehard.model.findings import Rule
from casehard.reports.escaping import file_uri, hex_address, printable
from casehard.reports.overview import Overview

MOST_RESULTS = 25_000
MOST_GZIPPED_BYTES = 9_500_000  # of GitHub's 10 MB: the uploader writes and compresses the file anew
_LONGEST_TEXT = 1024  # GitHub's limit for a rule's descriptions; it also keeps one huge name from filling the log
_LAST_LINE = 2**31 - 1  # viewers hold a line's number in 32 bits
_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_UNREADABLE = "unreadable-image"
_MARKUP = str.maketrans({"{": "{{", "}": "}}", "[": r"\[", "]": r"\]", "\\": r"\\"})  # 3.11.5 and 3.11.6

_Object = dict[str, object]
_Entry = tuple[Assessment, PolicyFinding]


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 3] + "..."


def _message(*lines: str) -> _Object:
    return {"text": "\n".join(_shortened(printable(line)).translate(_MARKUP) for line in lines if line)}


def _description(text: str) -> _Object:
    return {"text": _shortened(printable(" ".join(text.split())).translate(_MARKUP))}


def _rule(rule: Rule) -> _Object:
    summary = rule.summary or rule.id  # GitHub rejects an empty description
    meaning = rule.meaning or summary
    return {
        "id": printable(rule.id),
        "shortDescription": _description(summary),
        "fullDescription": _description(meaning),
        "help": _message(*meaning.splitlines(), rule.remedy and f"Remedy: {rule.remedy}"),
        "properties": {"tags": ["security"]},
    }


def _entries(overview: Overview) -> Iterator[_Entry]:
    """Each finding with its image. An image that could not be read counts as one."""
    for image in overview.images:
        if image.error is not None:
            remedy = overview.rules[_UNREADABLE].remedy
            error = PolicyFinding(rule=_UNREADABLE, level=Level.ERROR, address=None, message=image.error, remedy=remedy)
            yield image, error
        yield from ((image, finding) for finding in image.findings)


def _level(finding: PolicyFinding) -> Level:
    """The level that mirrors what the policy decided, as GitHub judges by the level alone and ignores suppressions."""
    if finding.standing is Standing.WAIVED:
        return Level.NOTE
    return Level.ERROR if finding.fails else finding.level


def _urgency(entry: _Entry) -> tuple[bool, bool, int]:
    """A sort key that puts the findings which fail first."""
    _, finding = entry
    return not finding.fails, finding.standing is Standing.WAIVED, list(Level).index(_level(finding))


def _finding_message(image: Assessment, finding: PolicyFinding) -> _Object:
    place = image.image if finding.address is None else f"{image.image} at {hex_address(finding.address)}"
    return _message(
        f"Waived: {finding.waiver or 'by the policy'}" if finding.standing is Standing.WAIVED else "",
        f"{place}: {finding.message}",
        finding.function and f"Function: {finding.function}",
        "; ".join(finding.instructions),
        finding.remedy and f"Remedy: {finding.remedy}",
    )


def _location(image_uri: str, finding: PolicyFinding, directory: str) -> _Object:
    uri, line, source = image_uri, 1, finding.source
    # DWARF gives line 0 to code that no line produced.
    if source and 0 < len(source.file) <= _LONGEST_TEXT and 0 < source.line <= _LAST_LINE:
        uri, line = file_uri(source.file, directory), source.line
    location: _Object = {"physicalLocation": {"artifactLocation": {"uri": uri}, "region": {"startLine": line}}}
    if finding.function:
        location["logicalLocations"] = [{"name": _shortened(printable(finding.function)), "kind": "function"}]
    return location


def _results(entries: list[_Entry], rules: list[str]) -> list[_Object]:
    directory = str(Path.cwd())
    image_uris = {name: file_uri(name, directory) for name in {image.image for image, _ in entries}}
    rule_index = {rule: index for index, rule in enumerate(rules)}
    has_baseline = any(finding.standing in (Standing.NEW, Standing.KNOWN) for _, finding in entries)
    seen: Counter[str] = Counter()
    results = []
    for image, finding in entries[:MOST_RESULTS]:
        image_uri, waived = image_uris[image.image], finding.standing is Standing.WAIVED
        identity = [image_uri, finding.rule, finding.fingerprint or finding.function]
        digest = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:32]
        seen[digest] += 1
        suppression = {"kind": "external", "status": "accepted", "justification": printable(finding.waiver or "")}
        # An address is a string here, since many JSON readers cannot hold 64 bits.
        address = {} if finding.address is None else {"address": hex_address(finding.address)}
        result: _Object = {
            "ruleId": printable(finding.rule),
            "ruleIndex": rule_index[finding.rule],
            "level": _level(finding),
            "message": _finding_message(image, finding),
            "locations": [_location(image_uri, finding, directory)],
            "partialFingerprints": {"primaryLocationLineHash": f"{digest}:{seen[digest]}"},  # the one GitHub reads
            "suppressions": [suppression] if waived else [],  # on every result or on none (3.27.23)
            "properties": {"image": image_uri, **address, "fails": finding.fails},
        }
        if has_baseline:  # likewise (3.27.24)
            result["baselineState"] = "unchanged" if waived or finding.standing is Standing.KNOWN else "new"
        results.append(result)
    return results


def _notification(level: Level, text: str) -> _Object:
    return {"level": level, "message": _message(text)}


def _notifications(overview: Overview) -> Iterator[_Object]:
    for waiver in overview.waivers:
        if waiver.state is not WaiverState.USED:
            fate = f"expired on {waiver.expires}" if waiver.state is WaiverState.EXPIRED else "is unused"
            yield _notification(Level.WARNING, f"The waiver of {waiver.rule} ({waiver.scope}) {fate}: {waiver.reason}")
    omissions = Counter(omission for image in overview.images for omission in image.not_analysed)
    for omission, count in omissions.items():
        yield _notification(Level.NOTE, f"Not analysed in {count} of {len(overview.images)} images: {omission}")


def _log(overview: Overview, rules: list[str], results: list[_Object], left_out: list[_Entry]) -> str:
    """The log with these results, and a warning if any entries were `left_out`."""
    notifications = list(_notifications(overview))
    if left_out:
        cut = (
            f"{len(left_out)} of {len(results) + len(left_out)} findings are left out to fit GitHub's upload limits; "
            f"{sum(finding.fails for _, finding in left_out)} of those fail the gate. The JSON report has them all."
        )
        notifications.insert(0, _notification(Level.WARNING, cut))
    driver = {"name": "casehard", "version": overview.version, "rules": [_rule(overview.rules[rule]) for rule in rules]}
    run = {
        "tool": {"driver": driver},
        "invocations": [{"executionSuccessful": True, "toolExecutionNotifications": notifications}],
        "results": results,
        "properties": {
            "command": overview.command,
            "policy": overview.policy and printable(overview.policy),
            "passed": overview.passed,
            "headline": printable(overview.headline),
            "changes": [printable(change) for change in overview.changes],
            "resultsLeftOut": len(left_out),
        },
    }
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, separators=(",", ":")) + "\n"


def render_sarif(overview: Overview) -> str:
    """The SARIF log. The least urgent findings are left out where GitHub would not take them all."""
    entries = sorted(_entries(overview), key=_urgency)
    applied = {rule for image in overview.images for rule in image.rules}
    rules = sorted(applied | {finding.rule for _, finding in entries})
    results = _results(entries, rules)
    while True:
        log = _log(overview, rules, results, entries[len(results) :])
        if len(log) <= MOST_GZIPPED_BYTES or not results:
            return log
        size = len(gzip.compress(log.encode(), compresslevel=6))
        if size <= MOST_GZIPPED_BYTES:
            return log
        del results[int(len(results) * 0.95 * MOST_GZIPPED_BYTES / size) :]
