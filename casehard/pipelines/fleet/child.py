"""A Python process that runs tasks for us, and can be ended at any moment.

multiprocessing would run the caller's main script again in each process, or fork it with its threads' locks.
"""

from __future__ import annotations

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from queue import SimpleQueue
from typing import IO, cast

from casehard.model.errors import InputError

Send = Callable[[object], None]
Task = Callable[[Send], None]
Inbox = SimpleQueue[tuple["Child", object]]

_START = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
_READY = "ready"
_LOG_TAIL = 1000


@dataclass(frozen=True)
class Ended:
    """A child's last message."""

    cause: str


class Child:
    """What its tasks send arrives in the inbox, and so does an InputError if it cannot start."""

    def __init__(self, inbox: Inbox) -> None:
        # -P, or a file in the folder that is being checked could stand in for a module.
        command = [sys.executable, "-P", "-c", _START, *(entry for entry in sys.path if isinstance(entry, str))]
        try:
            self._log = tempfile.TemporaryFile()  # noqa: SIM115
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log)
        except OSError as error:
            raise InputError(f"cannot start a Python process: {error}") from error
        self._tasks = cast(IO[bytes], self._process.stdin)
        self._relay = threading.Thread(target=self._relay_to, args=[inbox], daemon=True)
        self._relay.start()

    def run(self, task: Task) -> None:
        with suppress(OSError):  # it has died, and the inbox will say so
            _write(self._tasks, task)

    def end(self) -> None:
        self._process.kill()
        self._relay.join()
        with suppress(OSError):
            self._tasks.close()
        self._log.close()

    def _relay_to(self, inbox: Inbox) -> None:
        has_started = False
        # A death can cut a message anywhere, and unpickling then raises nearly anything.
        with cast(IO[bytes], self._process.stdout) as replies, suppress(Exception):
            has_started = pickle.load(replies) == _READY
            while has_started:
                inbox.put((self, pickle.load(replies)))
        cause = self._cause_of_death()
        inbox.put((self, Ended(cause) if has_started else InputError(f"cannot start a Python process: {cause}")))

    def _cause_of_death(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout=5)
        self._process.kill()
        status = self._process.wait()
        if status < 0:
            return f"signal {-status}"
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _LOG_TAIL))
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        return lines[-1] if lines else f"exit status {status}"


def _write(pipe: IO[bytes], message: object) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


def _take_tasks(tasks: SimpleQueue[Task]) -> None:
    """The pipe closes however the parent ends, and the child then goes too, even in the middle of a task."""
    try:
        with os.fdopen(os.dup(0), "rb") as pipe:
            while True:
                tasks.put(pickle.load(pipe))
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(1)


def serve() -> None:
    """The child's main function."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to act on
    replies, tasks = os.fdopen(os.dup(1), "wb"), SimpleQueue[Task]()
    os.dup2(2, 1)  # what a library prints must not get between the replies
    threading.Thread(target=_take_tasks, args=[tasks], daemon=True).start()
    _write(replies, _READY)
    while True:
        tasks.get()(lambda message: _write(replies, message))
