"""Picks the verifier for an architecture. Each is imported when it is needed."""

from __future__ import annotations

from casehard.image.image import Image
from casehard.model.manifest import Manifest
from casehard.model.memory import MemoryMap
from casehard.model.options import RISC_V
from casehard.verify.verdicts import Derivation


def verify(image: Image, manifest: Manifest) -> Derivation:
    if manifest.arch in RISC_V:
        from casehard.verify.riscv import verifier as riscv

        return riscv.verify(image, manifest)
    from casehard.verify.thumb import verifier as thumb

    return thumb.verify(image, manifest)


def own_map(image: Image, manifest: Manifest) -> MemoryMap:
    if manifest.arch in RISC_V:
        from casehard.verify.riscv import trusted

        return trusted.own_map(image, manifest)
    from casehard.verify.thumb import own_map as thumb

    return thumb.own_map(image, manifest)
