"""Picks the passes for an architecture. Each set is imported when it is needed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, cast

from casehard.model.errors import InputError, RefusalError
from casehard.model.exempt import ExemptCode
from casehard.model.options import CHECKS, DOMAINS, MASKING, RISC_V, Options, isolation_for
from casehard.model.ranges import without
from casehard.model.settings import INLINE_CHECKS
from casehard.passes.outcome import ExtraPass, Rewritten
from casehard.passes.privileged import mark_privileged
from casehard.planning.isolation import isolation_notes
from casehard.planning.mirrors import name_through_mirrors
from casehard.rewriter.lifters import undo_passes
from casehard.rewriter.program import Program
from casehard.sealing.keys import Key, new_key

if TYPE_CHECKING:
    from casehard.rewriter.riscv.lift import RiscVProgram


def _run_plugins(program: Program, options: Options, arch: str) -> None:
    """They go first, unlike `extra`: no check may be parted from its store, or rest on a register that they spill."""
    from casehard.passes.plugins.loading import run_plugins

    if MASKING in options.passes:
        raise InputError(f"plug-ins cannot be combined with {MASKING}")
    run_plugins(program, arch, options.plugins)


def rewrite(
    program: Program, options: Options, arch: str, extra: Sequence[ExtraPass] = (), key: Key | None = None
) -> Rewritten:
    """Masking without a key takes one that is thrown away, which shows what would be refused.

    Where the isolation is left open and the part's protection unit turns out not to serve, inline checks do.
    """
    options = replace(options, exempt=options.exempt.with_external(program.exempt.external))  # with the part's ROM
    is_chosen = options.isolation is not None or options.domains is not None
    try:
        rewritten = _rewrite(program, options, arch, extra, key)
        program.notes += isolation_notes(options, arch, rewritten.counts.get("hardened_stores", 0))
    except RefusalError as refusal:
        if is_chosen or refusal.setting != INLINE_CHECKS or isolation_for(arch, options) == CHECKS:
            raise
        undo_passes(program, arch)
        rewritten = _rewrite(program, replace(options, isolation=CHECKS), arch, extra, key)
        program.notes.append(f"inline checks confine the stores, as at {refusal.address:#010x} {refusal.reason}")
    return rewritten


def _rewrite(program: Program, options: Options, arch: str, extra: Sequence[ExtraPass], key: Key | None) -> Rewritten:
    if options.facts:
        name_through_mirrors(program, options.facts)
        program.reclaimable = without(program.reclaimable, options.facts.boot_words)
    if DOMAINS in options.passes or options.domains:
        from casehard.passes.thumb.domains.settings import require_consistent

        require_consistent(program, options, arch)
    if MASKING in options.passes and options.exempt != ExemptCode():
        raise InputError(f"{MASKING} cannot call external code, or leave any out")
    for span in options.exempt.external:
        if any(map(span.overlaps, (*options.ram, *options.spare_ram, *options.spare_flash))):
            raise InputError(f"trusted.external: {span} overlaps RAM or spare flash")
    if options.exempt.external_vectors and arch in RISC_V:
        raise InputError("trusted.external-vectors is for Cortex-M")
    mark_privileged(program, options)
    if options.plugins:
        _run_plugins(program, options, arch)
    if MASKING in options.passes:
        from casehard.passes.masking import pipeline as masking

        return masking.rewrite(cast("RiscVProgram", program), options, key or new_key())
    if arch in RISC_V:
        from casehard.passes.riscv import pipeline as riscv

        return riscv.rewrite(cast("RiscVProgram", program), options, arch, extra)
    if options.domains:
        from casehard.passes.thumb.domains import pipeline as domains

        return domains.rewrite(program, options, arch, options.domains)
    from casehard.passes.thumb import pipeline as thumb

    return thumb.rewrite(program, options, arch, extra)
