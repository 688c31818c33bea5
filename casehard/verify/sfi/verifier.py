"""Derives the confinement of a relocatable object, before anything is linked or loaded."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from casehard.image.image import Image
from casehard.image.objects import STB_LOCAL, ObjectFile
from casehard.isa.a64.decode import decode, text_of
from casehard.isa.instruction import Flow
from casehard.model import manifest as image_manifest
from casehard.model.findings import SFI_PROPERTIES, Finding, Rule, Status, Verdict
from casehard.model.interface import Crossing, Interface
from casehard.runtime.sfi import conventions
from casehard.runtime.sfi.manifest import ObjectManifest
from casehard.runtime.sfi.sections import TEXT, own_sections
from casehard.verify import rules
from casehard.verify.sfi import structure
from casehard.verify.sfi.walk import Walk
from casehard.verify.verdicts import Derivation, Reach

_OF_THE_HOST = (
    "the host links casehard's runtime, checks tags at once, and maps all memory as tagged and devices out of reach",
    "each import uses only what the policy says of it, and a grant opens whole granules of 16 bytes",
)


def _finding(rule: Rule, address: int, message: str, function: str = "", text: str = "") -> Finding:
    return Finding(rule.id, address, function, (text,) if text else (), message, rule.remedy, rule.breaks)


def _failed(findings: list[Finding]) -> Derivation:
    return Derivation(
        tuple(Verdict(name, Status.FAILS, Status.CONDITIONAL) for name in SFI_PROPERTIES), tuple(findings)
    )


def _is_like(found: Crossing, wanted: Crossing | None) -> bool:
    return wanted is not None and (set(found.pointers), found.stack_arguments) == (
        set(wanted.pointers),
        wanted.stack_arguments,
    )


def _differences(found: Interface, wanted: Interface) -> Iterator[str]:
    """What the object lets cross, and the policy does not."""
    for crossing in found.imports:
        if not _is_like(crossing, wanted.import_named(crossing.name)):
            yield f"the import {crossing.name}"
    for crossing in found.entries:
        unlisted = None if wanted.entries else Crossing(name=crossing.name)
        if not _is_like(crossing, wanted.entry_named(crossing.name) or unlisted):
            yield f"the entry {crossing.name}"
    shapes = {(shape.name, shape.size, *shape.pointers) for shape in wanted.types}
    yield from (f"the type {s.name}" for s in found.types if (s.name, s.size, *s.pointers) not in shapes)
    yield from (f"the device {span}" for span in found.devices if span not in wanted.devices)


def _walked_findings(image: Image, walk: Walk) -> Iterator[Finding]:
    starts = sorted(image.function_names, reverse=True)
    for offset, (rule, message) in sorted(walk.complaints.items()):
        while starts[1:] and starts[-2] <= offset:
            starts.pop()
        function = image.function_names[starts[-1]] if starts else ""
        is_code = offset in walk.walked
        yield _finding(rule, offset, message, function, text_of(walk.words[offset // 4], offset) if is_code else "")


def _reach(walk: Walk, manifest: ObjectManifest) -> Reach:
    entries, cases = {entry.code for entry in manifest.entries}, set[int]()
    for start, end in walk.tables:
        for offset in range(start, end, 4):
            operation = decode(walk.words[offset // 4])
            landing = offset + (operation.distance or 0) * (operation.flow is Flow.JUMP)
            (entries if start == manifest.slots else cases).update((offset, landing))
    return Reach(frozenset(entries), frozenset(cases), resumptions=frozenset(walk.return_sites))


def _exported_data(file: ObjectFile) -> list[str]:
    own = set(own_sections(file))
    names = sorted(symbol.name for symbol in file.symbols if symbol.binding != STB_LOCAL and symbol.section in own)
    shown = ", ".join(names[:8]) + f" and {len(names) - 8} more" * (len(names) > 8)
    return [f"the host distrusts the variables that the extension exports: {shown}"] * bool(names)


def verify(image: Image, file: ObjectFile, wanted: Interface) -> Derivation:
    """Where `wanted` lists entries, the object must match it. Otherwise, what it adds is a condition."""
    stored = image.section(image_manifest.SECTION)
    text, tables = file.index_of(TEXT), file.index_of(conventions.TABLE_SECTION)
    if stored is None or text is None or tables is None:
        failed = _failed([_finding(rules.NOT_CONFINED, 0, "the object has no wrappers and no manifest")])
        return replace(failed, verdicts=tuple(replace(verdict, claimed=None) for verdict in failed.verdicts))
    manifest = ObjectManifest.from_bytes(stored.data)
    findings = [_finding(rules.OPEN_INTERFACE, 0, fault) for fault in structure.faults(file, manifest, text, tables)]
    extras = list(_differences(manifest.interface, wanted))
    if wanted.entries:
        findings += [_finding(rules.OPEN_INTERFACE, 0, f"{extra} is not as the policy has it") for extra in extras]
    walk = Walk(file, text, own_sections(file), manifest.interface.tag)
    walk.run(entry.code for entry in manifest.entries)
    if findings := [*findings, *_walked_findings(image, walk)]:
        return _failed(findings)
    conditions = (f"the host means to allow {', '.join(extras)}",) if extras else ()
    status = Status.CONDITIONAL if extras else Status.HOLDS
    return Derivation(
        tuple(Verdict(name, status, Status.CONDITIONAL, conditions) for name in SFI_PROPERTIES),
        (),
        assumptions=(*_OF_THE_HOST, *_exported_data(file)),
        reach=_reach(walk, manifest),
        walked=frozenset(walk.walked),
    )
