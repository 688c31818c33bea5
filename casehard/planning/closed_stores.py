"""Why a store to a fixed address would always end in a violation."""

from __future__ import annotations

from casehard.model.errors import RefusalError
from casehard.model.memory import MemoryMap
from casehard.model.ranges import Range, align_down, align_up
from casehard.model.settings import OPEN_STORES, Setting
from casehard.rewriter.program import Node, Program

NULL_REACH = 0x1_0000  # compilers leave stores through null pointers on paths that never run
_PAGE = 4096


class FlashWriteError(RefusalError):
    """The firmware programs flash that is not open to it. `explaining_flash` knows a better remedy."""


def flash_write(address: int, reason: str) -> FlashWriteError:
    """Returns the refusal for firmware that programs flash which is not open to it."""
    return FlashWriteError(address, reason, "leave out the pass store-hardening", OPEN_STORES)


def closed_store(node: Node, span: Range, program: Program, memory: MemoryMap) -> RefusalError:
    """Returns the refusal for a store to `span`, which is not writable, with the remedy for that kind of memory."""
    where = f"{span.start:#010x}"
    if any(map(span.overlaps, program.image.loaded)):
        reason = f"the firmware programs its own flash at {where}, inside its image"
        return RefusalError(node.address, reason, "leave out the pass store-hardening", OPEN_STORES)
    if any(map(span.overlaps, memory.flash)):
        return flash_write(node.address, f"the firmware programs its own flash at {where}")
    if any(span.overlaps(ram) for ram in memory.ram):
        reason = f"the firmware writes {where}, where the shadow stack or the guard lies"
        return RefusalError(node.address, reason, "name free RAM with --spare-ram, or change --stack")
    page = Range(align_down(span.start, _PAGE), align_up(span.end, _PAGE))
    reason, more = f"the firmware writes {where}, which is not known to be RAM", [*memory.ram, page]
    remedy = "name the part with --part, or list that memory with --ram or --device"
    return RefusalError(node.address, reason, remedy, Setting("target.ram", [*more], True))
