"""Picks the lifter for an architecture. Each is imported when it is needed."""

from __future__ import annotations

from casehard.image.image import Image
from casehard.model.options import RISC_V
from casehard.rewriter.program import Program


def lift(image: Image, arch: str) -> Program:
    if arch in RISC_V:
        from casehard.rewriter.riscv import lift as riscv

        return riscv.lift(image, arch)
    from casehard.rewriter.thumb import lift as thumb

    return thumb.lift(image, arch)
