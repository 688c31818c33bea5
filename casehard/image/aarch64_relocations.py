"""The static relocations of "ELF for the Arm 64-bit Architecture" (AAELF64, 5.7) that casehard understands."""

from __future__ import annotations

ABS64, PREL64, PREL32 = 257, 260, 261
LD_PREL_LO19, ADR_PREL_LO21, ADR_PREL_PG_HI21, ADD_ABS_LO12_NC = 273, 274, 275, 277
JUMP26, CALL26 = 282, 283
GOT_LD_PREL19, ADR_GOT_PAGE, LD64_GOT_LO12_NC, LD64_GOTPAGE_LO15 = 309, 311, 312, 313

IN_DATA = {ABS64: 8, 258: 4, 259: 2, PREL64: 8, PREL32: 4, 262: 2, 314: 4}  # with their sizes
RELATIVE = (PREL64, PREL32, 262, 314)
BRANCHES = (279, 280, JUMP26, CALL26)
THROUGH_GOT = (GOT_LD_PREL19, ADR_GOT_PAGE, LD64_GOT_LO12_NC, LD64_GOTPAGE_LO15)
THREAD_LOCAL = range(512, 574)

_MOVE_WIDE, _UNSIGNED_OFFSET = (0x1F80_0000, 0x1280_0000), (0x3B00_0000, 0x3900_0000)
_ADRP, _LITERAL, _LOAD_64 = (0x9F00_0000, 0x9000_0000), (0x3B00_0000, 0x1800_0000), (0xFFC0_0000, 0xF940_0000)
# A mask and its value: the instructions in which the relocation changes only an immediate.
_INSTRUCTIONS = {
    **dict.fromkeys(range(263, 270), _MOVE_WIDE),
    **dict.fromkeys((278, 284, 285, 286, 299), _UNSIGNED_OFFSET),
    **dict.fromkeys((ADR_PREL_PG_HI21, 276, ADR_GOT_PAGE), _ADRP),
    **dict.fromkeys((JUMP26, CALL26), (0x7C00_0000, 0x1400_0000)),
    **dict.fromkeys((LD64_GOT_LO12_NC, LD64_GOTPAGE_LO15), _LOAD_64),
    LD_PREL_LO19: _LITERAL,
    GOT_LD_PREL19: (0xFF00_0000, 0x5800_0000),
    ADR_PREL_LO21: (0x9F00_0000, 0x1000_0000),
    ADD_ABS_LO12_NC: (0x7FC0_0000, 0x1100_0000),
    279: (0x7E00_0000, 0x3600_0000),
}
_DISTANCES = {JUMP26: 0x03FF_FFFF, CALL26: 0x03FF_FFFF, LD_PREL_LO19: 0x00FF_FFE0, 280: 0x00FF_FFE0, 279: 0x0007_FFE0}


def is_known(kind: int) -> bool:
    return kind in IN_DATA or kind in _INSTRUCTIONS or kind in BRANCHES


def suits(kind: int, word: int) -> bool:
    """Whether a relocation of this kind may apply to this instruction.

    Some linkers merge the distance with what the field holds, so that must be zero.
    """
    if word & _DISTANCES.get(kind, 0):
        return False
    if kind == 280:
        return word >> 24 == 0x54 or word & 0x7E00_0000 == 0x3400_0000
    mask, value = _INSTRUCTIONS.get(kind, (0, 1))
    return word & mask == value
