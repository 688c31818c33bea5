"""Picks the lifter for an architecture. Each is imported when it is needed."""

from __future__ import annotations

from casehard.image.image import Image
from casehard.model.errors import InputError
from casehard.model.evidence import Evidence
from casehard.model.exempt import ExemptCode
from casehard.model.options import RISC_V
from casehard.rewriter.left_out import leave_out
from casehard.rewriter.lifting.bare_image import with_sections
from casehard.rewriter.program import Program
from casehard.rewriter.rom_calls import called_rom


def lift(image: Image, arch: str, exempt: ExemptCode | None = None, evidence: Evidence | None = None) -> Program:
    exempt = exempt or ExemptCode()
    for span in exempt.external:
        if any(span.overlaps(part.loaded) or span.overlaps(part.running) for part in image.segments):
            raise InputError(f"trusted.external: {span} overlaps the image; trusted.unhardened leaves out its own code")
    program = _lift(image, arch, exempt, evidence or Evidence())
    if (with_rom := exempt.with_external(called_rom(program, exempt.rom))).external != tuple(exempt.external):
        program = _lift(image, arch, with_rom, evidence or Evidence())
    if exempt.unhardened:
        leave_out(program, exempt)
    return program


def _lift(image: Image, arch: str, exempt: ExemptCode, evidence: Evidence) -> Program:
    image = image if image.format == "elf" else with_sections(image, arch)
    if arch in RISC_V:
        from casehard.rewriter.riscv import lift as riscv

        return riscv.lift(image, arch, exempt, evidence)
    from casehard.rewriter.thumb import lift as thumb

    return thumb.lift(image, arch, exempt, evidence)
