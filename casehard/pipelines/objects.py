"""`inspect` and `harden` for relocatable AArch64 objects."""

from __future__ import annotations

import json
import os
import re
from dataclasses import replace
from itertools import islice
from pathlib import Path

from casehard.image import destinations
from casehard.image.elf import STB_LOCAL, STT_FUNC
from casehard.image.object_writer import write_object
from casehard.image.objects import ObjectFile
from casehard.image.writers import format_for
from casehard.model import manifest
from casehard.model.errors import InputError, RefusalError
from casehard.model.options import PASSES, SFI, Options
from casehard.passes.sfi.data import CANARY
from casehard.passes.sfi.instructions import GLOBAL_OFFSET_TABLE
from casehard.passes.sfi.pipeline import Confined, Confinement
from casehard.pipelines.account import LOST_DEBUGGING, account, verified
from casehard.pipelines.common import Progress
from casehard.policies.loading import load_policy
from casehard.policies.policy import Policy
from casehard.reports.escaping import printable
from casehard.reports.results import FunctionSummary, Hardening, PolicyError
from casehard.rewriter.a64.lift import lift
from casehard.rewriter.a64.program import Program
from casehard.rewriter.a64.repack import repack
from casehard.rewriter.a64.survey import is_debug_information
from casehard.survey.subject import Subject

_MOST_OBSTACLES = 1000


def _file(subject: Subject) -> ObjectFile:
    assert subject.image.object_file
    return subject.image.object_file


def _usual_name(subject: Subject) -> str:
    return re.sub(r"[^A-Za-z0-9_]", "_", Path(subject.image.name).stem)[:64]


def _confinement(subject: Subject, file: ObjectFile) -> Confinement:
    interface = subject.options.sfi if subject.options.sfi.imports else load_policy(SFI).options.sfi
    if subject.image.section(manifest.SECTION):
        raise RefusalError(0, "casehard has already rewritten this object", "harden the original")
    return Confinement(file, replace(interface, name=interface.name or _usual_name(subject)))


def _summaries(program: Program) -> tuple[FunctionSummary, ...]:
    return tuple(
        FunctionSummary(program.file.address_of(f.start), 4 * len(f.nodes), f.name, f.is_address_taken, f.is_declared)
        for f in program.functions
    )


def survey(subject: Subject) -> tuple[tuple[FunctionSummary, ...], list[RefusalError]]:
    """The functions, and what stands in the way of the pass `sfi`."""
    file, functions = _file(subject), tuple[FunctionSummary, ...]()
    try:
        functions = _summaries(lift(file))
        confinement = _confinement(subject, file)
        if not (obstacles := list(islice(confinement.obstacles(), _MOST_OBSTACLES))):
            confinement.rewrite()
    except RefusalError as refusal:
        return functions, [refusal]
    except InputError as error:
        return functions, [RefusalError(0, str(error), "correct the policy")]
    return functions, obstacles


def _rewrite(subject: Subject, file: ObjectFile, options: Options) -> Confined:
    if options.plugins or set(options.passes) - {SFI}:
        asked = "give" if tuple(options.passes) == PASSES else "no other pass suits it, so give only"
        remedy = f"{asked} --policy sfi, or a policy that extends it"
        raise InputError(f"{subject.image.name} is an AArch64 object: {remedy}")
    if not options.passes:
        return Confined(repack(lift(file)), {}, [])
    confinement = _confinement(subject, file)
    for obstacle in confinement.obstacles():
        raise obstacle
    return confinement.rewrite()


def _notes(file: ObjectFile) -> list[str]:
    notes = ["the module's signature no longer fits, and was dropped: sign the output again"] if file.is_signed else []
    has_debugging = any(section.name.startswith(".debug") for section in filter(is_debug_information, file.sections))
    return [*notes, LOST_DEBUGGING] if has_debugging else notes


def harden(
    source: Subject, image: str, output: Path, policy: Policy | None, list_gadgets: bool, progress: Progress
) -> Hardening:
    file, name = _file(source), os.fspath(output)
    if format_for(output) != "elf":
        raise InputError(f"cannot write {name}: an object stays an object, so give it a suffix such as .o")
    progress("rewriting")
    confined = _rewrite(source, file, source.options)
    data = write_object(confined.file)
    progress("verifying")
    result = Subject(data, name, source.options)
    found = verified(result, name)
    progress("counting gadgets")
    hardening = replace(
        account(source, result, image, found, found.assumptions, policy, list_gadgets),
        counts=confined.counts,
        notes=(*confined.notes, *_notes(file)),
    )
    if hardening.check and not hardening.check.passed:
        raise PolicyError(hardening)
    destinations.write(output, data)
    return hardening


def starter(subject: Subject) -> str:
    """A policy that lists the object's entries and imports. Only its user can say which arguments are pointers."""
    file, known = _file(subject), load_policy(SFI).options.sfi
    named = [symbol for symbol in file.symbols if symbol.binding != STB_LOCAL and symbol.name.isprintable()]
    entries = {symbol.name for symbol in named if symbol.section and symbol.type == STT_FUNC}
    imports = {symbol.name for symbol in named if not symbol.section and not known.import_named(symbol.name)}
    imports -= {CANARY, GLOBAL_OFFSET_TABLE}

    def rows(names: set[str]) -> list[str]:
        keys = (name if name.isascii() and name.isidentifier() else json.dumps(name) for name in sorted(names))
        return [f"{key} = {{}}" for key in keys]

    return "\n".join([
        f"# A casehard policy for {printable(Path(subject.image.name).name)}. `casehard schema` prints every key.",
        "version = 1",
        f'extends = "{SFI}"',
        "",
        "[sfi]",
        f'name = "{_usual_name(subject)}"',
        "tag = 1  # another for each extension of one host",
        "",
        "# Keep those that the host calls. Grant each pointer: { arguments = [{ index = 0, size-from = 1 }] }",
        "[sfi.entries]",
        *rows(entries),
        "",
        "# Uncomment each, and describe its pointers in the same way. If it takes none: { arguments = [] }",
        "[sfi.imports]",
        *(f"# {row}" for row in rows(imports)),
        "",
    ])  # fmt: skip
