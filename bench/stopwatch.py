"""The time and memory of a whole command.

A child's peak memory starts from its parent's. So this file also runs as a small script, which is that parent.
"""

from __future__ import annotations

import os
import subprocess
import sys
import time
from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float  # on the clock
    cpu_seconds: float  # user and system
    megabytes: float  # at the peak


def measure(command: list[str]) -> Cost:
    # Without a buffer, a Python program would pay a system call for each line.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    script = [sys.executable, "-I", "-S", __file__, *command]
    figures = subprocess.run(script, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout
    return Cost(*map(float, figures.split()))


def _run(command: list[str]) -> Cost:
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed")
    return Cost(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


if __name__ == "__main__":
    print(*_run(sys.argv[1:]))
