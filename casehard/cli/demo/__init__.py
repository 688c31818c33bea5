"""Hardens the bundled sample, and runs its buffer overflow before and after."""

from __future__ import annotations

import shutil
import subprocess
import tempfile
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

from casehard.api import harden
from casehard.image import destinations
from casehard.model.options import Options
from casehard.model.ranges import Range
from casehard.pipelines.common import Progress
from casehard.reports.results import Attack, Demonstration

_QEMU = "qemu-system-arm"
_SECONDS = 30
_SRAM = Range(0x2000_0000, 0x2002_0000)  # QEMU lacks the part's second bank
_HIJACKED, _UNHARMED = 66, 0  # the sample's exit statuses


def _attack(image: Path) -> Attack:
    """Runs the sample under QEMU. The command line `!` makes the sample receive the overlong packet."""
    command = [_QEMU, "-M", "netduinoplus2", "-display", "none", "-serial", "none", "-monitor", "none", "-nic", "none"]
    command += ["-chardev", "stdio,id=console", "-semihosting-config", "enable=on,chardev=console,arg=!"]
    command += ["-kernel", str(image)]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS, check=False)
    except subprocess.TimeoutExpired as expired:
        return Attack(None, (expired.stdout or b"").decode(errors="replace"))
    return Attack(done.returncode, (done.stdout + done.stderr).decode(errors="replace"))


def demonstrate(progress: Progress) -> Demonstration:
    with tempfile.TemporaryDirectory(prefix="casehard-") as folder:
        sample, hardened = Path(folder, "sample.elf"), Path(folder, "hardened.elf")
        sample.write_bytes(files(__package__).joinpath(sample.name).read_bytes())
        options = Options(part="STM32F405RG", ram=[_SRAM], on_violation="semihost")
        with destinations.at_once():  # QEMU needs the file before the report is written
            hardening = harden(sample, hardened, options, list_gadgets=True, progress=progress)
        verification = replace(hardening.verification, image=hardened.name)
        hardening = replace(hardening, image=sample.name, output=hardened.name, verification=verification)
        hardening = replace(hardening, assessment=replace(hardening.assessment, image=hardened.name))
        if shutil.which(_QEMU) is None:
            return Demonstration(hardening, None, None, shown=None)
        progress("running the attack")
        before, after = _attack(sample), _attack(hardened)
    return Demonstration(hardening, before, after, shown=(before.status, after.status) == (_HIJACKED, _UNHARMED))
