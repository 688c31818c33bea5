"""Patterns of instructions, such as `svc`, `cps*` and `msr control`."""

from __future__ import annotations

import re
from fnmatch import filter as matching
from fnmatch import fnmatchcase
from functools import cache

from casehard.isa.riscv.registers import NAMES
from casehard.isa.summary import Vocabulary
from casehard.model.spelling import hint
from casehard.survey.architecture import instruction_set
from casehard.survey.code import Site

_WORDS = re.compile(r"[\w.*?-]+")
_NUMBER = re.compile(r"-?(0x[0-9a-f]{1,16}|0|[1-9][0-9]{0,19})")
_ARM_NUMBERS = {"ip": "r12", "sp": "r13", "lr": "r14", "pc": "r15"}
_RISCV_NUMBERS = {name: f"x{number}" for number, name in enumerate(NAMES)}
_NUMBERED = dict.fromkeys(("thumb", "a32", "t32"), _ARM_NUMBERS) | dict.fromkeys(("rv32", "rv64"), _RISCV_NUMBERS)


def _words(text: str) -> list[str]:
    """The words of an instruction or a pattern. Numbers are spelled one way, whatever their base."""
    return [str(int(word, 0)) if _NUMBER.fullmatch(word) else word for word in _WORDS.findall(text.lower())]


@cache
def _vocabulary(arch: str) -> Vocabulary:
    isa = instruction_set(arch)
    mnemonics, operands = isa.vocabulary()
    return Vocabulary(mnemonics, operands.union(_NUMBERED.get(isa.name, {}).values()))


def validate(pattern: str) -> str:
    """Raises ValueError for a pattern that no instruction of any set can match: it would let everything pass."""
    mnemonic, *operands = _words(pattern) or ["0"]
    if _NUMBER.fullmatch(mnemonic):
        raise ValueError(f"{pattern!r} does not start with a mnemonic")
    operands, known = [word for word in operands if not _NUMBER.fullmatch(word)], list[Vocabulary]()
    for arch in ("armv8m", "rv64", "rv32", "arm", "aarch64"):
        known.append(words := _vocabulary(arch))
        if matching(words.mnemonics, mnemonic) and all(matching(words.operands, word) for word in operands):
            return pattern
    owners = [words for words in known if matching(words.mnemonics, mnemonic)]
    if not owners:
        mnemonics = {name for words in known for name in words.mnemonics}
        raise ValueError(f"unknown mnemonic {mnemonic!r}{hint(mnemonic, mnemonics)}")
    names = {name for words in owners for name in words.operands}
    wrong = next((word for word in operands if not matching(names, word)), operands[-1])
    raise ValueError(f"{mnemonic} has no operand {wrong!r}{hint(wrong, names)} (one instruction to a pattern)")


def matches(pattern: str, site: Site) -> bool:
    """Whether an instruction matches a pattern.

    The first word is the mnemonic, with or without its condition. Each other word is among the operands.
    """
    mnemonic, *wanted = _words(pattern)
    printed, *operands = _words(site.text) or [""]
    if not any(fnmatchcase(name, mnemonic) for name in (site.summary.name, printed, printed.removesuffix(".w"))):
        return False
    numbered = _NUMBERED.get(site.isa.name, {})
    operands += [numbered[name] for name in operands if name in numbered]
    operands += [name[:4] for name in operands if name[1:5] == "psr_"]
    operands += list(operands[0]) if printed.startswith("cpsi") else []
    return all(matching(operands, word) for word in wanted)
