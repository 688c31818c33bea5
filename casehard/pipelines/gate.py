"""`check`: judges images against a policy, as the gate for CI."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from casehard.model.assessment import Assessment
from casehard.model.errors import InputError
from casehard.pipelines import fleet
from casehard.pipelines.common import PathLike, Progress, read_image
from casehard.pipelines.verification import naming_companion
from casehard.policies.policy import Policy
from casehard.policies.waivers import Waivers, against_baseline, counterparts, upholding_requirements
from casehard.reports.results import Check
from casehard.reports.stored import is_report, read_report


def _waivers(policy: Policy) -> Waivers:
    return Waivers(policy.waivers, datetime.now(UTC).date())


def judge(
    images: Sequence[Assessment], policy: Policy, baseline: str | None = None, earlier: Sequence[Assessment] = ()
) -> Check:
    """Applies the waivers and the baseline to assessed images, and gives the verdict on them all."""
    waivers = _waivers(policy)
    judged = [waivers.apply(image) for image in images]
    if baseline is not None:
        judged = list(map(against_baseline, judged, counterparts(judged, earlier)))
    judged = list(map(upholding_requirements, judged))
    return Check(policy.name, baseline, all(image.passed for image in judged), waivers.uses(), tuple(judged))


def assess_one(data: bytes, path: str, policy: Policy, list_gadgets: bool = False) -> Assessment:
    """Assesses one image, with the waivers applied. Unlike in `check`, one that cannot be read raises InputError."""
    image = fleet.Job(policy, list_gadgets).on_bytes(path, data)
    if image.error is not None:
        raise InputError(image.error)
    return _waivers(policy).apply(image)


def _read_baseline(path: str, policy: Policy) -> list[Assessment]:
    data = read_image(Path(path))
    if not is_report(data):
        return [assess_one(data, path, policy)]
    command, images = read_report(data, path)
    if command != "check":
        raise InputError(f"{path}: a baseline is an image or a report of check, not one of {command}")
    return images


def check(
    images: Iterable[PathLike],
    policy: Policy,
    baseline: PathLike | None,
    jobs: int,
    scheduler: str | None,
    list_gadgets: bool,
    progress: Progress,
) -> Check:
    paths = list(dict.fromkeys(os.fspath(image) for image in images))
    if not paths:
        raise InputError("there is no image to check")
    if not policy.checks_anything:
        raise InputError(f'{policy.name}: the policy checks nothing; add, say, extends = "hardened"')
    if jobs < 1 or (jobs > 1 and scheduler is not None):
        raise InputError("give either a scheduler, or a number of jobs from 1 up")
    baseline = None if baseline is None else os.fspath(baseline)
    earlier = [] if baseline is None else _read_baseline(baseline, policy)
    job, done = fleet.Job(policy, list_gadgets), {}
    progress(f"checking {len(paths)} images" if paths[1:] else "checking")
    for image in fleet.on_cores(job, paths, jobs) if scheduler is None else fleet.on_cluster(job, paths, scheduler):
        done[image.image] = replace(image, findings=naming_companion(image.findings, image.image))
        progress(f"checked {len(done)} of {len(paths)}")
    return judge([done[path] for path in paths], policy, baseline, earlier)
