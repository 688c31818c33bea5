"""Derives the confinement of a relocatable object, before anything is linked or loaded."""

from __future__ import annotations

from collections.abc import Iterator

from casehard.image.elf import STB_LOCAL
from casehard.image.image import Image
from casehard.image.objects import ObjectFile
from casehard.isa.a64.decode import decode, text_of
from casehard.isa.instruction import Flow
from casehard.model import manifest as image_manifest
from casehard.model.findings import SFI_PROPERTIES, Finding, Status, Verdict
from casehard.model.interface import Crossing, Interface
from casehard.runtime.sfi import conventions
from casehard.runtime.sfi.manifest import ObjectManifest
from casehard.runtime.sfi.sections import TEXT, own_sections
from casehard.verify import rules
from casehard.verify.findings import finding
from casehard.verify.results import Derivation, Reach
from casehard.verify.sfi import structure
from casehard.verify.sfi.walk import Walk

_OF_THE_HOST = (
    "the host links casehard's runtime, checks tags at once, and maps all memory as tagged and devices out of reach",
    "each import uses only what the policy says of it, and a grant opens whole granules of 16 bytes",
)


def _failed(findings: list[Finding], claimed: Status | None = Status.CONDITIONAL) -> Derivation:
    return Derivation(tuple(Verdict(name, Status.FAILS, claimed) for name in SFI_PROPERTIES), tuple(findings))


def _is_like(found: Crossing, wanted: Crossing | None) -> bool:
    same_pointers = wanted and set(found.pointers) == set(wanted.pointers)
    return bool(wanted and same_pointers and found.stack_arguments == wanted.stack_arguments)


def _differences(found: Interface, wanted: Interface) -> Iterator[str]:
    """Yields what the object lets cross, and the policy does not."""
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
    for offset, (rule, message) in sorted(walk.broken.items()):
        while starts[1:] and starts[-2] <= offset:
            starts.pop()
        function = image.function_names[starts[-1]] if starts else ""
        listing = (text_of(walk.words[offset // 4], offset),) if offset in walk.walked else ()
        yield finding(rule, offset, message, function, listing)


def _reach(walk: Walk, manifest: ObjectManifest) -> Reach:
    entries, cases = {entry.code for entry in manifest.entries}, set[int]()
    for start, end in walk.tables:
        for offset in range(start, end, 4):
            operation = decode(walk.words[offset // 4])
            landing = offset + (operation.distance or 0) if operation.flow is Flow.JUMP else offset
            (entries if start == manifest.slots else cases).update((offset, landing))
    return Reach(frozenset(entries), frozenset(cases), resumptions=frozenset(walk.return_sites))


def _exported_data(file: ObjectFile) -> list[str]:
    own = set(own_sections(file))
    names = sorted(symbol.name for symbol in file.symbols if symbol.binding != STB_LOCAL and symbol.section in own)
    shown = ", ".join(names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")
    return [f"the host distrusts the variables that the extension exports: {shown}"] if names else []


def verify(image: Image, file: ObjectFile, wanted: Interface) -> Derivation:
    """Verifies an object. If `wanted` lists entries, it must match them. Otherwise, what it adds is a condition."""
    stored = image.section(image_manifest.SECTION)
    text, tables = file.index_of(TEXT), file.index_of(conventions.TABLE_SECTION)
    if stored is None or text is None or tables is None:
        return _failed([finding(rules.NOT_CONFINED, 0, "the object has no wrappers and no manifest")], claimed=None)
    manifest = ObjectManifest.from_bytes(stored.data)
    findings = [finding(rules.OPEN_INTERFACE, 0, fault) for fault in structure.faults(file, manifest, text, tables)]
    extras = list(_differences(manifest.interface, wanted))
    if wanted.entries:
        findings += [finding(rules.OPEN_INTERFACE, 0, f"{extra} is not as the policy has it") for extra in extras]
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
