"""One attempt to harden an image in memory: lift, rewrite, verify and boot. Any step may refuse."""

from __future__ import annotations

from dataclasses import dataclass, replace

from casehard.image.checksums import renew_checksums
from casehard.image.writers import write_image
from casehard.model.boot import BootSummary
from casehard.model.errors import RefusalError
from casehard.model.options import CORTEX_M, MASKING, Options
from casehard.passes.driver import rewrite
from casehard.passes.outcome import Rewritten
from casehard.pipelines.account import verified
from casehard.pipelines.common import Progress
from casehard.pipelines.obstacles import refuse_joined_images
from casehard.reports.results import Verification
from casehard.rewriter.lifters import lift
from casehard.rewriter.program import Program
from casehard.sealing.keys import Key, new_key
from casehard.survey.subject import Subject

_STORES = "if the firmware has to write there, declare that memory with --part, --ram or --device"
_REMEDIES = {
    "store": f"{_STORES}; if it holds the shadow stack, move that with --spare-ram or --stack",
    "stack": "give a larger --stack",
    "tasks": "raise tasks.most in a policy",
    "context": "if the firmware has a kernel, list its tasks and their memory in a policy's [tasks]",
}
_OTHERWISE = "if only the test's made-up devices cause this, give --no-boot-test and try the output on the part"


@dataclass(frozen=True)
class Attempt:
    """An image that was hardened, verified and booted, and is not written yet."""

    program: Program
    rewritten: Rewritten
    elf: bytes
    result: Subject  # those bytes, read back
    verification: Verification
    boot: BootSummary | None  # None if the boot test was left out
    renewals: list[str]  # notes on the checksums that were renewed


def lifted(source: Subject, options: Options, progress: Progress) -> Program:
    """Boots and lifts the original. The passes may change the program, and its `obstacles` stand in their way."""
    if source.arch in CORTEX_M:
        refuse_joined_images(source.image, options.exempt)
    progress("booting the original")
    evidence = source.boot_runs.evidence(options)
    progress("lifting")
    return lift(source.image, options.arch or source.arch, options.exempt, evidence)


def _booted(source: Subject, result: Subject, options: Options) -> BootSummary | None:
    """Boots the output beside the original, and refuses it if they differ.

    Returns None where there is no test: masked code needs a core of its own, and a plug-in is meant to change what the
    firmware does.
    """
    is_comparable = MASKING not in options.passes and not options.plugins
    original = source.boot_runs.boot(options) if options.boot_test and is_comparable else None
    if original is None or result.manifest is None:
        return None
    from casehard.emulation.boot_test.comparison import compare

    summary = compare(original, result.image, result.manifest)
    if difference := summary.difference:
        remedy = "; ".join(filter(None, (_REMEDIES.get(difference.violation or ""), _OTHERWISE)))
        raise RefusalError(difference.address, f"in the boot test, {difference.text}", remedy)
    return summary


def attempt(
    source: Subject,
    options: Options,
    progress: Progress,
    name: str = "hardened.elf",
    key: Key | None = None,
    program: Program | None = None,
) -> Attempt:
    """Rewrites, verifies and boots an image, in memory.

    `program` is what `lifted` gave for these options, if the caller has it. Masking with no key makes one up.
    """
    program = program or lifted(source, options, progress)
    if program.obstacles:
        raise program.obstacles[0]
    key = key or (new_key() if MASKING in options.passes else None)
    progress("rewriting")
    rewritten = rewrite(program, options, options.arch or source.arch, key=key)
    renewed, renewals = renew_checksums(rewritten.image, source.image)
    elf = write_image(renewed, "elf", source.image)
    progress("verifying")
    result = Subject(elf, name, replace(options, base=None), trusts_manifest=True)
    result.key = key
    verification = verified(result, name)
    progress("booting the output")
    return Attempt(program, rewritten, elf, result, verification, _booted(source, result, options), list(renewals))
