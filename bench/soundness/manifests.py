"""Edits a hardened image's manifest, and holds what the verifier makes of it against what the routines' bytes do.

An edit gives a number a boundary value, or puts one routine at the address of another. The routines are assembled
again, as a forger would do. If the verifier accepts the result, its checks are run in Unicorn.
"""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from unicorn import arm_const, riscv_const, unicorn_const

from bench.soundness.cores import PAGE
from bench.soundness.emulator import Fault, emulator
from casehard.image.elf_writer import write_elf
from casehard.image.files import load
from casehard.image.image import Image
from casehard.isa.instruction import EncodingError
from casehard.isa.riscv import registers as riscv
from casehard.isa.riscv.assembler import Block as RiscVBlock
from casehard.isa.riscv.core import Core as RiscVCore
from casehard.isa.thumb import registers as thumb
from casehard.isa.thumb.armv6m_assembler import Armv6mBlock
from casehard.isa.thumb.assembler import Block
from casehard.isa.thumb.core import Core
from casehard.isa.thumb.system import PRIVATE_BUS
from casehard.model.errors import InputError
from casehard.model.manifest import SECTION, Manifest, Routine
from casehard.model.options import Options
from casehard.model.ranges import ADDRESS_SPACE, Range, align_down, align_up, covered, merged
from casehard.parts.image_file import ImageFile
from casehard.runtime import riscv as riscv_routines
from casehard.runtime import thumb as thumb_routines
from casehard.runtime.listing import VIOLATIONS, Role, Target, with_role
from casehard.verify.entry import verify
from casehard.verify.results import Derivation

_WORD = ADDRESS_SPACE - 1
_BOUNDARIES = (0, 1, 2, 256, 257, 1 << 31, _WORD - 3, _WORD, ADDRESS_SPACE)
_CHECKS = (Role.STORE_CHECK, Role.CALL_CHECK, Role.LOOKUP)
_BACK, _MOST_STEPS = 0x7654_3210, 400  # where a store check returns to


@dataclass
class Tally:
    edited: int = 0
    accepted: int = 0
    differences: list[str] = field(default_factory=list)


def _target(manifest: Manifest) -> Target[Any]:
    if manifest.arch == "rv32":
        return riscv_routines.target(32, manifest.memory)
    return thumb_routines.target(Core.of(manifest.arch, manifest.isolation), manifest.memory)


def _assembled(manifest: Manifest, routine: Routine) -> bytes:
    items = _target(manifest).assemble(routine.name, routine.parameters)
    symbols: dict[Any, int] = {other.name: other.address for other in manifest.routines}
    if manifest.arch == "rv32":
        core = RiscVCore.least(32, bool(routine.parameters["compressed"]))
        return RiscVBlock(items, core).encode(routine.address, symbols)
    return (Armv6mBlock if manifest.arch == "armv6m" else Block)(items).encode(routine.address, symbols)


class Forger:
    """Makes the edits of one image, which has inline checks and no kernel."""

    def __init__(self, path: Path) -> None:
        self.image = load(path)
        section = self.image.section(SECTION)
        self.manifest = manifest = Manifest.from_bytes(section.data if section else b"")
        memory = manifest.memory
        spans = [*memory.flash, *memory.ram, memory.stack, *memory.protected, *self.image.loaded]
        self.edges = sorted({edge + step & _WORD for at in spans for edge in (at.start, at.end) for step in (-4, 0, 4)})

    def _value(self, chance: random.Random) -> int:
        return chance.choice(_BOUNDARIES if chance.random() < 0.6 else self.edges)

    def _other_parameter(self, manifest: Manifest, chance: random.Random) -> tuple[Manifest, str]:
        candidates = with_role(manifest.routines, *_CHECKS) if chance.random() < 0.8 else manifest.routines
        old, name = chance.choice([(routine, name) for routine in candidates for name in routine.parameters])
        new = replace(old, parameters=old.parameters | {name: (value := self._value(chance))})
        routines = tuple(new if routine is old else routine for routine in manifest.routines)
        return replace(manifest, routines=routines), f"{name} of {old.name} is {value:#x}"

    def _other_map(self, manifest: Manifest, chance: random.Random) -> tuple[Manifest, str]:
        name = chance.choice(("stack", "guard", "shadow", "records", "ram", "flash", "devices"))
        old, value = getattr(manifest.memory, name), self._value(chance)
        first = (old[0] if old else Range(0, 0)) if isinstance(old, tuple) else old
        span = Range(*sorted((value, chance.choice((first.start, first.end)))))
        changed: dict[str, Any] = {name: (span, *old[1:]) if isinstance(old, tuple) else span}
        return replace(manifest, memory=replace(manifest.memory, **changed)), f"{name} is {span}"

    def _colliding_routine(self, manifest: Manifest, chance: random.Random) -> tuple[Manifest, str]:
        """Adds or moves a routine. One that is added takes only the least of values."""
        listing, under = chance.choice(_target(manifest).listings), chance.choice(manifest.routines)
        name = listing.key.partition("/")[2]
        least = dict.fromkeys((entry.partition("=")[0] for entry in listing.declared(".parameters")), 0)
        old = next((routine for routine in manifest.routines if routine.name == name), None)
        new = Routine(name, under.address, old.parameters if old else least | {"compressed": 1})
        routines = (*(routine for routine in manifest.routines if routine is not old), new)
        templates = manifest.templates | {listing.key: listing.template}
        return replace(manifest, routines=routines, templates=templates), f"{name} lies at {under.name}"

    def edited(self, number: int) -> tuple[Manifest, str]:
        """Returns the manifest after one or two edits, and what those were."""
        chance, manifest, edits = random.Random(number), self.manifest, []
        for _ in range(chance.choice((1, 1, 2))):
            edit = chance.choice(
                (self._other_parameter, self._other_parameter, self._other_map, self._colliding_routine)
            )
            manifest, text = edit(manifest, chance)
            edits.append(text)
        return manifest, " and ".join(edits)

    def forged(self, manifest: Manifest) -> Image:
        """Returns the image with this manifest, and with the bytes that its routines should then have."""
        segments = [(segment, bytearray(segment.data)) for segment in self.image.segments]
        for routine in (routine for routine in manifest.routines if routine not in self.manifest.routines):
            with suppress(KeyError, EncodingError):
                code = _assembled(manifest, routine)
                for segment, data in segments:
                    if segment.loaded.covers(Range(routine.address, routine.address + len(code))):
                        data[(start := routine.address - segment.load_address) : start + len(code)] = code
        text = manifest.to_bytes()
        return replace(
            self.image,
            segments=tuple(replace(segment, data=bytes(data)) for segment, data in segments),
            sections=tuple(
                replace(section, data=text, size=len(text)) if section.name == SECTION else section
                for section in self.image.sections
            ),
        )


class _Checks:
    """Runs the store checks and the call checks of an image."""

    def __init__(self, image: Image, manifest: Manifest) -> None:
        self._manifest, self._is_riscv = manifest, manifest.arch == "rv32"
        self._cpu = emulator(self._is_riscv)
        self._exit: int | None = None
        spans = [*image.loaded, manifest.memory.stack]
        for span in merged(Range(align_down(span.start, PAGE), align_up(span.end, PAGE)) for span in spans):
            self._cpu.mem_map(span.start, span.size)
        for span in image.loaded:
            self._cpu.mem_write(span.start, image.read(span.start, span.size))
        checks = with_role(manifest.routines, *_CHECKS)
        self._inside = [Range(0, len(_assembled(manifest, check))).shifted(check.address) for check in checks]
        self._cpu.hook_add(unicorn_const.UC_HOOK_CODE, self._arrive)
        self._cpu.hook_add(unicorn_const.UC_HOOK_MEM_FETCH_UNMAPPED, lambda _cpu, _kind, at, *_: self._arrive(_cpu, at))

    def _arrive(self, _cpu: Any, address: int, *_: Any) -> bool:
        if self._exit is None and not any(address in span for span in self._inside):
            self._exit = address
            self._cpu.emu_stop()
        return False

    def _run(self, routine: Routine, registers: dict[int, int]) -> int | None:
        """Returns where the routine leads, or None if that is a violation or a fault."""
        names, prefix = (riscv_const, "UC_RISCV_REG_X") if self._is_riscv else (arm_const, "UC_ARM_REG_R")
        sp = {riscv.SP if self._is_riscv else thumb.SP: self._manifest.memory.stack.end}
        for number, value in (sp | registers).items():
            self._cpu.reg_write(getattr(names, f"{prefix}{number}"), value & _WORD)
        self._exit = None
        with suppress(Fault):
            self._cpu.emu_start(routine.address | (0 if self._is_riscv else 1), _WORD, count=_MOST_STEPS)
        refusals = {refusal.address for refusal in with_role(self._manifest.routines, *VIOLATIONS)}
        return None if self._exit in refusals else self._exit

    def passes_store(self, routine: Routine, span: Range) -> bool:
        if self._is_riscv:
            first, last, link, _ = riscv_routines.store_check_registers(routine.name)
            return self._run(routine, {first: span.start, last: span.end - 1, link: _BACK}) == _BACK
        registers = {thumb_routines.WRITABLE_ADDRESS: span.start, thumb_routines.WRITABLE_SIZE: span.size}
        return self._run(routine, registers | {thumb.LR: _BACK | 1}) == _BACK

    def callee(self, routine: Routine, pointer: int) -> int | None:
        if self._is_riscv:
            return self._run(routine, {riscv.T1: pointer})
        return self._run(routine, {thumb_routines.CHECKS[routine.name]: pointer | 1})


def _differences(forger: Forger, image: Image, manifest: Manifest, derived: Derivation) -> Iterator[str]:
    checks, original = _Checks(image, manifest), forger.manifest
    closed = [*original.memory.secret, *image.loaded]
    numbers = {value for routine in manifest.routines for value in routine.parameters.values()}
    probes: Sequence[int] = sorted({*forger.edges, *(number + step & _WORD for number in numbers for step in (-4, 0))})
    for routine in with_role(manifest.routines, Role.STORE_CHECK):
        for span in (Range(probe, probe + 4) for probe in probes):
            is_harmless = covered(span, [*derived.writable, PRIVATE_BUS]) and not any(map(span.overlaps, closed))
            if not is_harmless and checks.passes_store(routine, span):
                yield f"{routine.name} passes a store to {span}"
    entries = derived.reach.entries if derived.reach else frozenset()
    for routine in with_role(manifest.routines, Role.CALL_CHECK):
        for pointer in (*probes, *(pin + step for pin in original.pins for step in (0, 2))):
            if (callee := checks.callee(routine, pointer)) is not None and callee not in entries:
                yield f"{routine.name} lets a pointer call {callee:#x}"


def _accepted(image: Image) -> Derivation | None:
    try:
        judgement = verify(ImageFile(write_elf(image), "edited.elf", Options(), trusts_manifest=True))
    except InputError:
        return None
    return None if judgement.findings else judgement.derivation


def compare(path: Path, numbers: range) -> Tally:
    """Makes the edits with these numbers to a hardened image."""
    forger, tally = Forger(path), Tally()
    if (unedited := _accepted(forger.image)) is None:
        raise InputError(f"{path} does not verify as it is")
    for number in numbers:
        manifest, edits = forger.edited(number)
        image = forger.forged(manifest)
        tally.edited += 1
        if derived := _accepted(image):
            tally.accepted += 1
            # The firmware's own code is the same, so all that could run before still can.
            lost = (f"{address:#x} is no longer walked" for address in sorted(unedited.walked - derived.walked))
            if found := next(lost, None) or next(_differences(forger, image, manifest, derived), None):
                tally.differences.append(f"edit {number}: if {edits}, {found}")
    return tally
