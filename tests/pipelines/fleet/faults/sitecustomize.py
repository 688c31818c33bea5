"""Python imports this in each process that the tests start. It brings about the faults in FLEET_FAULTS.

lacks       a module that is not installed
version     of casehard
journal     a file that gets a line as each image is begun, held and done
hold_after  the process does so many images, and then waits while the journal has no ".go" file beside it
dies_on     an image that kills its process; with once, a file that marks that it has
"""

import json
import os
import signal
import sys
import time
from pathlib import Path

FAULTS = json.loads(os.environ.get("FLEET_FAULTS", "{}"))


def note(event, path):
    if "journal" in FAULTS:
        with Path(FAULTS["journal"]).open("a") as journal:
            journal.write(f"{event} {path}\n")


def die():
    if "once" in FAULTS:
        if Path(FAULTS["once"]).exists():
            return
        Path(FAULTS["once"]).touch()
    os.kill(os.getpid(), signal.SIGKILL)


def watch_jobs():
    from casehard.pipelines.fleet import Job

    on_bytes, done = Job.on_bytes, []

    def watched(job, path, data):
        note("begun", path)
        if len(done) == FAULTS.get("hold_after"):
            note("held", path)
            while not Path(FAULTS["journal"]).with_suffix(".go").exists():
                time.sleep(0.05)
        if path == FAULTS.get("dies_on"):
            die()
        result = on_bytes(job, path, data)
        done.append(path)
        note("done", path)
        return result

    Job.on_bytes = watched


if "version" in FAULTS:
    import casehard.model.version

    casehard.model.version.VERSION = FAULTS["version"]
if "lacks" in FAULTS:
    sys.modules[FAULTS["lacks"]] = None
elif FAULTS:
    watch_jobs()
