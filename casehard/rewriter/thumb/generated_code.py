"""Firmware that writes instructions to RAM while it runs. They are in no image, so no label can lead to them."""

from __future__ import annotations

from collections.abc import Iterator

from casehard.model.errors import RefusalError
from casehard.rewriter.program import Function

_LOAD_PC = 0xF000_F8DF  # ldr.w pc, [pc, #0], with its halfwords as they lie in memory
_NEAR = 4  # words; a trampoline keeps its target right behind its instructions


def _is_trampoline(word: int) -> bool:
    """Returns whether the word is `ldr rN, [pc, #few]` with `blx rN` or `bx rN`, or `ldr.w pc, [pc, #few]`."""
    first, second = word & 0xFFFF, word >> 16
    if first & 0xF800 == 0x4800 and first & 0xFF < _NEAR:
        return second & ~0x80 == 0x4700 | (first >> 8 & 7) << 3
    return word & ~(4 * _NEAR - 4 << 16) == _LOAD_PC


def writes_trampolines(function: Function) -> Iterator[RefusalError]:
    """Refuses a function that stores the instructions of a trampoline.

    The Pico SDK chains the handlers of a shared interrupt this way, and C++ libraries bind an object to one.
    """
    previous = 0
    for node in function.nodes:
        access = node.access
        for register in access.registers if access and access.store and not access.floating else ():
            value = node.before.constant(register) or 0
            is_halfword = access is not None and access.width == 2
            word, previous = previous | (value & 0xFFFF) << 16 if is_halfword else value, value & 0xFFFF
            if _is_trampoline(word):
                reason = "the firmware writes instructions to RAM, and hardening lets no code run there"
                yield RefusalError(node.address, reason, "audit it with `casehard check --policy audit`")
                return
