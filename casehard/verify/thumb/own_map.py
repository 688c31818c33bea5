"""Works out flash and RAM from a hardened image's bytes, for those who will not take the manifest's word."""

from __future__ import annotations

from dataclasses import replace

from casehard.image.image import Image
from casehard.isa.thumb import system
from casehard.model.manifest import Manifest
from casehard.model.memory import MemoryMap
from casehard.model.options import CHECKS
from casehard.model.ranges import Range, align_down, common, merged, without
from casehard.verify.evidence import Evidence
from casehard.verify.thumb.boot import check_boot
from casehard.verify.thumb.windows import opened

_BANK = 16 << 20  # parts put each memory, and each alias of one, in a block of its own
_SPLIT_RAM = Range(0x1FF0_0000, 0x2100_0000)  # some parts have one RAM on both sides of 0x20000000
_SAME_FLASH = 4096


def _bank(address: int) -> Range:
    start = align_down(address, _BANK)
    return _SPLIT_RAM if address in _SPLIT_RAM else Range(start, start + _BANK)


def own_map(image: Image, manifest: Manifest) -> MemoryMap:
    """Flash is what the image loads. RAM is what the MPU or the checks open in the banks that the image uses.

    The stack, guard, shadow and records stay as hinted: the verifier checks them against the code.
    """
    hinted, flash = manifest.memory, merged(image.loaded, _SAME_FLASH)
    evidence = Evidence(image, manifest)
    routines = {routine.name: routine for routine in manifest.routines}
    if manifest.isolation == CHECKS:  # the verifier compares these parameters with the routine's bytes
        evidence.writable = opened(routines.get("writable"))
    else:
        check_boot(evidence, routines.get("boot"))
    variables = without((segment.running for segment in image.segments), flash)
    used = merged([*variables, hinted.stack, *(span for span in (hinted.shadow, hinted.records) if span)])
    banks = [_bank(address) for span in used for address in (span.start, span.end - 1)]
    in_banks = common([*evidence.writable, *hinted.protected], banks)
    ram = without([*used, *in_banks], [*flash, system.PRIVATE_BUS])
    return replace(hinted, flash=tuple(flash), ram=tuple(ram))
