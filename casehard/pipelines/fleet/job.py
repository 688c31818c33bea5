"""The work on one image, wherever it runs."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

from casehard.model.assessment import Assessment
from casehard.model.errors import InputError
from casehard.pipelines.common import collecting_rarely, read_image
from casehard.policies.evaluation import assess
from casehard.policies.policy import Policy
from casehard.survey.subject import Subject


def unassessed(path: str, why: str) -> Assessment:
    return Assessment(image=path, passed=False, error=why)


@dataclass(frozen=True)
class Job:
    policy: Policy
    list_gadgets: bool

    def on_bytes(self, path: str, data: bytes) -> Assessment:
        try:
            with collecting_rarely():
                subject = Subject(data, path, self.policy.options, fallback_arch=self.policy.fallback_arch)
                result = assess(subject, path, self.policy, self.list_gadgets)
        except InputError as error:
            return unassessed(path, str(error) if str(error).startswith(path) else f"{path}: {error}")
        except Exception as error:  # a fault of ours on one image must not cost the others their results
            return unassessed(path, f"{path}: casehard failed on this image; please report it: {error!r:.200}")
        return replace(result, sha256=hashlib.sha256(data).hexdigest())

    def on_file(self, path: str) -> Assessment:
        try:
            return self.on_bytes(path, read_image(Path(path)))
        except InputError as error:
            return unassessed(path, str(error))
