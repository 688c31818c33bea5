"""`check --jobs`: each process has one image at a time, so a death is laid at the right door."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterator, Sequence
from functools import partial

from casehard.model.assessment import Assessment
from casehard.model.errors import InputError
from casehard.pipelines.fleet.child import Child, Ended, Inbox, Send
from casehard.pipelines.fleet.job import Job, unassessed


def _assess(job: Job, path: str, send: Send) -> None:
    send(job.on_file(path))


def _in_processes(job: Job, paths: Sequence[str], processes: int) -> Generator[Assessment, None, dict[str, str]]:
    """Returns the images on which a process died, with the cause."""
    inbox, waiting, deaths = Inbox(), deque(paths), {}
    children: dict[Child, str | None] = {}  # with the image that each is on
    try:
        while waiting or any(path is not None for path in children.values()):
            while len(children) < processes and len(waiting) > list(children.values()).count(None):
                children[Child(inbox)] = None
            for child, path in children.items():
                if path is None and waiting:
                    children[child] = path = waiting.popleft()
                    child.run(partial(_assess, job, path))
            child, message = inbox.get()
            match message:
                case Assessment():
                    children[child] = None
                    yield message
                case Ended(cause):
                    child.end()
                    if (path := children.pop(child)) is not None:
                        deaths[path] = cause
                case InputError():
                    raise message
    finally:
        for child in children:
            child.end()
    return deaths


def on_cores(job: Job, paths: Sequence[str], jobs: int) -> Iterator[Assessment]:
    if min(jobs, len(paths)) == 1:
        yield from map(job.on_file, paths)
        return
    deaths = yield from _in_processes(job, paths, jobs)
    # Memory may have run out only because of what ran beside it, so each has a second try, alone.
    deaths = yield from _in_processes(job, list(deaths), 1)
    for path, cause in deaths.items():
        yield unassessed(path, f"{path}: the process that checked it died twice ({cause})")
