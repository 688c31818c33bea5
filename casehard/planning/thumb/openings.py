"""What a Cortex-M's firmware may write besides RAM and the usual peripherals: further devices, and mirrors of RAM."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from casehard.isa.thumb import system
from casehard.model.options import Options
from casehard.model.ranges import Range, align_down, common, merged, without
from casehard.planning.target import Target
from casehard.rewriter.program import Program
from casehard.rewriter.thumb.transfer import address_of
from casehard.rewriter.values import Kind, number_of

_CHIP_SELECT, _VENDOR_BLOCK = 64 << 20, 1 << 20
_ROUND = 16 << 20  # a multiple of this is more often a mask than an address


@dataclass(frozen=True)
class Openings:
    """What to open. An MPU that is short of regions may leave out what the image does not name."""

    named: list[Range]
    unnamed: list[Range]
    assumptions: list[str]

    @property
    def all(self) -> list[Range]:
        return merged([*self.named, *self.unnamed])


def beside(spans: list[Range], closed: list[Range], options: Options) -> tuple[Range, ...]:
    """Returns `spans`, without any address that shows the `closed` memory."""
    return tuple(without(spans, options.facts.aliases(closed) if options.facts else closed))


def devices_beside(devices: list[Range], closed: list[Range], options: Options) -> tuple[Range, ...]:
    """Returns `devices`, less each address at which the part or a memory chip shows the `closed` memory."""
    return beside(without(devices, system.chip_selects(closed)), closed, options)


def in_known_block(address: int) -> bool:
    return any(address in block for block in system.KNOWN_DEVICES)


def _stored_to(program: Program) -> set[int]:
    """Returns the fixed addresses of stores, and those from which an indexed one starts."""
    functions = (function for function in program.all_functions() if function.referenced)
    values = (address_of(access, node.before) for function in functions for node, _, access in function.stores())
    return {value.number for value in values if number_of(value, Kind.CONSTANT) or number_of(value, Kind.NEAR) if value}


def _block_around(address: int) -> list[Range]:
    """Returns the chip select or the vendor's block of registers that holds the address."""
    size = _CHIP_SELECT if address in system.EXTERNAL_BUS else _VENDOR_BLOCK
    start = align_down(address, size)
    return common([Range(start, start + size)], system.OUTER_DEVICES)


def _shown_by_code(program: Program, options: Options, stored_to: set[int]) -> Iterator[Range]:
    """Yields the blocks of devices that the code addresses.

    They count only where the architecture leaves room for devices, unless nothing says where else they are.
    """
    for address in stored_to:
        if not in_known_block(address) and any(address in area for area in system.OUTER_DEVICES):
            yield from _block_around(address)
    pointers = stored_to | {address for address in program.used_by_code if address % _ROUND}
    blocks = [block for block in system.KNOWN_DEVICES if any(address in block for address in pointers)]
    yield from common(blocks, system.OUTER_DEVICES) if options.devices or options.facts else blocks


def find_openings(program: Program, options: Options, target: Target) -> Openings:
    """Returns the devices and mirrors to open: those of the part, of the options, and that the code addresses."""
    part, stored_to = options.facts, _stored_to(program)
    code = [*program.image.loaded, *target.flash, *target.spare_flash, *options.exempt.external]
    code = part.aliases(code) if part else code
    known = [*target.ram, *options.devices, *code, *(part.aliases(part.ram) if part else ())]
    found = merged(block for block in _shown_by_code(program, options, stored_to) if not common([block], known))
    assumptions = [
        f"{block}, which the firmware addresses, is a device and mirrors no memory (--part)" for block in found
    ]

    mirrors = common(part.aliases(target.ram), (mirror.span for mirror in part.mirrors)) if part else []
    pointers = {address for address in program.mentioned if address % 256 == 0} | program.used_by_code
    mirrors = [span for span in mirrors if any(address in span for address in program.mentioned)]
    named, unnamed = found, list[Range]()
    for span in without([*options.devices, *mirrors], [*code, *target.ram, system.PERIPHERALS, system.PRIVATE_BUS]):
        is_given = part is None or not common([span], [*part.devices, *mirrors])
        is_named = is_given or any(address in span for address in (*stored_to, *pointers) if address & (address - 1))
        (named if is_named else unnamed).append(span)
    return Openings(merged(named), unnamed, assumptions)
