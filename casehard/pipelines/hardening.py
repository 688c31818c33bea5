"""`harden`: checks the destination, hardens in memory, judges the result, and only then writes it."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path

from casehard.model.errors import InputError
from casehard.model.options import MASKING, STORE_HARDENING, Options
from casehard.pipelines.account import LOST_DEBUGGING, account, usage
from casehard.pipelines.attempt import attempt
from casehard.pipelines.common import PathLike, Progress, open_subject
from casehard.pipelines.obstacles import require_hardenable
from casehard.pipelines.outputs import DeviceKey, checked_paths, output_files, write_outputs
from casehard.policies.policy import Policy
from casehard.reports.results import Hardening, PolicyError
from casehard.rewriter.output import drops_debug_information
from casehard.survey.companion import companion_path


def harden(
    image: PathLike, output: PathLike, options: Options, policy: Policy | None, list_gadgets: bool, progress: Progress
) -> Hardening:
    source, name = open_subject(image, options), os.fspath(output)
    inputs = [Path(given) for given in (image, *(policy.files if policy else ()), options.key) if given]
    written = checked_paths(Path(output), *inputs)
    if policy:
        _require_names(policy)
        if policy.options.enclaves:
            raise InputError(f"{policy.name} has a table [enclaves]; build that with `casehard enclave`")
    if source.image.object_file:
        from casehard.pipelines import objects

        return objects.harden(source, os.fspath(image), Path(output), policy, list_gadgets, progress)
    require_hardenable(source)
    options = source.options
    if options.key is None and MASKING in options.passes:
        raise InputError(f"{MASKING} needs --key FILE, the device's secret; harden makes the file if there is none")
    device = None if options.key is None else DeviceKey(Path(options.key), *written)
    done = attempt(source, options, progress, name, device.key if device else None)
    result, rewritten = done.result, done.rewritten
    outputs = output_files(Path(output), done.elf, result.image, source.image)

    progress("counting gadgets")
    assumptions = (
        *source.assumptions,
        *rewritten.assumptions,
        *(result.derivation.assumptions if options.passes else ()),
    )
    notes = [LOST_DEBUGGING] if drops_debug_information(source.image) else []
    if len(outputs) > 1:
        notes.append(f"{companion_path(Path(output))} has the same bytes and the manifest; keep it beside the output")
    hardening = replace(
        account(source, result, os.fspath(image), done.verification, assumptions, policy, list_gadgets),
        counts=rewritten.counts,
        notes=(*notes, *done.renewals, *done.program.notes, *(device.notes() if device else ())),
        cost=rewritten.cost,
        boot_test=done.boot,
        part=options.facts.name if options.facts else None,
        isolation=result.manifest.isolation if result.manifest and STORE_HARDENING in options.passes else None,
        usage=usage(result, rewritten.cost),
    )
    if hardening.check and not hardening.check.passed:
        raise PolicyError(hardening)
    write_outputs(outputs, device)
    return hardening


def _require_names(policy: Policy) -> None:
    """Requires that `[trusted]` names functions. After repacking, an old address or section holds other code."""
    trusted = policy.trusted
    if trusted.ranges or trusted.sections or any(isinstance(entry, int) for entry in trusted.entries):
        raise InputError(
            f"{policy.name}: trusted: hardening moves code, so name functions instead of addresses and sections; "
            "one without a symbol is called function_ADDRESS"
        )
