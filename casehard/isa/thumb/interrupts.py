"""The interrupts that a Cortex-M can be made to take although its vector table ends before them.

The core takes whatever word lies behind the table for their vector.
"""

from __future__ import annotations

from casehard.isa.thumb.system import INTERRUPT_ENABLES, PERIPHERALS, SYSTEM_VECTORS
from casehard.isa.thumb.vectors import WordReader
from casehard.model.memory import MemoryMap
from casehard.model.ranges import Range

_NEVER_EXECUTED_FROM = 0xA000_0000  # in the default memory map


def enables_for(interrupts: int) -> Range:
    """Returns the words of NVIC_ISER that hold the bits of so many interrupts."""
    size = 4 * -(-max(0, interrupts) // 32)
    return Range(INTERRUPT_ENABLES.start, min(INTERRUPT_ENABLES.start + size, INTERRUPT_ENABLES.end))


def interrupts_in(table: Range) -> int:
    return table.size // 4 - SYSTEM_VECTORS


def slots_behind(table: Range, enables: Range, on_part: int | None = None) -> Range:
    """Returns the words behind the table that are vectors of interrupts which `enables` can enable.

    `on_part` is the number of interrupts that the part has, if that is known.
    """
    count = 8 * enables.size if on_part is None else min(8 * enables.size, on_part)
    return Range(table.end, max(table.end, table.start + 4 * (SYSTEM_VECTORS + count)))


def _may_run(vector: int | None, memory: MemoryMap) -> bool:
    """Returns whether the core may find an instruction where this vector leads. None stands for an unknown word.

    All addresses below the peripherals count, as any may be a mirror. Above them, flash and RAM do, and devices
    where the default map lets code run.
    """
    if vector is None:
        return True
    if not vector & 1 or vector in PERIPHERALS:
        return False
    in_device = vector < _NEVER_EXECUTED_FROM and any(vector in span for span in memory.devices)
    return vector < PERIPHERALS.start or in_device or any(vector in span for span in (*memory.flash, *memory.ram))


def stray_interrupts(word_at: WordReader, table: Range, slots: Range, memory: MemoryMap) -> list[int]:
    """Returns the numbers of the interrupts whose vectors lie in `slots`, and lead where code may run."""
    addresses = range(slots.start, slots.end, 4)
    stray = (at for at in addresses if _may_run(word_at(at), memory))
    return [(address - table.start) // 4 - SYSTEM_VECTORS for address in stray]
