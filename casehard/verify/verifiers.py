"""Picks the verifier for an architecture. Each is imported when it is needed."""

from __future__ import annotations

from casehard.image.image import Image
from casehard.model.manifest import Manifest
from casehard.model.memory import MemoryMap
from casehard.model.options import DOMAINS, RISC_V, Options
from casehard.sealing.keys import Key
from casehard.verify.own_map import from_bytes
from casehard.verify.verdicts import Derivation


def verify(image: Image, manifest: Manifest, options: Options) -> Derivation:
    from casehard.verify import driver
    from casehard.verify.context import Context

    if manifest.arch in RISC_V:
        from casehard.verify.riscv.architecture import RiscV

        return driver.verify(RiscV(Context(image, manifest, options)), options)
    if DOMAINS in manifest.passes:
        from casehard.verify.thumb.domains import verifier as of_domains

        return of_domains.verify(image, manifest, options)
    from casehard.verify.thumb.architecture import CortexM

    return driver.verify(CortexM(Context(image, manifest, options)), options)


def verify_masked(image: Image, manifest: Manifest, key: Key | None) -> Derivation:
    from casehard.verify.masked import verifier as masked

    return masked.verify(image, manifest, key) if key else masked.without_key(image, manifest)


def own_map(image: Image, manifest: Manifest) -> MemoryMap:
    if manifest.arch in RISC_V:
        from casehard.verify.riscv import trusted

        return trusted.own_map(image, manifest)
    if DOMAINS in manifest.passes:  # what is writable is for the policy to say
        return from_bytes(image, manifest.memory, ())
    from casehard.verify.thumb import own_map as thumb

    return thumb.own_map(image, manifest)
