"""Thumb as Cortex-M cores run it, summarized for audits."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache

from casehard.isa import summary as trait
from casehard.isa.instruction import Access, Flow, Instruction
from casehard.isa.printer import CACHED_ENCODINGS, Line
from casehard.isa.summary import InstructionSet, Summary, Vocabulary
from casehard.isa.thumb import extras
from casehard.isa.thumb.decode import match, word_of
from casehard.isa.thumb.forms import all_forms
from casehard.isa.thumb.registers import LR, MSP, NAMES, PC, PSP, SP
from casehard.isa.thumb.text import block_conditions, line_of, list_run

# By the high byte of the first halfword: masks and values over both halfwords, the first in the high bits.
EndingMasks = Mapping[int, tuple[tuple[int, int], ...]]
ENDING_MASKS: EndingMasks = {
    0x44: ((0x0087_0000, 0x0087_0000),),  # add pc
    0x46: ((0x0087_0000, 0x0087_0000),),  # mov pc
    0x47: ((0, 0),),  # bx, blx
    0xBD: ((0, 0),),  # pop
    0xDF: ((0, 0),),  # svc
    0xE8: ((0x00D0_8000, 0x0090_8000), (0x00F0_FFE0, 0x00D0_F000)),  # ldm; tbb, tbh
    0xE9: ((0x00D0_8000, 0x0010_8000),),  # ldmdb
    0xF8: ((0x0070_F000, 0x0050_F000),),  # ldr pc
    0xFB: ((0x00F0_0FF0, 0x0050_0F10),),  # bxaut
}
_JUMP_MASKS: EndingMasks = {
    **dict.fromkeys(range(0xE0, 0xE8), ((0, 0),)),
    **dict.fromkeys(range(0xF0, 0xF8), ((0x8000, 0x8000),)),
}
_APSR_FORMS = range(4)  # apsr, iapsr, eapsr and xpsr, of which only the flags can be written
_PRIORITY_MASKS = (17, 18)  # basepri and basepri_max
_DIRECT = (Flow.BRANCH, Flow.JUMP, Flow.CALL)
_ADDITIONS = ("add", "sub", "addw", "subw")


def find_endings(data: bytes, masks: EndingMasks) -> Iterator[int]:
    """The offsets in `data` of the halfwords that start an instruction which matches one of the `masks`."""
    for found in re.finditer(b"[%s]" % re.escape(bytes(masks)), data[1::2]):
        offset = 2 * found.start()
        halves = int.from_bytes(data[offset : offset + 4], "little")
        word = (halves & 0xFFFF) << 16 | halves >> 16
        for mask, value in masks[word >> 24]:
            if word & mask == value:
                yield offset
                break


def _memory_traits(store: bool, base: int) -> int:
    if store:
        return trait.STORES if base == SP else trait.STORES | trait.WRITES
    return 0 if base in (SP, PC) else trait.READS


def _access_traits(access: Access) -> int:
    traits = _memory_traits(access.store, access.base)
    if access.store or access.floating:
        return traits
    if access.base == SP:
        traits |= trait.LOADS if access.registers != (PC,) else 0
        traits |= trait.RETURNS if PC in access.registers else 0
    return traits | trait.PIVOTS if SP in access.registers else traits


def _special_register_traits(name: str, register: int) -> int:
    if register in _APSR_FORMS:
        return 0
    if name == "mrs" or register in _PRIORITY_MASKS:
        return trait.PRIVILEGED
    return trait.PRIVILEGED | trait.CHANGES_MODE | (trait.PIVOTS if register in (MSP, PSP) else 0)


def _copies_register(instruction: Instruction) -> bool:
    if instruction.name == "mov" and instruction.imm is None:
        source = instruction.m
    elif instruction.name in _ADDITIONS and instruction.imm == 0:  # how ARMv6-M code often moves
        source = instruction.n
    else:
        return False
    return source != instruction.d and PC not in (source, instruction.d)


def _traits(instruction: Instruction) -> int:
    """The traits of an instruction from the table."""
    name = instruction.name
    traits = trait.SETS_LINK if instruction.writes >> LR & 1 else 0
    if instruction.access:
        return traits | _access_traits(instruction.access)
    if name in ("msr", "mrs"):
        return traits | _special_register_traits(name, instruction.operands.get("k", 0))
    if name.startswith("cps"):
        return trait.PRIVILEGED | trait.CHANGES_MODE
    if instruction.flow is Flow.TABLE:
        return _memory_traits(False, instruction.n)
    if instruction.flow in trait.INDIRECT and instruction.m == LR and name != "add":
        return traits | trait.VIA_LINK | (trait.RETURNS if instruction.flow is Flow.INDIRECT_JUMP else 0)
    if instruction.d == SP and not (name in _ADDITIONS and instruction.n == SP and instruction.imm is not None):
        traits |= trait.PIVOTS
    return traits | trait.MOVES if _copies_register(instruction) else traits


def _extra_traits(extra: extras.Extra) -> int:
    name, fields = extra.name, extra.fields
    sets_link = LR in (fields.get("d"), fields.get("h"), 2 * fields.get("l", 0)) or fields.get("r", 0) >> LR & 1
    traits = trait.SETS_LINK if sets_link or extra.text.startswith(("dls", "wls", "le lr")) else 0
    if name in ("msr", "mrs"):
        return traits | _special_register_traits(name, fields["k"]) | (trait.PIVOTS if fields.get("d") == SP else 0)
    if name.startswith(("stc", "ldc", "vlstm", "vlldm")):
        return _memory_traits("st" in name, fields["n"])
    if name == "bxaut" and fields["n"] == LR:
        return trait.VIA_LINK | trait.RETURNS
    return traits


def _loop_distance(extra: extras.Extra) -> int | None:
    """The distance that ARMv8.1-M's `wls` or `le` branches; None for any other instruction."""
    if extra.name not in ("wls", "le"):
        return None
    return 4 + 2 * extra.fields["i"] * (1 if extra.name == "wls" else -1)


def _summarize_extra(extra: extras.Extra, word: int) -> Summary:
    distance = _loop_distance(extra)
    flow = Flow.INDIRECT_JUMP if extra.name == "bxaut" else Flow.NEXT
    if distance is not None:
        flow = Flow.JUMP if extra.text == "le" else Flow.BRANCH
    size, predicates = 4 if word >> 16 else 2, len(block_conditions(word))
    return Summary(size, extra.name, flow, _extra_traits(extra), flow is Flow.BRANCH, distance, predicates)


@lru_cache(maxsize=CACHED_ENCODINGS)
def _summary(word: int) -> Summary | None:
    """The summary of an encoding, from the table or else from the extras."""
    found = match(word)
    if found is None:
        extra = extras.match_extra(word)
        return None if extra is None else _summarize_extra(extra, word)
    instruction = found[1]
    is_adr = instruction.name in _ADDITIONS and instruction.n == PC and instruction.imm is not None
    flow = Flow.TRAP if instruction.name == "bkpt" else instruction.flow
    return Summary(
        size=instruction.size,
        name="adr" if is_adr else instruction.name.partition(".")[0],
        flow=flow,
        traits=_traits(instruction),
        conditional=flow is Flow.BRANCH,
        distance=instruction.imm if flow in _DIRECT else None,
        predicates=len(block_conditions(word)),
    )


@lru_cache(maxsize=CACHED_ENCODINGS)
def _line(word: int) -> Line | None:
    if found := match(word):
        return line_of(*found)
    extra = extras.match_extra(word)
    return None if extra is None else Line(extra.text, _loop_distance(extra))


def _vocabulary() -> Vocabulary:
    mnemonics = {form.name.partition(".")[0] for form in all_forms()} | {row.name for row in extras.rows()}
    banks = {"s": 32, "d": 32, "c": 16, "p": 8}
    numbered = (f"{bank}{index}" for bank, count in banks.items() for index in range(count))
    special = extras.SPECIAL_REGISTERS
    flags = (f"{special[form]}_{group}" for form in _APSR_FORMS for group in extras.FLAG_GROUPS.values())
    others = ("i", "f", "zr", "fpscr", "apsr_nzcv", *extras.FLOAT_STATE.values())
    operands = frozenset((*NAMES, *numbered, *special.values(), *flags, *others))
    return Vocabulary(frozenset(mnemonics - {"movs"} | {"adr"}), operands)


THUMB = InstructionSet(
    name="thumb",
    alignment=2,
    endings=lambda data: find_endings(data, ENDING_MASKS),
    jumps=lambda data: find_endings(data, _JUMP_MASKS),
    summarize=lambda code: None if (word := word_of(code)) is None else _summary(word),
    listing=lambda code, address: list_run(code, address, _line),
    vocabulary=_vocabulary,
)
