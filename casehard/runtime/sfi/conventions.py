"""What confined code, its wrappers and the runtime agree on. docs/sfi.md gives the reasons."""

from __future__ import annotations

TAGGED, TO_SHADOW = 16, 17  # x16 and x17, at every call and return
CARRIER, SPARE = 9, 10  # free at a crossing and at a call through a pointer
WINDOW_BITS = 23  # a stack lies alone in an aligned window, and its shadow in the next
RED_ZONE = 1 << 20  # unmapped, on each side of both
GRANULE = 16

ENTER, CALL_HOST = "__casehard_sfi_enter", "__casehard_sfi_call"
TABLE_SECTION, SYMBOL_PREFIX = ".casehard.sfi", "casehard_sfi_extension_"
# The numbers in `brk`.
BAD_JUMP, BAD_RETURN, BAD_SP, UNWRAPPED_CALL, NO_RETURN = range(0xCA01, 0xCA06)


def top_of(tag: int) -> int:
    """Returns bits 48 to 63 of a tagged pointer."""
    return tag << 8


def to_shadow(tag: int) -> int:
    """Returns what to add to sp to reach the same place in the shadow stack, with the host's tag."""
    return ((1 << WINDOW_BITS) - (tag << 56)) % (1 << 64)
