"""Starts processes, waits for what they do, and ends them. The time limits only catch a hang."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

import casehard

LIMIT = 180
FAULTS = Path(__file__).with_name("faults")
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def wait_for(condition):
    deadline = time.monotonic() + LIMIT
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


def lines(path):
    return path.read_text().split("\n")[:-1] if path.exists() else []


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


def finish(process):
    """Returns the exit status, stdout and stderr."""
    out, err = process.communicate(timeout=LIMIT)
    return process.returncode, out, err.decode()


class Processes:
    """Each has a process group of its own, as a command has in a terminal."""

    def __init__(self, scratch):
        self.scratch, self._started = scratch, []

    def python(self, *words, cwd, faults=None, settings=None, log=subprocess.PIPE):
        """Starts a Python process. See faults/sitecustomize.py for the faults."""
        env = {name: value for name, value in os.environ.items() if not name.startswith("DASK_")}
        env["PYTHONPATH"] = os.pathsep.join([str(FAULTS), str(Path(casehard.__path__[0]).parent)])
        env |= {"FLEET_FAULTS": json.dumps(faults or {}, default=str), "DASK_CONFIG": str(self.scratch / "none")}
        env |= {"DASK_TEMPORARY_DIRECTORY": str(self.scratch), **(settings or {})}
        command = [sys.executable, *map(str, words)]
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        # A shell starts a background job with Ctrl-C ignored, and children inherit that.
        listen = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
        process = psutil.Popen(command, cwd=cwd, env=env, start_new_session=True, preexec_fn=listen, **streams)
        self._started.append(process)
        return process

    def check(self, fleet, *options, count=None, **how):
        words = "check", *fleet.paths[:count], "--policy", "policy.toml", "--format", "json", *options
        return self.python("-m", "casehard", *words, cwd=fleet.folder, **how)

    def end_all(self):
        for process in self._started:
            with suppress(psutil.NoSuchProcess):
                for member in [*process.children(recursive=True), process]:
                    with suppress(psutil.NoSuchProcess):
                        member.kill()
            process.communicate(timeout=LIMIT)


class Cluster:
    """A real scheduler, which cannot import casehard, and its workers. All run in an empty folder."""

    def __init__(self, processes, **settings):
        self._processes, self.folder = processes, processes.scratch / "elsewhere"
        self.folder.mkdir()
        card = processes.scratch / "scheduler.json"
        options = "--port", 0, "--scheduler-file", card
        self.scheduler = self._dask("scheduler", "scheduler", *options, faults={"lacks": "casehard"}, settings=settings)
        self._wait_for_log("scheduler", self.scheduler, "Scheduler at")
        wait_for(lambda: card.exists() and card.read_text().endswith("}"))
        self.address = json.loads(card.read_text())["address"]
        self._assert_on_loopback(self.scheduler)

    def _dask(self, name, *words, **how):
        with (self._processes.scratch / f"{name}.log").open("w") as log:
            return self._processes.python("-m", "dask", *words, *LOOPBACK, cwd=self.folder, log=log, **how)

    def _wait_for_log(self, name, process, text):
        log = self._processes.scratch / f"{name}.log"
        wait_for(lambda: text in log.read_text() or has_ended(process))
        assert text in log.read_text()

    def _assert_on_loopback(self, process):
        assert {one.laddr.ip for one in process.net_connections() if one.status == psutil.CONN_LISTEN} == {"127.0.0.1"}

    def add_workers(self, threads=1, **faults_by_name):
        options = self.address, "--no-nanny", "--nthreads", threads, "--memory-limit", 0
        workers = {
            name: self._dask(name, "worker", *options, faults={"journal": self._journal(name), **faults})
            for name, faults in faults_by_name.items()
        }
        for name, worker in workers.items():
            self._wait_for_log(name, worker, "Registered to")
            self._assert_on_loopback(worker)
        return list(workers.values())

    def _journal(self, name):
        return self._processes.scratch / f"{name}.journal"

    def images(self, name, event):
        """Returns the images that a worker has "begun" or "done", or on which it is "held"."""
        return [line.split()[1] for line in lines(self._journal(name)) if line.startswith(event)]
