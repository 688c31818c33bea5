"""`check --scheduler`.

Dask's client lives in a child process. It logs, warns, and can wait for ever on a peer that is silent; from outside,
one time limit covers all of that, and the caller's own logging and event loop are left alone.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from multiprocessing.connection import Connection, Pipe

from casehard.model.assessment import Assessment
from casehard.model.errors import InputError
from casehard.model.processes import can_start_processes, serve_quietly, starting_processes
from casehard.pipelines.fleet.job import Job

SILENCE_SECONDS = 60
NO_WORKER_SECONDS = 120


def _run_client(job: Job, paths: Sequence[str], address: str, patience: float, parent: int, pipe: Connection) -> None:
    serve_quietly(parent)
    from casehard.pipelines.fleet import dask_client

    try:
        dask_client.run(job, paths, address, patience, pipe.send)
    except InputError as error:
        pipe.send(error)
    except Exception as error:
        pipe.send(InputError(f"the client of the Dask scheduler at {address} failed: {error!r:.200}"))


def on_cluster(job: Job, paths: Sequence[str], address: str) -> Iterator[Assessment]:
    """Assesses the images on the workers of the Dask scheduler at `address`."""
    from loky.backend import get_context

    if find_spec("distributed") is None:
        raise InputError("--scheduler needs Dask; install casehard with the extra [cluster]")
    if not can_start_processes():
        raise InputError("a scheduler cannot be used from a daemon process")
    (replies, pipe), left = Pipe(duplex=False), len(paths)
    client = get_context().Process(target=_run_client, args=(job, paths, address, NO_WORKER_SECONDS, os.getpid(), pipe))
    with pipe, starting_processes():
        client.start()
    try:
        while left:
            if not replies.poll(SILENCE_SECONDS):
                raise InputError(f"the Dask scheduler at {address} has not answered for {SILENCE_SECONDS} s")
            match replies.recv():  # anything else is a sign of life
                case Assessment() as image:
                    left -= 1
                    yield image
                case InputError() as error:
                    raise error
    except (EOFError, OSError):
        raise InputError(f"the client of the Dask scheduler at {address} died") from None
    finally:
        client.terminate()
        client.join()
        replies.close()
