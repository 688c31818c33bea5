"""Checks that the part gets the bytes that were verified, and starts where the verifier did, whatever programs it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from casehard.image.image import Image
from casehard.image.raw import ERASED
from casehard.isa.instruction import Flow, Instruction
from casehard.isa.riscv.core import Core
from casehard.isa.riscv.decode import decode
from casehard.model.findings import Finding, Status
from casehard.model.manifest import FIRST_RELEASE
from casehard.model.options import RISC_V
from casehard.model.ranges import Range, common
from casehard.parts.image_file import ImageFile
from casehard.verify import rules
from casehard.verify.findings import finding
from casehard.verify.results import Derivation

_MOST_STEPS = 32
_SHORTEST_TABLE = 4  # of vectors, which are jumps on RISC-V
_RESET_SLOT = 4


def _filled(image: Image, gaps: list[Range], filler: bytes) -> Image:
    segments = []
    for segment in image.segments:
        data, start = bytearray(segment.data), segment.load_address
        for gap in common([segment.loaded], gaps):
            data[gap.start - start : gap.end - start] = filler * gap.size
        segments.append(replace(segment, data=bytes(data)))
    return replace(image, segments=tuple(segments))


def _on_bytes(file: ImageFile, derivation: Derivation, derive: Callable[[Image], Derivation]) -> Iterator[Finding]:
    """Yields a finding for each range on which segments and sections disagree.

    Release 0.1 kept the original's gaps between sections, where objcopy writes zeros and gdb leaves flash erased. They
    are accepted if the verdict is the same with either.
    """
    image, faults = file.image, file.image.disagreements
    if image.gaps and file.manifest and file.manifest.release == FIRST_RELEASE:
        others = (_filled(image, image.gaps, filler) for filler in (b"\0", ERASED))
        if all(other == image or derive(other).verdicts == derivation.verdicts for other in others):
            faults = tuple(fault for fault in faults if not fault.is_gap)
    for fault in faults:
        yield finding(rules.AMBIGUOUS_FILE, fault.span.start, fault.cause)


def _route(image: Image, core: Core, address: int) -> Iterator[tuple[int, Instruction, int | None]]:
    """Yields the instructions that must run from an address on, each with its target if it is a jump or a call."""
    known, mask = {0: 0}, (1 << core.xlen) - 1
    for _ in range(_MOST_STEPS):
        if (found := decode(image.read(address, 4), core)) is None:
            return
        immediate, target = found.imm or 0, None
        if found.name == "jal":
            target = address + immediate & mask
        elif found.name == "jalr" and found.n in known:
            target = known[found.n] + immediate & mask - 1
        yield address, found, target
        if target is None and found.flow is not Flow.NEXT:
            return
        base = {"lui": 0, "auipc": address, "addi": known.get(found.n)}.get(found.name)
        known = {number: value for number, value in known.items() if not (number and found.writes >> number & 1)}
        if base is not None and found.d:
            known[found.d] = base + immediate
        address = address + found.size if target is None else target


def _leading_jumps(image: Image, core: Core, start: int) -> list[int]:
    """Returns the addresses that control passes from `start` until it does more than jump."""
    passed = [start]
    for address, found, target in _route(image, core, start):
        if target is None and found.name not in ("lui", "auipc", "addi"):
            break
        if target is not None or found.d == 0:
            passed.append(address + found.size if target is None else target)
    return passed


def _jumps_past_entry(image: Image, core: Core, start: int, derivation: Derivation) -> bool:
    """Returns whether the first word of flash is start-up code that never comes to the entry.

    On a part that starts elsewhere, it is a header, a table of vectors, or an ordinary function.
    """
    slots = (next(_route(image, core, start + 4 * number), None) for number in range(_SHORTEST_TABLE))
    if all(slot and slot[2] is not None for slot in slots):
        return False
    route = list(_route(image, core, start))
    targets = [target for _, _, target in route if target is not None]
    if not targets or not image.read(targets[0], 1) or any(address == image.entry for address, _, _ in route):
        return False
    return start not in derivation.walked or route[0][2] is not None


def _other_starts(file: ImageFile, core: Core, derivation: Derivation) -> list[int]:
    """Returns the first words of flash that do not lead straight to a RISC-V image's entry."""
    image = file.image
    if file.options.entry is not None:  # the user has said where the part starts
        starts = {file.options.entry}
    elif derivation.monitor:
        starts = {derivation.monitor.parties[0].flash.start}
    else:
        starts = {image.loaded[0].start, *(span.start for span in image.loaded if image.entry in span)}
    if file.masking:  # it cannot be decoded here
        return sorted(starts - {image.entry})
    of_entry = set(_leading_jumps(image, core, image.entry))
    return [start for start in sorted(starts) if of_entry.isdisjoint(_leading_jumps(image, core, start))]


def _on_start(file: ImageFile, derivation: Derivation) -> tuple[list[Finding], list[str]]:
    """Returns the findings and the assumptions on where the image starts. A debugger takes the entry for that."""
    image, findings, assumptions = file.image, [], []
    entry = f"the file's entry is {image.entry:#010x}"
    if file.arch in RISC_V:
        core = Core.least(int(file.arch[2:]), compressed=True)
        for start in _other_starts(file, core, derivation):
            if not file.masking and _jumps_past_entry(image, core, start, derivation):
                message = f"{entry}, and the first word of flash jumps past it"
                findings.append(finding(rules.AMBIGUOUS_FILE, start, message))
            else:
                assumptions.append(f"the part starts at {image.entry:#010x}, and not at {start:#010x} (--entry)")
    elif file.manifest:
        slot = file.manifest.vectors.start + _RESET_SLOT
        if (reset := image.number(slot) or 0) | 1 != image.entry | 1:
            findings.append(finding(rules.AMBIGUOUS_FILE, slot, f"{entry}, and the reset vector is {reset:#010x}"))
    return findings, assumptions


def as_programmed(file: ImageFile, derive: Callable[[Image], Derivation]) -> Derivation:
    """Returns what `derive` finds in the file's image. No property stands if a part might get or run anything else."""
    derivation = derive(file.image)
    if not file.is_rewritten or file.image.object_file:
        return derivation
    findings = list(_on_bytes(file, derivation, derive))
    if any(verdict.status is not Status.FAILS for verdict in derivation.verdicts):
        on_start, assumptions = _on_start(file, derivation)
        findings += on_start
        derivation = replace(derivation, assumptions=(*derivation.assumptions, *assumptions))
    if not findings:
        return derivation
    verdicts = tuple(replace(verdict, status=Status.FAILS, conditions=()) for verdict in derivation.verdicts)
    return replace(derivation, verdicts=verdicts, findings=(*findings, *derivation.findings))
