"""Worker processes, from loky.

multiprocessing would run the caller's main script again in each process, or fork it with its threads' locks.
"""

from __future__ import annotations

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, Executor
from contextlib import contextmanager

from casehard.model.errors import InputError


def can_start_processes() -> bool:
    """Python forbids that in a daemon, such as the worker of a caller's own pool."""
    return not multiprocessing.current_process().daemon


def serve_quietly(parent: int) -> None:
    """Sets a new process up. It prints nothing, leaves Ctrl-C to its parent, and ends when that does."""
    import psutil

    def end_with_parent() -> None:
        while os.getppid() == parent and psutil.pid_exists(parent):  # Windows gives an orphan no new parent
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    threading.Thread(target=end_with_parent, daemon=True).start()


@contextmanager
def starting_processes() -> Iterator[None]:
    """Meanwhile a new Python imports nothing from the current folder, which may be a stranger's checkout."""
    was_set = bool(os.environ.get("PYTHONSAFEPATH"))
    os.environ["PYTHONSAFEPATH"] = "1"
    try:
        yield
    except (OSError, BrokenExecutor) as error:
        cause = error if isinstance(error, OSError) else f"{sys.executable} ended at once"
        raise InputError(f"cannot start a Python process: {cause}") from error
    finally:
        if not was_set:
            os.environ.pop("PYTHONSAFEPATH", None)


@contextmanager
def process_pool(size: int) -> Iterator[Executor]:
    """Gives a pool whose processes have shown that they start. Leaving it ends them, even in the middle of a task."""
    from loky import ProcessPoolExecutor

    with starting_processes():
        pool = ProcessPoolExecutor(size, initializer=serve_quietly, initargs=[os.getpid()], env={"PYTHONSAFEPATH": "1"})
        pool.submit(int).result()
    try:
        yield pool
    finally:
        pool.shutdown(kill_workers=True)
