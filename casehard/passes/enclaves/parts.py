"""Prepares the kernel and each enclave: rewrites or hardens it, and gives it one run of flash."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from typing import cast

from casehard.image.elf import SHF_ALLOC
from casehard.image.image import MOST_LOADED, Image
from casehard.isa.riscv.core import Core
from casehard.isa.riscv.decode import decode
from casehard.isa.riscv.registers import SP
from casehard.model import manifest
from casehard.model.enclaves import TIMER_SIZE, Party, System
from casehard.model.errors import PolicyKeyError
from casehard.model.exempt import ExemptCode
from casehard.model.options import CHECKS, Options
from casehard.model.ranges import ADDRESS_SPACE, Range, align_down, align_up, without
from casehard.passes.driver import rewrite
from casehard.passes.enclaves.plans import kernel_csrs
from casehard.passes.enclaves.user_mode import UserMode, closed_stores
from casehard.rewriter.lifters import lift
from casehard.rewriter.riscv.lift import RiscVProgram

TAIL = 8  # for the kernel's jump to the first stage, and for the monitor's look behind an instruction
_MOST_NOTES = 8
_START_UP = 64  # instructions


@dataclass(frozen=True)
class Part:
    """The kernel or an enclave, ready to be joined."""

    party: Party
    image: Image
    flash: Range
    manifest: manifest.Manifest | None = None  # of its hardening
    assumptions: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    counts: dict[str, int] = field(default_factory=dict)


def flash_of(system: System, party: Party, image: Image) -> Range:
    """The one run of flash that a party's image takes. Raises PolicyKeyError if it does not suit the policy."""
    start, end = image.loaded[0].start, align_up(image.loaded[-1].end, 4) + TAIL
    if end - start > MOST_LOADED or Range(start, end).overlaps(party.ram):
        extent = f"from {start:#010x} to {image.loaded[-1].end:#010x}"
        problem = f"{image.name} loads {extent}; link it into one run of flash"
        raise PolicyKeyError(party.key("image"), problem)
    if image.entry not in Range(start, end):
        raise PolicyKeyError(party.key("image"), f"{image.name} starts at {image.entry:#010x}, outside its flash")
    # A linker may give a segment that holds only zeros a size that spans flash and RAM, so sections come first.
    used = [section.span for section in image.sections if section.flags & SHF_ALLOC]
    for span in without(used or [segment.running for segment in image.segments], [Range(start, end), party.ram]):
        raise PolicyKeyError(party.key("ram"), f"{image.name} uses RAM at {span}, which this leaves out")
    return Range(align_down(start, system.grain), align_up(end, system.grain))


def _first_sp(image: Image, arch: str) -> int | None:
    """The first sp, if start-up begins with the usual `la sp`. It only decodes: an unhardened enclave need not lift."""
    core, address, sp = Core.least(int(arch[2:]), compressed=True), image.entry, None
    for _ in range(_START_UP):
        if (found := decode(image.read(address, 4), core)) is None:
            break
        if sp is not None:
            adds_to_sp = (found.name, found.d, found.n) == ("addi", SP, SP)
            return (sp + (found.imm or 0) if adds_to_sp else sp) % ADDRESS_SPACE
        if found.d == SP and found.name in ("lui", "auipc"):
            sp = (found.imm or 0) + (address if found.name == "auipc" else 0)
        address += (found.imm or 0) if found.name == "jal" else found.size
    return None


def _require_own_stack(party: Party, image: Image, sp: int | None) -> None:
    """Requires the stack to lie in the party's RAM. Elsewhere it would fault, or show its frames to others."""
    if sp and sp - 1 not in party.ram:
        raise PolicyKeyError(party.key("ram"), f"the stack of {image.name} ends at {sp:#010x}, outside")


def _about(party: Party, texts: list[str]) -> list[str]:
    """The notes, with the party's name in front and without `harden`'s options, which `enclave` does not have."""
    return [f"{party.name}: {re.sub(r' .--[a-z-]+.$', '', text)}" for text in texts]


def _lifted(system: System, party: Party, image: Image, arch: str) -> tuple[RiscVProgram, list[str]]:
    """The lifted program, and a note for each store to a fixed address that will fault."""
    program = cast("RiscVProgram", lift(image, arch, ExemptCode()))
    for obstacle in program.obstacles:
        raise obstacle
    _require_own_stack(party, image, program.initial_sp)
    timer = Range(system.mtimecmp, system.mtimecmp + TIMER_SIZE)
    closed = closed_stores(program, [party.ram, *party.devices, *system.buffers_of(party), timer])[:_MOST_NOTES]
    notes = [f"{party.name} has a store to {span}, which will fault unless its devices list it" for span in closed]
    return program, notes


def kernel_part(system: System, image: Image, arch: str, target: Options) -> Part:
    """Rewrites the kernel for user mode."""
    party = system.parties[0]
    program, notes = _lifted(system, party, image, arch)
    notes += _about(party, program.notes)  # those that follow are about hardening
    user_mode = UserMode(program, kernel_csrs(system).start)
    options = Options(passes=(), flash=target.flash, spare_flash=target.spare_flash, ram=[party.ram])
    rewritten = rewrite(program, options, arch, [user_mode])
    flash, assumptions = flash_of(system, party, rewritten.image), _about(party, rewritten.assumptions)
    return Part(party, rewritten.image, flash, None, assumptions, notes, dict(user_mode.counts))


def enclave_part(system: System, party: Party, image: Image, arch: str) -> Part:
    """Hardens an enclave if the policy says so. Otherwise no byte of it changes."""
    if not party.harden:
        _require_own_stack(party, image, _first_sp(image, arch))
        return Part(party, image, flash_of(system, party, image))
    program, notes = _lifted(system, party, image, arch)
    options = Options(isolation=CHECKS, ram=[party.ram], devices=[*party.devices, *system.buffers_of(party)])
    options = replace(options, stack=party.stack, on_violation="semihost" if system.semihosting else "halt")
    rewritten = rewrite(program, options, arch)
    stored = rewritten.image.section(manifest.SECTION)
    assert stored
    return Part(
        party,
        rewritten.image,
        flash_of(system, party, rewritten.image),
        manifest.Manifest.from_bytes(stored.data),
        _about(party, rewritten.assumptions),
        [*notes, *_about(party, program.notes)],
    )
