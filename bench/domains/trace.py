"""The address of every instruction that a run under QEMU executes."""

from __future__ import annotations

import re
import tempfile
from itertools import groupby
from pathlib import Path

from corpus.boards import run

# An instruction that an interrupt keeps from running is logged all the same, and then taken back.
_EXECUTED = re.compile(r"^Trace \d+: \S+ \[\w+/(\w+)/.*\n(?!Stopped)", re.MULTILINE)


def trace(image: Path, board: str = "m3") -> list[int]:
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log")
        done = run(image, board, extra=("-singlestep", "-d", "exec,nochain", "-D", str(log)))
        if done.status != 0:
            raise RuntimeError(f"{image} ended with status {done.status}: {done.output}")
        # Under -icount, one that reaches a device is started twice.
        return [int(address, 16) for address, _ in groupby(_EXECUTED.findall(log.read_text()))]
