"""`check --jobs`: a pool of processes, whose death costs no more than the image that caused it."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait

from casehard.model.assessment import Assessment
from casehard.model.processes import can_start_processes, process_pool
from casehard.pipelines.fleet.job import Job, unassessed


def _signal_of(death: BrokenExecutor) -> str:
    named = re.search(r"SIG[A-Z]+", str(death))
    return named[0] if named else "with no signal"


def _until_a_death(job: Job, waiting: deque[str], processes: int) -> Generator[Assessment, None, dict[str, str]]:
    """Assesses images from `waiting`. A death ends the whole pool: returns the images in hand, with the cause."""
    running, lost = dict[Future[Assessment], str](), dict[str, str]()
    with process_pool(processes) as pool:
        while running or (waiting and not lost):
            while waiting and len(running) < processes and not lost:
                path = waiting.popleft()
                try:
                    running[pool.submit(job.on_file, path)] = path
                except BrokenExecutor as death:
                    lost[path] = _signal_of(death)
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                path = running.pop(future)
                try:
                    yield future.result()
                except BrokenExecutor as death:
                    lost[path] = _signal_of(death)
    return lost


def on_cores(job: Job, paths: Sequence[str], jobs: int) -> Iterator[Assessment]:
    """Assesses the images in at most `jobs` processes."""
    if min(jobs, len(paths)) == 1 or not can_start_processes():
        yield from map(job.on_file, paths)
        return
    waiting, suspects = deque(paths), deque[str]()
    while waiting:
        suspects += yield from _until_a_death(job, waiting, min(jobs, len(waiting)))
    # Another image may have killed the pool, or taken all memory, so each has a second try, alone.
    while suspects:
        for path, cause in (yield from _until_a_death(job, suspects, 1)).items():
            yield unassessed(path, f"{path}: the process that checked it died twice ({cause})")
