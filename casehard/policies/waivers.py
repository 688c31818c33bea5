"""Decides which findings still count, given the policy's waivers and a baseline."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from fnmatch import fnmatchcase
from pathlib import PurePath

from casehard.model.assessment import Assessment, PolicyFinding, Standing, WaiverState, WaiverUse
from casehard.policies.policy import Waiver
from casehard.survey.functions import original_name
from casehard.verify.rules import RULES

_NO_EXCUSE = "; no baseline or waiver excuses a property that the policy requires"


def _file_name(image: str) -> str:
    return PurePath(image.replace("\\", "/")).name


def counterparts(images: Sequence[Assessment], earlier: Sequence[Assessment]) -> list[Assessment | None]:
    """For each image, the earlier one to compare it with.

    They are paired by path, or else by a file name that only one has. A lone earlier image that matches none stands for
    all.
    """
    by_path = {PurePath(other.image): other for other in earlier}
    by_name: dict[str, list[Assessment]] = {}
    for other in earlier:
        by_name.setdefault(_file_name(other.image), []).append(other)

    def find(image: Assessment) -> Assessment | None:
        namesakes = by_name.get(_file_name(image.image), [])
        return by_path.get(PurePath(image.image)) or (namesakes[0] if len(namesakes) == 1 else None)

    found = [find(image) for image in images]
    return [earlier[0]] * len(images) if len(earlier) == 1 and not any(found) else found


def against_baseline(image: Assessment, earlier: Assessment | None) -> Assessment:
    """Marks each finding as known or new.

    One that was waived in the baseline does not count as known, or a baseline would outlive the waiver.
    """
    baseline = earlier.findings if earlier else ()
    known = {f.fingerprint: f.amount or 0 for f in baseline if f.standing is not Standing.WAIVED}

    def standing(finding: PolicyFinding) -> Standing:
        return Standing.KNOWN if (finding.amount or 0) <= known.get(finding.fingerprint, -1) else Standing.NEW

    findings = [f if f.standing is Standing.WAIVED else replace(f, standing=standing(f)) for f in image.findings]
    return _with_findings(replace(image, summary_before=earlier.summary if earlier else None), findings)


def _binding_rules(image: Assessment) -> set[str]:
    """The rules whose findings nothing excuses: the verifier's, as long as a required property is not met.

    One such finding, however old, may stand for any number of flaws: with no manifest, no code is looked at.
    """
    is_met = all(verdict.status.meets(verdict.claimed) for verdict in image.properties if verdict.claimed)
    return set() if is_met else {rule.id for rule in RULES}


def _unexcused(finding: PolicyFinding) -> PolicyFinding:
    return replace(finding, remedy=finding.remedy.removesuffix(_NO_EXCUSE) + _NO_EXCUSE)


def upholding_requirements(image: Assessment) -> Assessment:
    """Reopens the findings that a baseline knows, where they deny a required property."""
    binding = _binding_rules(image)
    findings = [
        replace(_unexcused(finding), standing=Standing.OPEN)
        if finding.rule in binding and finding.standing is Standing.KNOWN
        else finding
        for finding in image.findings
    ]
    return _with_findings(image, findings)


def _with_findings(image: Assessment, findings: Sequence[PolicyFinding]) -> Assessment:
    passed = image.error is None and not _binding_rules(image) and not any(finding.fails for finding in findings)
    return replace(image, passed=passed, findings=tuple(findings))


class Waivers:
    """Applies a policy's waivers to images, and remembers which were needed."""

    def __init__(self, waivers: Sequence[Waiver], today: date) -> None:
        self._waivers, self._today, self._used = waivers, today, set[Waiver]()
        self._live: dict[tuple[str, str | None], list[Waiver]] = {}
        for waiver in waivers:
            if not self._has_expired(waiver):
                self._live.setdefault((waiver.rule, waiver.fingerprint), []).append(waiver)

    def _has_expired(self, waiver: Waiver) -> bool:
        return waiver.expires is not None and waiver.expires < self._today

    def _waived(self, finding: PolicyFinding, image: str, binding: set[str]) -> PolicyFinding:
        """The finding, marked as waived if a waiver that has not expired fits it."""
        candidates = (
            *self._live.get((finding.rule, finding.fingerprint), ()),
            *self._live.get((finding.rule, None), ()),
        )
        functions = {finding.function, original_name(finding.function)} - {""}
        fitting = [
            waiver
            for waiver in candidates
            if waiver.function is None or any(fnmatchcase(name, waiver.function) for name in functions)
            if waiver.amount is None or (finding.amount or 1) <= waiver.amount
            if waiver.image is None or any(fnmatchcase(name, waiver.image) for name in (image, _file_name(image)))
        ]
        if fitting and finding.rule in binding:
            return _unexcused(finding)
        self._used.update(fitting)
        return replace(finding, standing=Standing.WAIVED, waiver=fitting[0].reason) if fitting else finding

    def apply(self, image: Assessment) -> Assessment:
        binding = _binding_rules(image)
        return _with_findings(image, [self._waived(finding, image.image, binding) for finding in image.findings])

    def uses(self) -> tuple[WaiverUse, ...]:
        """What became of each waiver, over all the images so far."""
        return tuple(
            WaiverUse(waiver.rule, _scope(waiver), waiver.reason, waiver.expires, self._state(waiver))
            for waiver in self._waivers
        )

    def _state(self, waiver: Waiver) -> WaiverState:
        if self._has_expired(waiver):
            return WaiverState.EXPIRED
        return WaiverState.USED if waiver in self._used else WaiverState.UNUSED


def _scope(waiver: Waiver) -> str:
    keys = {"function": waiver.function, "image": waiver.image, "fingerprint": waiver.fingerprint}
    return ", ".join(f"{key} {value}" for key, value in keys.items() if value) or "everywhere"
