"""The Cortex-M routines that run privileged or handle raw code addresses, which no local rule could prove safe.

They are trusted instead, and tested under QEMU. The verifier accepts each only byte for byte, with parameters that it
checks. Where ARMv6-M needs a listing of its own, that lies in ../armv6m.
"""

from __future__ import annotations

from casehard.isa.thumb.core import Core
from casehard.isa.thumb.items import Item, parse
from casehard.isa.thumb.registers import IP, NAMES, NUMBERS
from casehard.model.memory import MemoryMap
from casehard.model.ranges import Range
from casehard.runtime.contract import THUMB_CAUSES
from casehard.runtime.listing import Target, listings, listings_in
from casehard.runtime.tasks import facts_of
from casehard.runtime.template import Parameters, Values
from casehard.runtime.thumb.records import LABEL_BASE

TABLES = ("boot_table", "lookup_table", "resume_table")
CHECKS = {f"check_{NAMES[register]}": register for register in range(IP + 1)}
WRITABLE_ADDRESS, WRITABLE_SIZE = 4, 5  # the registers in which the store check is given these
WRITABLE_REGISTERS = tuple(NUMBERS[name] for name in listings()["thumb/writable"].clobbers)
_OF_NAME: dict[str, Values] = {
    **{name: {"target": NAMES[register]} for name, register in CHECKS.items()},
    **{f"violation_{cause}": {"cause": number} for number, cause in enumerate(THUMB_CAUSES, 1)},
}


def label_word(number: int) -> int:
    return LABEL_BASE | number * 0x0001_0001


def windows(values: Parameters) -> list[Range]:
    """Returns what the store check opens, beside the system registers, in the order of its tests."""
    return [Range(values[f"start_{number}"], values[f"end_{number}"]) for number in range(values["count"])]


def target(core: Core, memory: MemoryMap) -> Target[Item]:
    """Returns the routines for an image with this core and memory map."""
    facts = facts_of(memory)
    facts |= {"armv6m": core.is_armv6m, "checks": core.checks, "has_msplim": core.stack_limits, "has_domains": False}
    return Target(
        listings_in("armv6m", "thumb") if core.is_armv6m else listings_in("thumb"),
        lambda name: {**facts, **_OF_NAME.get(name, {})},
        lambda assembly, _: parse(assembly),
    )
