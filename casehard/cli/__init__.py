"""The command line: options in, exit status out."""

from __future__ import annotations

import atexit
import gc
import os
import sys
from pathlib import Path
from typing import Any

import click

from casehard import api
from casehard.cli import options as flags
from casehard.cli.output import reported, reported_plainly, show, shown_progress, style_of
from casehard.cli.statuses import Commands, Exit, complain
from casehard.image import destinations
from casehard.model.gadgets import DEFAULT_DEPTH
from casehard.model.ranges import parse_size
from casehard.model.version import VERSION
from casehard.pipelines.common import RARELY, Progress
from casehard.reports.boot import boot_test_text
from casehard.reports.enclaves import attestation_text, enclave_text
from casehard.reports.escaping import as_lines
from casehard.reports.location import location_text
from casehard.reports.overview import headline
from casehard.reports.parts import parts_text
from casehard.reports.proof import proof_text
from casehard.reports.results import BootTest, Check, Hardening, PolicyError, Result


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(VERSION, prog_name="casehard")
def main() -> None:
    """Harden Cortex-M and RISC-V firmware without its source, verify the result, and audit images.

    Exit status: 0 fine; 1 a property, budget or policy is not met; 2 bad usage or unreadable input;
    3 cannot be hardened safely; 4 an internal error.
    """
    # The process is short: a collection after a lift, or at the exit, would only visit millions of live objects.
    gc.set_threshold(RARELY)
    atexit.register(gc.freeze)


@main.command()
@flags.reporting
def demo(style: str | None, report: Path | None) -> None:
    """Harden the bundled sample; show before and after."""
    from casehard.cli.demo import demonstrate

    result = reported(demonstrate, style, report)
    sys.exit(Exit.NOT_MET if result.shown is False else Exit.FINE)


@main.command()
@flags.together(flags.image, flags.policy(), flags.hardening, flags.reporting)
def inspect(image: Path, style: str | None, report: Path | None, **given: Any) -> None:
    """Say what IMAGE is, what lifted, and what stands in the way."""
    reported(lambda p: api.inspect(image, **flags.settings(**given), progress=p), style, report)


@main.command()
@flags.together(flags.image, flags.hardening)
def init(image: Path, **given: Any) -> None:
    """Print a commented starter policy for IMAGE."""
    with shown_progress() as progress:
        text = api.init(image, **flags.settings(**given), progress=progress)
    show(text)


@main.command()
@flags.output("The file to write, in the format that its suffix names.")
@flags.together(flags.image, flags.policy(), flags.hardening, flags.reporting)
def harden(image: Path, output: Path, style: str | None, report: Path | None, **given: Any) -> None:
    """Lift, rewrite, verify and boot IMAGE. OUT appears only if all that succeeds, and it meets the policy."""

    def pipeline(progress: Progress) -> Hardening:
        is_page = style_of(style, report) == "html"
        try:
            return api.harden(image, output, **flags.settings(**given), list_gadgets=is_page, progress=progress)
        except PolicyError as error:
            complain(str(error))
            return error.result

    result = reported(pipeline, style, report)
    sys.exit(Exit.NOT_MET if result.check and not result.check.passed else Exit.FINE)


@main.command()
@flags.together(flags.image, flags.policy(), flags.target, flags.reporting)
def verify(image: Path, style: str | None, report: Path | None, **given: Any) -> None:
    """Derive the properties of IMAGE from its bytes."""
    result = reported(lambda progress: api.verify(image, **flags.settings(**given), progress=progress), style, report)
    sys.exit(Exit.FINE if result.passed else Exit.NOT_MET)


@main.command("boot-test")
@flags.original_and_hardened
@flags.firmware_arguments
@click.option("--seeds", default=api.DEFAULT_SEEDS, show_default=True, help="How many sets of made-up devices to try.")
@click.option("--length", default=api.DEFAULT_LENGTH, show_default=True, help="Of each run, in multiples of harden's.")
@flags.together(flags.policy(), flags.target, flags.plain_reporting)
def boot_test(original: Path, hardened: Path, style: str | None, report: Path | None, **given: Any) -> None:
    """Boot ORIGINAL and HARDENED with made-up devices, and compare what they do.

    The firmware gets the ARGUMENTs by semihosting. Exit status 1 if the two differ.
    """
    runs = {name: given.pop(name) for name in ("arguments", "seeds", "length")}

    def pipeline(progress: Progress) -> BootTest:
        return api.boot_test(original, hardened, **flags.settings(**given), **runs, progress=progress)

    result = reported_plainly(pipeline, boot_test_text, style, report)
    sys.exit(Exit.FINE if result.passed else Exit.NOT_MET)


@main.command()
@click.option("--depth", type=int, help=f"The most instructions in a gadget. Default: {DEFAULT_DEPTH}.")
@click.option("--fold", is_flag=True, help="List gadgets with the same instructions once.")
@flags.together(flags.image, flags.filtering, flags.policy(), flags.target, flags.reporting)
def gadgets(image: Path, depth: int | None, fold: bool, style: str | None, report: Path | None, **given: Any) -> None:
    """List and count the gadgets in IMAGE."""

    def pipeline(progress: Progress) -> Result:
        select = flags.gadget_filter(given)
        return api.gadgets(image, **flags.settings(**given), depth=depth, select=select, fold=fold, progress=progress)

    reported(pipeline, style, report)


@main.command()
@click.argument("images", metavar="IMAGE...", nargs=-1, required=True, type=flags.FILE)
@flags.policy(required=True)
@click.option(
    "--baseline", type=flags.FILE, metavar="FILE", help="An earlier JSON report or image. Only new findings fail."
)
@click.option("-j", "--jobs", type=click.IntRange(1), default=1, metavar="N", help="Check N images at once.")
@click.option("--scheduler", metavar="ADDRESS", help="Check on the workers of this Dask scheduler.")
@flags.together(flags.part, flags.reading, flags.reporting)
def check(
    images: tuple[Path, ...],
    policy: str,
    baseline: Path | None,
    jobs: int,
    scheduler: str | None,
    style: str | None,
    report: Path | None,
    **given: Any,
) -> None:
    """Judge images against a policy: the gate for CI."""

    def pipeline(progress: Progress) -> Check:
        rules, is_page = flags.gate_policy(policy, **given), style_of(style, report) == "html"
        return api.check(
            images, rules, baseline=baseline, jobs=jobs, scheduler=scheduler, list_gadgets=is_page, progress=progress
        )

    result = reported(pipeline, style, report)
    errors = [image.error for image in result.images if image.error is not None]
    for error in errors:
        complain(error)
    if report and not errors:
        complain(headline(result))
    sys.exit(Exit.BAD_INPUT if errors else Exit.FINE if result.passed else Exit.NOT_MET)


@main.command()
@click.argument("old", type=flags.FILE)
@click.argument("new", type=flags.FILE)
@flags.together(flags.policy(), flags.part, flags.reading, flags.reporting)
def diff(old: Path, new: Path, policy: str | None, style: str | None, report: Path | None, **given: Any) -> None:
    """Show what changed between two images or two JSON reports. The default policy is audit."""

    def pipeline(progress: Progress) -> Result:
        return api.diff(old, new, policy=flags.gate_policy(policy or "audit", **given), progress=progress)

    reported(pipeline, style, report)


@main.command()
@flags.together(flags.image, click.argument("address"))
@click.option("--original", type=flags.FILE, metavar="FILE", help="The ELF file before hardening, for source lines.")
@flags.plain_reporting
def locate(image: Path, address: str, original: Path | None, style: str | None, report: Path | None) -> None:
    """Say what lies at ADDRESS in a hardened IMAGE, and where it was in the original."""
    reported_plainly(lambda _: api.locate(image, parse_size(address), original=original), location_text, style, report)


@main.command()
@flags.together(flags.original_and_hardened, flags.policy())
@click.option(
    "--timeout",
    default=api.DEFAULT_TIMEOUT,
    show_default=True,
    metavar="SECONDS",
    help="For each question to the solver.",
)
@click.option("-j", "--jobs", type=click.IntRange(1), metavar="N", help="Solve on N cores. Default: all.")
@click.option("--second-opinion/--no-second-opinion", default=True, help="List code that only angr's CFG finds.")
@flags.plain_reporting
def prove(original: Path, hardened: Path, style: str | None, report: Path | None, **given: Any) -> None:
    """Prove that HARDENED does what ORIGINAL does, unless a check fails."""
    result = reported_plainly(
        lambda progress: api.prove(original, hardened, **given, progress=progress), proof_text, style, report
    )
    sys.exit(Exit.FINE if result.passed else Exit.NOT_MET)


@main.command()
@click.argument("kernel", type=flags.FILE)
@flags.output("The image to write.")
@flags.together(flags.policy(required=True), flags.key, flags.plain_reporting)
def enclave(kernel: Path, output: Path, style: str | None, report: Path | None, **given: Any) -> None:
    """Join a RISC-V KERNEL, the policy's enclaves and a monitor that isolates them. OUT appears only if it verifies."""
    reported_plainly(lambda p: api.enclave(kernel, output, **given, progress=p), enclave_text, style, report)


@main.command()
@flags.together(click.argument("signed", metavar="REPORT", type=flags.FILE), flags.image)
@flags.hexadecimal("--nonce", "The 32 bytes that the device was asked to sign.", required=True)
@flags.hexadecimal("--public-key", "The device's public key, in place of --key.")
@flags.together(flags.key, flags.policy(), flags.plain_reporting)
def attest(signed: Path, image: Path, style: str | None, report: Path | None, **given: Any) -> None:
    """Check that a device's REPORT is fresh and signed, and shows IMAGE, which `enclave` wrote."""
    result = reported_plainly(lambda _: api.attest(signed, image, **given), attestation_text, style, report)
    sys.exit(Exit.FINE if result.passed else Exit.NOT_MET)


@main.command()
@click.option("--steps", type=int, default=api.DEFAULT_STEPS, show_default=True, help="The most instructions to run.")
@flags.together(flags.image, flags.firmware_arguments, flags.policy(), flags.reading)
def run(image: Path, arguments: tuple[str, ...], steps: int, **given: Any) -> None:
    """Run an RV32 IMAGE, plain or masked, on a model of a core with the ECR extension.

    The firmware gets the ARGUMENTs by semihosting. Exit status: the firmware's; 86 on a violation; 124 at the limit.
    """
    result = api.run(
        image,
        **flags.settings(**given),
        arguments=arguments,
        steps=steps,
        console=show,
        stdin=lambda size: os.read(0, size),
    )
    place = "" if result.ending == "exit" else f"{result.ending} at {result.address:#010x}: "
    complain(f"{place}{result.reason}, after {result.instructions} instructions")
    sys.exit(result.status)


@main.command()
@flags.together(click.argument("word", default=""), flags.plain_reporting)
def parts(word: str, style: str | None, report: Path | None) -> None:
    """List the parts whose names hold WORD, or show all that is known of one."""
    reported_plainly(lambda _: api.find_parts(word), parts_text, style, report)


@main.command()
@click.argument("rule", required=False)
def explain(rule: str | None) -> None:
    """Print a rule's meaning and remedy, or a built-in policy. With no name, list them."""
    from casehard.policies.explaining import explain

    show(explain(rule))


@main.command()
@click.argument("kind", type=click.Choice(list(api.RUNTIMES)))
@click.argument("folder", type=click.Path(path_type=Path))
def runtime(kind: str, folder: Path) -> None:
    """Write the C files that a host or kernel is built with into FOLDER."""
    with destinations.together() as batch:
        paths = api.write_runtime(kind, folder)
        batch.announce = lambda: show(as_lines(map(str, paths)))


@main.command()
def schema() -> None:
    """Print the JSON Schema of policy files."""
    from casehard.policies.schema import json_schema

    show(json_schema())
