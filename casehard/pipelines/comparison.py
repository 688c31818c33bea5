"""`diff`: compares two images, or two reports."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from casehard.model.assessment import Assessment, PolicyFinding
from casehard.model.findings import MASKING_PROPERTIES, Status
from casehard.model.gadgets import Gadget
from casehard.pipelines.common import PathLike, Progress, read_image
from casehard.pipelines.gate import assess_one
from casehard.policies.policy import Policy
from casehard.policies.waivers import against_baseline, counterparts
from casehard.reports.results import Change, Difference, ImageDifference
from casehard.reports.stored import is_report, read_report

_ADDRESS = re.compile(r"(?<=\[pc, )#[^\]]+|(?<= )0x[0-9a-f]+\b|#0x[0-9a-f]{3,}\b")


def _side(path: str, policy: Policy) -> list[Assessment]:
    """The images on one side: those of a report, or the one that the file is."""
    data = read_image(Path(path))
    return read_report(data, path)[1] if is_report(data) else [assess_one(data, path, policy, list_gadgets=True)]


def _facts(image: Assessment) -> dict[str, str | int]:
    """The values of an image that are compared one by one."""
    facts: dict[str, str | int | None] = {
        "readable": "no" if image.error else "yes",
        "arch": image.arch,
        "flash": image.flash,
    }
    facts |= dict.fromkeys(MASKING_PROPERTIES if image.properties else (), Status.FAILS)
    facts |= {verdict.name: verdict.status for verdict in image.properties}
    facts |= {mitigation.name: mitigation.presence for mitigation in image.mitigations}
    facts |= {f"gadgets {name}": number for name, number in (vars(image.summary) if image.summary else {}).items()}
    if code := image.callable:
        facts["callable functions"], facts["callable by any pointer"] = code.functions, code.by_any_pointer
        facts["callable code"] = f"{code.share:.0%}"
    return {name: value for name, value in facts.items() if value is not None}


def _worse(image: Assessment, other: Assessment) -> tuple[PolicyFinding, ...]:
    """The findings that the other lacks or has fewer of, under the rules that both were checked by."""
    known = {finding.fingerprint: finding.amount or 0 for finding in other.findings}
    shared = (finding for finding in image.findings if finding.rule in other.rules)
    return tuple(finding for finding in shared if (finding.amount or 0) > known.get(finding.fingerprint, -1))


def _only_in(gadgets: Sequence[Gadget], others: Sequence[Gadget]) -> Iterator[Gadget]:
    """The reachable gadgets that `others` lacks.

    Reachable gadgets are told apart by their instructions, less any number that may be an address.
    """
    left = Counter(_ADDRESS.sub("", gadget.text) for gadget in others if gadget.reachable)
    for gadget in gadgets:
        if gadget.reachable:
            left[text := _ADDRESS.sub("", gadget.text)] -= 1
            if left[text] < 0:
                yield gadget


def _lists_gadgets(image: Assessment) -> bool:
    return image.summary is not None and len(image.gadgets) == image.summary.found


def _compare(old: Assessment, new: Assessment) -> ImageDifference:
    before, after = _facts(old), _facts(new)
    differing = (name for name in after if name in before and before[name] != after[name])
    changes = tuple(Change(name, before[name], after[name]) for name in differing)
    lists = _lists_gadgets(old) and _lists_gadgets(new)
    unshared = sorted({*old.rules} ^ {*new.rules})
    left_out = [*sorted(before.keys() ^ after.keys()), *(f"findings of {rule}" for rule in unshared)]
    if not old.rules and not new.rules:
        left_out.append("findings")
    if not lists:
        left_out.append("single gadgets")
    return ImageDifference(
        old.image,
        new.image,
        changes,
        _worse(new, old),
        _worse(old, new),
        tuple(_only_in(new.gadgets, old.gadgets)) if lists else (),
        tuple(_only_in(old.gadgets, new.gadgets)) if lists else (),
        tuple(left_out),
    )


def diff(old: PathLike, new: PathLike, policy: Policy, progress: Progress) -> Difference:
    progress("reading the old one")
    before = _side(os.fspath(old), policy)
    progress("reading the new one")
    after = _side(os.fspath(new), policy)
    pairs = list(zip(counterparts(after, before), after, strict=True))
    images = [_compare(earlier, image) if earlier else ImageDifference(None, image.image) for earlier, image in pairs]
    paired = {image.old for image in images}
    images += [ImageDifference(image.image, None) for image in before if image.image not in paired]
    assessments = tuple(replace(against_baseline(image, earlier), passed=not image.error) for earlier, image in pairs)
    changed = any(image.changed for image in images)
    return Difference(os.fspath(old), os.fspath(new), changed, tuple(images), assessments)
