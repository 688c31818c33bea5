"""An image and its job, as bytes that only a worker opens.

So the scheduler needs no casehard, the workers need no files, and a lost task can be handed to another worker.
"""

from __future__ import annotations

import pickle
import threading
from dataclasses import dataclass
from typing import cast

from casehard.model.assessment import Assessment
from casehard.model.errors import InputError
from casehard.model.version import VERSION
from casehard.pipelines.fleet.job import Job

# A worker's threads would share Capstone's handles, which have state, and the collector's thresholds.
_ONE_AT_A_TIME = threading.Lock()


def _open(version: str, contents: bytes) -> Assessment:
    """Keep its name and parameters: that is how two versions find out that they differ."""
    if version != VERSION:
        raise InputError(f"it has casehard {VERSION}")
    job, path, data = cast(tuple[Job, str, bytes], pickle.loads(contents))
    with _ONE_AT_A_TIME:
        return job.on_bytes(path, data)


@dataclass(frozen=True)
class _Parcel:
    contents: bytes

    def __reduce__(self) -> tuple[object, ...]:
        return _open, (VERSION, self.contents)


def pack(job: Job, path: str, data: bytes) -> bytes:
    """`pickle.loads` of the result assesses the image, and gives the Assessment."""
    return pickle.dumps(_Parcel(pickle.dumps((job, path, data))))
