"""`run`: runs an RV32 image on the model of the masked core."""

from __future__ import annotations

from collections.abc import Callable

from casehard.emulation.masked_core.core import Machine
from casehard.model.errors import InputError
from casehard.model.options import PMP, STORE_HARDENING, Options
from casehard.pipelines.common import PathLike, open_subject
from casehard.reports.results import Execution
from casehard.sealing.blocks import Sealer
from casehard.sealing.images import is_sealed

VIOLATION, OUT_OF_STEPS = 86, 124


def machine_for(
    image: PathLike,
    options: Options,
    argument: str,
    console: Callable[[bytes], object],
    stdin: Callable[[int], bytes] | None = None,
) -> Machine:
    """A machine with the image loaded, and with the key's masks and seals if it needs them."""
    subject = open_subject(image, options)
    if subject.arch != "rv32":
        raise InputError(f"{subject.image.name} is for {subject.arch}, and the model runs only rv32; use QEMU")
    subject.require_key()
    manifest, key = subject.manifest, subject.key
    if subject.has_enclaves or (manifest and manifest.isolation == PMP and STORE_HARDENING in manifest.passes):
        raise InputError(f"{subject.image.name} relies on the PMP, which the model does not enforce; use QEMU")
    if key is None and is_sealed(subject.image):
        raise InputError(f"{subject.image.name} is sealed, and has lost the manifest that names its key")
    sealer = Sealer(key) if key and is_sealed(subject.image) else None
    reset_mask = key.reset_mask if key else None
    return Machine(subject.image, reset_mask=reset_mask, sealer=sealer, argument=argument, console=console, stdin=stdin)


def execute(machine: Machine, steps: int) -> Execution:
    if steps < 1:
        raise InputError(f"the limit on steps must be at least 1, not {steps}")
    outcome = machine.run(steps)
    stopped = VIOLATION if outcome.ending == "violation" else OUT_OF_STEPS
    status = stopped if outcome.status is None else outcome.status
    return Execution(status, outcome.ending, outcome.instructions, outcome.address, outcome.reason)
