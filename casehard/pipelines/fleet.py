"""Assesses many images, on local cores or on a Dask cluster. Results come in any order."""

from __future__ import annotations

import hashlib
import time
import warnings
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from casehard.image import files
from casehard.model.assessment import Assessment
from casehard.model.errors import InputError
from casehard.model.version import VERSION
from casehard.pipelines.common import collecting_rarely
from casehard.policies.evaluation import assess
from casehard.policies.policy import Policy
from casehard.survey.subject import Subject

CONNECT_SECONDS = 15
NO_WORKER_SECONDS = 120
_POLL_SECONDS = 2
_QUEUED_PER_THREAD = 4  # bounds the images that the scheduler holds in memory


def _unreadable(path: str, why: str) -> Assessment:
    return Assessment(image=path, passed=False, error=why)


@dataclass(frozen=True)
class Job:
    policy: Policy
    list_gadgets: bool
    version: str = field(default_factory=lambda: VERSION)

    def on_bytes(self, path: str, data: bytes) -> Assessment:
        if self.version != VERSION:
            return _unreadable(path, f"{path}: the worker has casehard {VERSION}, not {self.version}")
        try:
            with collecting_rarely():
                subject = Subject.parse(data, path, self.policy.options, fallback_arch=self.policy.fallback_arch)
                result = assess(subject, path, self.policy, self.list_gadgets)
        except InputError as error:
            return _unreadable(path, str(error) if str(error).startswith(path) else f"{path}: {error}")
        except Exception as error:  # a fault of ours on one image must not cost the others their results
            return _unreadable(path, f"{path}: casehard failed on this image; please report it: {error!r:.200}")
        return replace(result, sha256=hashlib.sha256(data).hexdigest())

    def on_file(self, path: str) -> Assessment:
        try:
            return self.on_bytes(path, files.read_bytes(Path(path)))
        except InputError as error:
            return _unreadable(path, str(error))


def _in_pool(job: Job, paths: Sequence[str], processes: int) -> Iterator[Assessment]:
    """Leaves out the rest if a process dies."""
    from concurrent.futures import as_completed
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
    from multiprocessing import get_context

    pool = ProcessPoolExecutor(processes, get_context("spawn"))  # a fork could copy the progress thread's lock
    try:
        for future in as_completed([pool.submit(job.on_file, path) for path in paths]):
            if not isinstance(future.exception(), BrokenProcessPool):
                yield future.result()
    except BrokenProcessPool:
        return
    finally:
        pool.shutdown(cancel_futures=True)


def on_cores(job: Job, paths: Sequence[str], jobs: int) -> Iterator[Assessment]:
    if min(jobs, len(paths)) == 1:
        yield from map(job.on_file, paths)
        return
    left = dict.fromkeys(paths)
    while left:
        for image in _in_pool(job, list(left), min(jobs, len(left))):
            del left[image.image]
            yield image
        # A process died, and one of the images that had started is to blame: try each of those alone.
        for path in list(left)[:jobs]:
            del left[path]
            yield next(_in_pool(job, [path], 1), _unreadable(path, f"{path}: the process that checked it died"))


def _connect(address: str) -> Any:
    try:
        import distributed
    except ImportError as error:
        raise InputError("--scheduler needs Dask; install casehard with the extra [cluster]") from error
    try:
        client: Any = distributed.Client
        return client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach the Dask scheduler at {address}: {error}") from error


def _collect(future: Any, path: str) -> Assessment | None:
    """None where the result was lost with its worker, and is being computed again."""
    try:
        image: Assessment = future.result(timeout=CONNECT_SECONDS)
    except TimeoutError:
        return None
    except CancelledError:
        raise
    except Exception as error:  # it killed each worker that tried it, or they lack casehard
        return _unreadable(path, f"{path}: the cluster failed on it: {error!r:.200}")
    return image


def _run_on(client: Any, job: Job, paths: Sequence[str]) -> Iterator[Assessment]:
    from distributed import wait

    waiting, running, last_worker = deque(paths), dict[Any, str](), time.monotonic()
    while waiting or running:
        threads = sum(client.nthreads().values())
        last_worker = time.monotonic() if threads else last_worker
        if time.monotonic() - last_worker > NO_WORKER_SECONDS:
            raise InputError(f"the Dask scheduler has had no worker for {NO_WORKER_SECONDS} s")
        while waiting and len(running) < _QUEUED_PER_THREAD * max(1, threads):
            path = waiting.popleft()
            try:
                # The bytes go inside the task, so the scheduler can hand it to another worker if one stops.
                running[client.submit(job.on_bytes, path, files.read_bytes(Path(path)), pure=False)] = path
            except InputError as error:
                yield _unreadable(path, str(error))
        try:
            done = wait(list(running), _POLL_SECONDS, "FIRST_COMPLETED").done if running else ()  # type: ignore[no-untyped-call]
        except TimeoutError:
            continue
        for future in done:
            if image := _collect(future, running[future]):
                del running[future]
                yield image


def on_cluster(job: Job, paths: Sequence[str], address: str) -> Iterator[Assessment]:
    with _connect(address) as client, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        try:
            yield from _run_on(client, job, paths)
        except (OSError, CancelledError) as error:
            raise InputError(f"lost the Dask scheduler at {address}: {error!r:.200}") from error
