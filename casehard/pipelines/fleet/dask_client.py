"""Feeds images to a Dask scheduler. It runs in a child process, whose end also ends the connection."""

from __future__ import annotations

import asyncio
import pickle
import socket
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from casehard.model.errors import InputError
from casehard.model.version import VERSION
from casehard.pipelines.common import read_image
from casehard.pipelines.fleet.job import Job, unassessed
from casehard.pipelines.fleet.parcel import pack

Send = Callable[[object], None]
_CONNECT_SECONDS = 15
_POLL_SECONDS = 0.5
_QUEUED_PER_WORKER = 4  # bounds the images that the scheduler holds in memory


def _knock(address: str) -> None:
    """Dask would keep trying a closed port until its time is up, and then not say why."""
    try:
        parts = urlsplit(address if "://" in address else f"tcp://{address}")
        if not parts.hostname or not parts.port:
            raise ValueError("expected an address such as tcp://HOST:8786")
        if parts.scheme in ("tcp", "tls"):
            socket.create_connection((parts.hostname, parts.port), _CONNECT_SECONDS).close()
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"cannot reach the Dask scheduler at {address}: {cause}") from error


class _Feeder:
    def __init__(self, client: Any, job: Job, address: str, send: Send) -> None:
        self._client, self._job, self._address, self._send = client, job, address, send
        self._workers = 0

    def _lost(self) -> InputError:
        return InputError(f"lost the Dask scheduler at {self._address}")

    async def count_workers(self, no_worker_seconds: float) -> None:
        """Ends only by raising."""
        last_seen = time.monotonic()
        while True:
            try:
                self._workers = len(await self._client.nthreads())
            except OSError as error:
                raise self._lost() from error
            self._send(self._workers)
            if self._workers:
                last_seen = time.monotonic()
            elif time.monotonic() - last_seen > no_worker_seconds:
                raise InputError(f"the Dask scheduler at {self._address} has had no worker for {no_worker_seconds} s")
            await asyncio.sleep(_POLL_SECONDS)

    async def _assess(self, path: str) -> str | None:
        """Sends the result, or returns the path if Dask gave up because workers died with it."""
        from distributed import KilledWorker

        try:
            parcel = pack(self._job, path, read_image(Path(path)))
        except InputError as error:
            self._send(unassessed(path, str(error)))
            return None
        try:
            self._send(await self._client.submit(pickle.loads, parcel, pure=False))
        except KilledWorker:
            return path
        except Exception as error:  # a job catches all that an image can cause, so this would befall each of them
            if isinstance(error, CancelledError | OSError) or self._client.status != "running":
                raise self._lost() from error
            raise InputError(f"a Dask worker cannot run casehard {VERSION}: {error!s:.200}") from error
        return None

    async def _assess_all(self, paths: Sequence[str], alone: bool) -> list[str]:
        waiting, running, suspects = deque(paths), set[asyncio.Task[str | None]](), list[str]()
        while waiting or running:
            while waiting and len(running) < (1 if alone else _QUEUED_PER_WORKER * max(1, self._workers)):
                running.add(asyncio.create_task(self._assess(waiting.popleft())))
            done, running = await asyncio.wait(running, timeout=_POLL_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            suspects += [path for task in done if (path := task.result()) is not None]
            if self._client.status != "running":
                raise self._lost()
        return suspects

    async def feed(self, paths: Sequence[str]) -> None:
        suspects = await self._assess_all(paths, alone=False)
        # Dask blames every task that a dead worker had in its queue, so each has a second try, alone.
        for path in await self._assess_all(suspects, alone=True):
            self._send(unassessed(path, f"{path}: each Dask worker that tried it died"))


async def _run(job: Job, paths: Sequence[str], address: str, no_worker_seconds: float, send: Send) -> None:
    import distributed

    connect: Any = distributed.Client
    try:
        client = await connect(address, asynchronous=True, timeout=_CONNECT_SECONDS, set_as_default=False)
    except Exception as error:  # a web server's answer, for one, ends in a MemoryError
        advice = "check the port, the TLS settings and Dask's version"
        raise InputError(f"{address} does not answer as a Dask scheduler; {advice}: {error!r:.200}") from error
    feeder = _Feeder(client, job, address, send)
    await asyncio.gather(feeder.count_workers(no_worker_seconds), feeder.feed(paths))


def run(job: Job, paths: Sequence[str], address: str, no_worker_seconds: float, send: Send) -> None:
    """Sends each image's Assessment, and the number of workers whenever the scheduler has answered."""
    _knock(address)
    # Not asyncio.run: before it lets an error out, it waits for Dask's attempts to reconnect.
    asyncio.new_event_loop().run_until_complete(_run(job, paths, address, no_worker_seconds, send))
