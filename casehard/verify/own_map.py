"""The memory map for those who will not take the manifest's word: from a hardened image's bytes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from casehard.image.image import Image
from casehard.model.memory import MemoryMap
from casehard.model.ranges import Range, align_down, common, merged, without

_BANK = 16 << 20  # parts put each memory, and each alias of one, in a block of its own
_SPLIT_RAM = Range(0x1FF0_0000, 0x2100_0000)  # some parts have one RAM on both sides of 0x20000000
_SAME_FLASH = 4096


def _bank(address: int) -> Range:
    start = align_down(address, _BANK)
    return _SPLIT_RAM if address in _SPLIT_RAM else Range(start, start + _BANK)


def from_bytes(image: Image, hinted: MemoryMap, opened: Sequence[Range], never_ram: Sequence[Range] = ()) -> MemoryMap:
    """Returns a map whose flash is what the image loads, and whose RAM is what is `opened` in the banks that it uses.

    The stack, guard, shadow and records stay as hinted: the verifier checks them against the code.
    """
    flash = merged(image.loaded, _SAME_FLASH)
    variables = without((segment.running for segment in image.segments), flash)
    used = merged([*variables, hinted.stack, *(span for span in (hinted.shadow, hinted.records) if span)])
    banks = [_bank(address) for span in used for address in (span.start, span.end - 1)]
    in_banks = common([*opened, *hinted.protected], banks)
    ram = without([*used, *in_banks], [*flash, *never_ram])
    return replace(hinted, flash=tuple(flash), ram=tuple(ram))
