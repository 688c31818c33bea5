"""`check --scheduler`.

Dask's client lives in a child process. It logs, warns, and can wait for ever on a peer that is silent; from outside,
one time limit covers all of that, and the caller's own logging and event loop are left alone.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from importlib.util import find_spec
from queue import Empty

from casehard.model.assessment import Assessment
from casehard.model.errors import InputError
from casehard.pipelines.fleet.child import Child, Ended, Inbox, Send
from casehard.pipelines.fleet.job import Job

SILENCE_SECONDS = 60
NO_WORKER_SECONDS = 120


def _run_client(job: Job, paths: Sequence[str], address: str, no_worker_seconds: float, send: Send) -> None:
    try:
        from casehard.pipelines.fleet import dask_client

        dask_client.run(job, paths, address, no_worker_seconds, send)
    except InputError as error:
        send(error)


def on_cluster(job: Job, paths: Sequence[str], address: str) -> Iterator[Assessment]:
    if find_spec("distributed") is None:
        raise InputError("--scheduler needs Dask; install casehard with the extra [cluster]")
    inbox, left = Inbox(), len(paths)
    client = Child(inbox)
    try:
        client.run(partial(_run_client, job, paths, address, NO_WORKER_SECONDS))
        while left:
            match inbox.get(timeout=SILENCE_SECONDS)[1]:  # anything else is a sign of life
                case Assessment() as image:
                    left -= 1
                    yield image
                case InputError() as error:
                    raise error
                case Ended(cause):
                    raise InputError(f"the client of the Dask scheduler at {address} failed: {cause}")
    except Empty:
        raise InputError(f"the Dask scheduler at {address} has not answered for {SILENCE_SECONDS} s") from None
    finally:
        client.end()
