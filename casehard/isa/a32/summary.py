"""A32, and Thumb as A- and R-profile cores run it, summarized for audits."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import combinations

from casehard.isa.a32.classify import classify
from casehard.isa.a32.decode import A32_PRINTER, Decoded, decode_a32, decode_t32
from casehard.isa.instruction import Flow
from casehard.isa.printer import CACHED_ENCODINGS, Line, word_lister
from casehard.isa.summary import SETS_LINK, InstructionSet, Summary, Vocabulary
from casehard.isa.thumb.decode import word_of
from casehard.isa.thumb.registers import ALWAYS, CONDITIONS, NAMES
from casehard.isa.thumb.summary import ENDING_MASKS, EndingMasks, find_endings
from casehard.isa.thumb.text import block_conditions, list_run

# Masks and values, whatever the condition. There is room for eight, one for each bit of `_agreement`.
_A32_ENDINGS = (
    (0x0C00_F000, 0x0000_F000),  # data processing into pc; bx, bxj, blx
    (0x0FD0_00F0, 0x0140_0070),  # hvc, smc
    (0x0FF0_00F0, 0x0160_0060),  # eret
    (0x0C50_F000, 0x0410_F000),  # ldr
    (0x0E10_8000, 0x0810_8000),  # ldm
    (0xFE50_0000, 0xF810_0000),  # rfe
    (0x0F00_0000, 0x0F00_0000),  # svc
)
_T32_ENDINGS: EndingMasks = {
    **{high: masks for high, masks in ENDING_MASKS.items() if high != 0xFB},
    0xE8: (*ENDING_MASKS[0xE8], (0x00D0_0000, 0x0010_0000)),  # rfedb
    0xE9: (*ENDING_MASKS[0xE9], (0x00D0_0000, 0x0090_0000)),  # rfeia
    0xF3: ((0x00E0_D000, 0x00C0_8000),),  # bxj, eret, subs pc
    0xF7: ((0x00E0_F000, 0x00E0_8000),),  # hvc, smc
}
_BRANCH_GROUP = 0b101
_MODES = ("usr", "fiq", "irq", "svc", "abt", "und", "mon", "hyp")

_Known = tuple[Summary, Line] | tuple[None, None]


def _known(decoded: Decoded | None, thumb: bool) -> _Known:
    if decoded is None or (summary := classify(decoded, thumb)) is None:
        return None, None
    return summary, decoded.line


def _a32_branch(word: int) -> _Known:
    """Decodes `b` and `bl` from their bits, which is quick: they are a quarter of an image's distinct words."""
    distance = 8 + 4 * ((word & 0x7F_FFFF) - (word & 0x80_0000))
    conditional = word >> 28 != ALWAYS
    if word >> 24 & 1:
        summary = Summary(4, "bl", Flow.CALL, SETS_LINK, conditional, distance)
    else:
        summary = Summary(4, "b", Flow.BRANCH if conditional else Flow.JUMP, 0, conditional, distance)
    return summary, Line(summary.name + (CONDITIONS[word >> 28] if conditional else ""), distance)


@lru_cache(maxsize=CACHED_ENCODINGS)
def _a32(word: int) -> _Known:
    if word >> 25 & 7 == _BRANCH_GROUP and word >> 28 <= ALWAYS:
        return _a32_branch(word)
    return _known(decode_a32(word), thumb=False)


@lru_cache(maxsize=CACHED_ENCODINGS)
def _t32(word: int) -> _Known:
    known = _known(decode_t32(word), thumb=True)
    if known[0] is not None and known[0].name == "it":
        return known[0]._replace(predicates=len(block_conditions(word))), known[1]
    return known


@cache
def _agreement(lane: int) -> bytes:
    """A translation table for one byte of a word, which gives a bit for each of the endings that the byte agrees
    with.
    """
    parts = [(mask >> 8 * lane & 0xFF, value >> 8 * lane & 0xFF) for mask, value in _A32_ENDINGS]
    return bytes(
        sum(1 << bit for bit, (mask, value) in enumerate(parts) if byte & mask == value) for byte in range(256)
    )


@cache
def _vocabulary() -> Vocabulary:
    fields = ("".join(chosen) for count in range(1, 5) for chosen in combinations("fsxc", count))
    status = (f"{register}_{field}" for field in fields for register in ("cpsr", "spsr"))
    banked = (f"{name}_{mode}" for name in (*NAMES[8:12], "r12", "sp", "lr", "spsr") for mode in _MODES)
    numbered = (f"{bank}{index}" for bank in "cp" for index in range(16))
    others = ("elr_hyp", "apsr_g", "apsr_nzcvq", "apsr_nzcvqg")
    mnemonics, registers = A32_PRINTER.names()
    return Vocabulary(
        frozenset(mnemonics - {"trap", "movs", "subs"} | {"cpsid", "cpsie"}),
        frozenset((*registers - {"sb", "sl", "fp"}, *NAMES, *status, *banked, *numbered, *others, *"aif")),
    )


def _a32_endings(data: bytes) -> Iterator[int]:
    """Tests every word at once: each of its four bytes is looked up, and the answers meet in one long AND."""
    count, agreed = len(data) // 4, -1
    for lane in range(4):
        agreed &= int.from_bytes(data[lane : 4 * count : 4].translate(_agreement(lane)), "little")
    return (4 * found.start() for found in re.finditer(b"[^\0]", agreed.to_bytes(count, "little")))


A32 = InstructionSet(
    name="a32",
    alignment=4,
    endings=_a32_endings,
    jumps=lambda data: range(0, len(data), 4),
    summarize=lambda code: _a32(int.from_bytes(code[:4], "little"))[0] if len(code) >= 4 else None,
    listing=word_lister(32, lambda word: _a32(word)[1]),
    vocabulary=_vocabulary,
)
# `blx label` counts from a multiple of four: its `distance` is for an instruction that lies at one.
T32 = InstructionSet(
    name="t32",
    alignment=2,
    endings=lambda data: find_endings(data, _T32_ENDINGS),
    jumps=lambda data: range(0, len(data), 2),
    summarize=lambda code: None if (word := word_of(code)) is None else _t32(word)[0],
    listing=lambda code, address: list_run(code, address, lambda word: _t32(word)[1]),
    vocabulary=_vocabulary,
)
