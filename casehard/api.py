"""The pipelines. They neither print nor exit."""

from __future__ import annotations

import gc
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from casehard.gadgets.census import DEFAULT_DEPTH, count, find_gadgets
from casehard.image import files
from casehard.image.elf_reader import read_elf
from casehard.image.elf_writer import write_elf
from casehard.image.image import Image
from casehard.model import manifest
from casehard.model.errors import InputError, RefusalError
from casehard.model.findings import Finding, Status
from casehard.model.options import PASSES, Options
from casehard.passes.thumb.pipeline import rewrite
from casehard.reports.results import FunctionSummary, GadgetCensus, Hardening, Inspection, Obstacle, Verification
from casehard.rewriter.output import drops_debug_information
from casehard.rewriter.program import Function, Program
from casehard.rewriter.thumb.lift import lift
from casehard.verify import rules
from casehard.verify.thumb import verifier
from casehard.verify.verdicts import Derivation, judge

PathLike = str | os.PathLike[str]
Progress = Callable[[str], None]


def _silent(stage: str) -> None:
    """The default for `progress`."""


@contextmanager
def _collecting_rarely() -> Iterator[None]:
    """A lift builds millions of objects that all stay alive, and the collector would keep visiting them."""
    thresholds = gc.get_threshold()
    gc.set_threshold(1_000_000, *thresholds[1:])
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def _architecture(image: Image, given: str | None) -> tuple[str, list[str]]:
    if given is None and image.arch is None:
        return "armv7m", ["the core is ARMv7-M or ARMv7E-M, since the file does not say (--arch)"]
    if given is None and image.arch == "arm":
        raise InputError(
            f"{image.name}: the image is for an A-profile, R-profile or classic ARM core, not for a Cortex-M"
        )
    return given or str(image.arch), []


def _require_hardenable(image: Image, arch: str) -> None:
    start = image.loaded[0].start
    if image.section(manifest.SECTION):
        raise RefusalError(start, "casehard has already rewritten this image", "harden the original")
    if arch == "armv6m":
        reason = "ARMv6-M and ARMv8-M Baseline lack the instructions that the passes add"
        raise RefusalError(start, reason, "if the part has a Cortex-M3 or larger, name it with --arch")


def _derive(image: Image) -> Derivation:
    section = image.section(manifest.SECTION)
    if section is None:
        rule = rules.NO_MANIFEST
        finding = Finding(rule.id, image.loaded[0].start, "", (), "the image has no manifest", rule.remedy, rule.breaks)
        return Derivation(judge([finding], {}), (finding,))
    return verifier.verify(image, manifest.Manifest.from_bytes(section.data))


def _verification(name: str, derivation: Derivation) -> Verification:
    """Findings about properties that the image does not claim are left out, unless a claim rests on them."""
    claims = {verdict.name: verdict.claimed for verdict in derivation.verdicts if verdict.claimed}
    met = all(verdict.status.meets(claims[verdict.name]) for verdict in derivation.verdicts if verdict.claimed)
    passed = met and any(claim is not Status.FAILS for claim in claims.values())
    relevant = (
        set(claims)
        if claims and Status.HOLDS not in claims.values()
        else {verdict.name for verdict in derivation.verdicts}
    )
    findings = tuple(finding for finding in derivation.findings if relevant.intersection(finding.breaks))
    return Verification(
        name, passed, derivation.verdicts, findings, derivation.memory, derivation.writable, derivation.assumptions
    )


def _summary(program: Program, function: Function) -> FunctionSummary:
    """The size runs from the entry to the first gap, as a symbol's would."""
    end = function.address
    for span in sorted([*function.code, *function.literals]):
        if span.start <= end + 2 and (span.start in (end, function.address) or end > function.address):
            end = max(end, span.end)
    name = program.image.function_names.get(function.address)
    return FunctionSummary(function.address, end - function.address, name, function.address_taken, function.certain)


@_collecting_rarely()
def inspect(image: PathLike, options: Options | None = None, *, progress: Progress = _silent) -> Inspection:
    """Lifts an image, and reports its functions and whatever would make `harden` refuse it."""
    options, source = options or Options(), files.load(Path(image))
    arch, assumptions = _architecture(source, options.arch)
    program, refusals = None, list[RefusalError]()
    try:
        if source.section(manifest.SECTION) is None:
            progress("lifting")
            program = lift(source, arch)
            refusals += program.obstacles
        _require_hardenable(source, arch)
        if program and not refusals:
            progress("trying the passes")
            assumptions += rewrite(program, options, arch).assumptions
    except RefusalError as refusal:
        refusals.append(refusal)
    functions = {**program.handlers, **program.functions} if program else {}
    return Inspection(
        image=str(image),
        arch=arch,
        loaded=tuple(source.loaded),
        hardened=source.section(manifest.SECTION) is not None,
        vector_table=program.vector_table if program else None,
        functions=tuple(_summary(program, functions[address]) for address in sorted(functions) if program),
        obstacles=tuple(Obstacle(refusal.address, refusal.reason, refusal.remedy) for refusal in refusals),
        assumptions=tuple(assumptions),
    )


@_collecting_rarely()
def harden(
    image: PathLike, output: PathLike, options: Options | None = None, *, progress: Progress = _silent
) -> Hardening:
    """Rewrites an image, verifies the new file's bytes, and only then writes it to `output`.

    Raises InputError for a file or option that cannot be used, and RefusalError for firmware that
    cannot be hardened safely. Either way, an existing `output` stays as it was.
    """
    options, source = options or Options(), files.load(Path(image))
    files.check_image_destination(Path(output), Path(image))
    if options.arch is None and source.arch == "arm":
        raise RefusalError(
            source.loaded[0].start, "the image is not for a Cortex-M core", "give an ARMv7-M or ARMv8-M image"
        )
    arch, assumptions = _architecture(source, options.arch)
    _require_hardenable(source, arch)
    progress("lifting")
    program = lift(source, arch)
    if program.obstacles:
        raise program.obstacles[0]
    progress("rewriting")
    rewritten = rewrite(program, options, arch)
    data = write_elf(rewritten.image)

    progress("verifying")
    result = read_elf(data, Path(output).name)
    derivation = _derive(result)
    verification = _verification(str(output), derivation)
    fatal = (
        verification.findings
        if options.passes
        else [finding for finding in derivation.findings if finding.rule == rules.UNKNOWN_CODE.id]
    )
    if fatal or (options.passes and not verification.passed):
        first = (fatal or derivation.findings)[0]
        reason = (
            f"the output fails verification there, in {first.function or 'added code'}: {first.message} ({first.rule})"
        )
        raise RefusalError(
            first.address, reason, "leave out a pass, or report this image as one that casehard mishandles"
        )

    progress("counting gadgets")
    before, after = count(find_gadgets(source, None)), count(find_gadgets(result, derivation))
    files.write_atomically(Path(output), data)
    notes = ["the debug information described the old code, and was left out"] * drops_debug_information(source)
    return Hardening(
        image=str(image),
        output=str(output),
        arch=arch,
        passes=tuple(name for name in PASSES if name in options.passes),
        counts=rewritten.counts,
        flash_before=sum(span.size for span in source.loaded),
        flash_after=sum(span.size for span in result.loaded),
        gadgets_before=before,
        gadgets_after=after,
        verification=verification,
        assumptions=(*assumptions, *rewritten.assumptions, *(derivation.assumptions[2:] if options.passes else ())),
        notes=(*notes, *program.notes),
    )


def verify(image: PathLike, *, progress: Progress = _silent) -> Verification:
    """Derives the five properties from an image's bytes, and compares them with what its manifest claims."""
    source = files.load(Path(image))
    progress("verifying")
    return _verification(str(image), _derive(source))


def gadgets(
    image: PathLike, *, depth: int = DEFAULT_DEPTH, arch: str | None = None, progress: Progress = _silent
) -> GadgetCensus:
    """Lists the gadgets of up to `depth` instructions. What is reachable follows from the verifier alone."""
    source = files.load(Path(image))
    _architecture(source, Options(arch=arch).arch)
    progress("verifying")
    derivation = _derive(source)
    progress("scanning")
    found = find_gadgets(source, derivation, depth)
    return GadgetCensus(str(image), depth, count(found), tuple(found))
