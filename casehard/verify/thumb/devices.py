"""Which of the devices that a manifest lists from 0x60000000 up are borne out, by the user or by the image's code."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from casehard.image.image import Image
from casehard.isa.instruction import NO_REGISTER
from casehard.isa.thumb import system
from casehard.isa.thumb.arithmetic import fold, literal_base
from casehard.isa.thumb.decode import decode
from casehard.isa.thumb.operands import WORD
from casehard.isa.thumb.registers import PC
from casehard.model.manifest import Manifest
from casehard.model.memory import MemoryMap
from casehard.model.options import Options
from casehard.model.ranges import Range, align_down, common, merged, without

_CHIP_SELECT, _VENDOR_BLOCK = 64 << 20, 1 << 20


def _addresses_in(image: Image, code: Range) -> Iterator[int]:
    """Yields the constants that the code forms, and the addresses that it reaches from them.

    It reads straight through, whatever the branches do. No proof rests on these: they only bear a hint out.
    """
    address, held = code.start, dict[int, int]()
    while address < code.end:
        if (instruction := decode(image.read(address, 4))) is None:
            address += 2
            continue
        access, register, value = instruction.access, instruction.d, None
        if access and access.base == PC and not access.floating:
            register, value = access.registers[0], image.number(literal_base(address) + access.offset)
        elif access and access.base in held:
            yield held[access.base] + access.offset & WORD
        elif register != NO_REGISTER:
            value = fold(instruction, address, held.get)
        if value is not None:
            held[register] = value
            yield value
        address += instruction.size


def _block_around(address: int) -> Range:
    size = _CHIP_SELECT if address in system.EXTERNAL_BUS else _VENDOR_BLOCK
    return Range(0, size).shifted(align_down(address, size))


def borne_out(image: Image, manifest: Manifest, hinted: MemoryMap, options: Options) -> MemoryMap:
    """Returns the map without the outer devices that only the manifest vouches for. Any could be a mirror of memory."""
    mirrors = options.facts.aliases(options.facts.ram) if options.facts else []
    doubtful = without(
        common(hinted.devices, system.OUTER_DEVICES), [*options.devices, *mirrors, *system.KNOWN_DEVICES]
    )
    if not doubtful:
        return hinted
    left_out = (span for spans in manifest.unhardened.values() for span in spans)
    code = common(merged([*manifest.functions, *left_out]), image.loaded)
    addressed = {_block_around(at) for span in code for at in _addresses_in(image, span)}
    return replace(hinted, devices=tuple(without(hinted.devices, without(doubtful, addressed))))
