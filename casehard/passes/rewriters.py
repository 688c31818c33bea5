"""Picks the passes for an architecture. Each set is imported when it is needed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

from casehard.model.options import RISC_V, Options
from casehard.passes.outcome import ExtraPass, Rewritten
from casehard.rewriter.program import Program


def rewrite(program: Program, options: Options, arch: str, extra: Sequence[ExtraPass] = ()) -> Rewritten:
    if arch in RISC_V:
        from casehard.passes.riscv import pipeline as riscv
        from casehard.rewriter.riscv.lift import RiscVProgram

        return riscv.rewrite(cast(RiscVProgram, program), options, arch, extra)
    from casehard.passes.thumb import pipeline as thumb

    return thumb.rewrite(program, options, arch, extra)
