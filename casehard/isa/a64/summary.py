"""A64, summarized for audits."""

from __future__ import annotations

import re
import struct
from functools import cache, lru_cache

from casehard.isa.a64.classify import WITHOUT_FLAG_SUFFIX, classify
from casehard.isa.printer import CACHED_ENCODINGS, Capstone, Line, without_target, word_lister
from casehard.isa.summary import InstructionSet, Summary, Vocabulary

_PRINTER = Capstone("ARM64", ())
_ENDING_GROUPS = re.compile(b"[\xd4\xd6\xd7]")  # the top bytes of exception calls and of branches to a register
_PC_RELATIVE = ("b", "bl", "bc", "cbz", "cbnz", "tbz", "tbnz", "adr", "adrp")
_PAGE = 4096
_HINT, _MSR_CONSTANT, _MSR, _MRS = 0xD503_201F, 0xD500_401F, 0xD510_0000, 0xD530_0000
# Not every release of Capstone 5 has names for these.
_HINT_NAMES = {
    7: "xpaclri", 8: "pacia1716", 10: "pacib1716", 12: "autia1716", 14: "autib1716", 24: "paciaz", 25: "paciasp",
    26: "pacibz", 27: "pacibsp", 28: "autiaz", 29: "autiasp", 30: "autibz", 31: "autibsp",
    32: "bti", 34: "bti c", 36: "bti j", 38: "bti jc",
}  # fmt: skip
_HINTS = {_HINT | number << 5: text.partition(" ")[::2] for number, text in _HINT_NAMES.items()}


def _is_literal_load(word: int) -> bool:
    return word & 0x3B00_0000 == 0x1800_0000


@lru_cache(maxsize=CACHED_ENCODINGS)
def _decode(word: int) -> tuple[Summary, Line] | tuple[None, None]:
    text = _HINTS.get(word) or _PRINTER.text(word.to_bytes(4, "little"))
    if text is None:
        return None, None
    mnemonic, operands = text[0], text[1].lower()
    # The vector extension has an `adr` of its own, with brackets.
    if _is_literal_load(word) or (mnemonic.partition(".")[0] in _PC_RELATIVE and "[" not in operands):
        line = without_target(mnemonic, operands, 64, granule=_PAGE if mnemonic == "adrp" else 1)
    else:
        line = Line(f"{mnemonic} {operands}".rstrip())
    return classify(word, mnemonic, operands, line.distance), line


def _system_operands() -> list[str]:
    """The names of the system registers. Capstone has no list of the system registers, so each encoding is printed."""
    registers = [opcode | index << 5 for opcode in (_MRS, _MSR) for index in range(1 << 15)]
    fields = [_MSR_CONSTANT | op1 << 16 | op2 << 5 for op1 in range(8) for op2 in range(8)]
    operands = _PRINTER.all_operands(struct.pack(f"<{len(registers) + len(fields)}I", *registers, *fields))
    return re.findall(r"\b[a-z]\w+", " ".join(operands).lower())


@cache
def _vocabulary() -> Vocabulary:
    vectors = (f"v{index}" for index in range(32))
    hints = (name for name, _ in _HINTS.values())
    mnemonics, registers = _PRINTER.names()
    return Vocabulary(
        frozenset((*mnemonics - set(WITHOUT_FLAG_SUFFIX), *hints, "bfc")),
        frozenset((*registers - {"fp", "lr"}, *_system_operands(), *vectors, "x29", "x30")),
    )


A64 = InstructionSet(
    name="a64",
    alignment=4,
    endings=lambda data: (4 * found.start() for found in _ENDING_GROUPS.finditer(data[3::4])),
    jumps=lambda data: range(0, len(data), 4),
    summarize=lambda code: _decode(int.from_bytes(code[:4], "little"))[0] if len(code) >= 4 else None,
    listing=word_lister(64, lambda word: _decode(word)[1]),
    vocabulary=_vocabulary,
)
