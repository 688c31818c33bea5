"""Patterns of instructions, such as `svc`, `cps*` and `msr control`."""

from __future__ import annotations

import re
from fnmatch import filter as matching
from fnmatch import fnmatchcase
from functools import cache

from casehard.model.spelling import hint
from casehard.survey.architecture import instruction_set
from casehard.survey.code import Site

_WORDS = re.compile(r"[\w.*?-]+")
_NUMBER = re.compile(r"-?(0x[0-9a-f]{1,16}|0|[1-9][0-9]{0,19})")
_SAME_REGISTER = {"r9": "sb", "r10": "sl", "r11": "fp", "r12": "ip", "r13": "sp", "r14": "lr", "r15": "pc"}


def _words(text: str) -> list[str]:
    """Numbers are spelled one way, whatever their base."""
    return [str(int(word, 0)) if _NUMBER.fullmatch(word) else word for word in _WORDS.findall(text.lower())]


@cache
def _vocabulary() -> frozenset[str]:
    sets = map(instruction_set, ("armv8m", "arm", "t32", "aarch64", "rv32", "rv64"))
    return frozenset(_SAME_REGISTER).union(*(isa.vocabulary() for isa in sets))


def validate(pattern: str) -> str:
    """A word that no instruction set has would match nothing, and so let everything pass."""
    words = _words(pattern)
    if not words or _NUMBER.fullmatch(words[0]):
        raise ValueError(f"{pattern!r} does not start with a mnemonic")
    for word in words:
        if not _NUMBER.fullmatch(word) and not matching(_vocabulary(), word):
            raise ValueError(f"no instruction set has a mnemonic or register {word!r}{hint(word, _vocabulary())}")
    return pattern


def matches(pattern: str, site: Site) -> bool:
    """The first word is the mnemonic, with or without its condition. Each other word is among the operands."""
    mnemonic, *wanted = _words(pattern)
    printed, *operands = _words(site.text) or [""]
    if not any(fnmatchcase(name, mnemonic) for name in (site.summary.name, printed, printed.removesuffix(".w"))):
        return False
    operands += [number for number, name in _SAME_REGISTER.items() if name in operands]
    return all(matching(operands, word) for word in wanted)
