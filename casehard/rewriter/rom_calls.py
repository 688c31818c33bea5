"""Tells whether firmware calls into its part's ROM. Trusting a ROM costs a condition, so it is done only then."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from casehard.model.ranges import Range
from casehard.model.settings import EXTERNAL
from casehard.rewriter.lifting.obstacles import NULL_PAGE
from casehard.rewriter.program import Program

_FIRST_TABLE = 0x10  # below this, a ROM at address 0 holds only its own vectors
_RARE_NUMBER = 1 << 25  # a constant above this is seldom anything but an address or a mask


def _loaded_from(program: Program) -> Iterator[int]:
    """Yields the fixed addresses that code reads, such as a ROM's table of entries."""
    for function in program.referenced_functions():
        for node in function.nodes:
            access = node.access
            if access and not access.store and node.literal is None and access.base < len(node.before.registers):
                base = node.before.constant(access.base)
                if base is not None and base + access.offset >= _FIRST_TABLE:
                    yield base + access.offset


def _addresses(program: Program) -> Iterator[int]:
    """Yields the addresses outside its own code that the firmware may read or call."""
    yield from _loaded_from(program)
    for refusal in program.obstacles:
        if (setting := refusal.setting) and setting.key == EXTERNAL and isinstance(setting.value, list):
            yield from (span.start for span in setting.value if isinstance(span, Range) and not setting.is_guess)
    yield from (target for targets in program.evidence.targets.values() for target in targets if target >= NULL_PAGE)
    for address in program.mentioned:  # an entry or a table that is kept in a variable
        is_mask = address & 0xFFFF in (0, 0xFFFF)
        if address >= _RARE_NUMBER and not is_mask and (address & 1 or address in program.used_by_code):
            yield address


def called_rom(program: Program, rom: Sequence[Range]) -> list[Range]:
    """Returns all the ROMs if the firmware calls, reads or points to any, as one may lead to another's code."""
    return list(rom) if rom and any(address in span for address in set(_addresses(program)) for span in rom) else []
