"""Why one of ROPgadget's listings is no gadget here.

This judges Capstone's text and the bytes, and uses none of casehard's decoders, so that it can catch their errors.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from enum import Enum, auto
from functools import cache
from typing import NamedTuple

import capstone

from casehard.image.image import Image
from casehard.model.gadgets import DEFAULT_DEPTH

CLASSES = (
    "outside-image", "misaligned", "direct-branch", "no-transfer", "passes-transfer", "passes-trap", "too-long",
    "not-an-instruction", "unpredictable",
)  # fmt: skip


class Listing(NamedTuple):
    text: str  # the instructions, joined by " ; "
    code: bytes


class _Kind(Enum):
    ENDING = auto()
    BRANCH = auto()  # direct, and control may pass it
    TRANSFER = auto()  # direct, and control never passes it
    TRAP = auto()


class _Syntax(NamedTuple):
    alignment: int
    engine: capstone.Cs  # set up as in ROPgadget
    kinds: dict[_Kind, str]  # patterns for the text of an instruction
    flaws: tuple[tuple[str, str], ...] = ()  # a class, and a pattern for its bytes in hex, a space and its text


_IF = "(eq|ne|hs|lo|mi|pl|vs|vc|hi|ls|ge|lt|gt|le)"
_WRITERS = "(ldr|and|eor|sub|rsb|add|adc|sbc|rsc|orr|mov|bic|mvn|lsl|lsr|asr|ror|rrx)s?"
_THUMB_FLAWS = (
    ("not-an-instruction", r"\w+ blx #.*"),  # it would switch to A32
    ("not-an-instruction", r"(..[ef]f|[02468ace].f9).... v.*"),  # Advanced SIMD
    ("not-an-instruction", r"\w+ (cdp|ldc|stc|mcrr?|mrr?c)2?l? p(8|9|1\d),.*"),  # reserved coprocessors
    ("unpredictable", r"..e[ab]..[89a-f]. .*"),  # a shifted register, with the bit set that should be zero
    ("unpredictable", r"\w+ (pop|ldm).*lr, pc}"),
    ("unpredictable", r"\w{8} [su]?m(ul|l[as]).*\b(sp|pc)\b.*"),
    ("unpredictable", r"\w{8} (st[rc]|mcr).*\bpc\b.*"),
)
_SYNTAXES = {
    "thumb": _Syntax(
        2,
        capstone.Cs(capstone.CS_ARCH_ARM, capstone.CS_MODE_THUMB),
        {
            _Kind.ENDING: rf"bl?x(ns)?{_IF}? \w+|(tb[bh]|svc).*|(pop|ldm).*pc}}|(add|mov|ldr){_IF}?(\.w)? pc,.*",
            _Kind.BRANCH: rf"(bl?{_IF}(\.w)?|cbn?z \w+,) #.*",
            _Kind.TRANSFER: r"bl?(\.w)? #.*",
            _Kind.TRAP: r"(udf|bkpt)(\.w)? .*|trap",
        },
        _THUMB_FLAWS,
    ),
    "a32": _Syntax(
        4,
        capstone.Cs(capstone.CS_ARCH_ARM, capstone.CS_MODE_ARM),
        {
            _Kind.ENDING: rf"(bl?x|bxj){_IF}? \w+|(svc|smc|hvc|eret|rfe).*|(pop|ldm).*pc}}.*|{_WRITERS}{_IF}? pc,.*",
            _Kind.BRANCH: rf"bl?{_IF} #.*",
            _Kind.TRANSFER: r"(b|blx?) #.*",
            _Kind.TRAP: r"(udf|bkpt|hlt) .*|trap",
        },
    ),
    "a64": _Syntax(
        4,
        capstone.Cs(capstone.CS_ARCH_ARM64, capstone.CS_MODE_ARM),
        {
            _Kind.ENDING: r"((br|blr|ret|eret)(a[ab]z?)?|drps|svc|hvc|smc)\b.*",
            _Kind.BRANCH: rf"(b\.{_IF}|[ct]bn?z) .*",
            _Kind.TRANSFER: r"(bl?|b\.al|b\.nv) .*",
            _Kind.TRAP: r"(udf|brk|hlt|dcps\d)\b.*",
        },
    ),
    "rv64": _Syntax(
        2,
        capstone.Cs(capstone.CS_ARCH_RISCV, capstone.CS_MODE_RISCV64 | capstone.CS_MODE_RISCVC),
        {
            _Kind.ENDING: r"((c\.)?j(al)?r|[ms]?ret|ecall)\b.*",
            _Kind.BRANCH: r"(c\.)?b(eq|ne|lt|ge|gt|le)[uz]? .*",
            _Kind.TRANSFER: r"(c\.)?j(al)? .*",
            _Kind.TRAP: r"(c\.)?(ebreak|unimp)",
        },
        (("not-an-instruction", r"\w+ c\.lui \w+, 0"),),  # reserved
    ),
}


@cache
def _kind(isa: str, line: str) -> _Kind | None:
    return next((kind for kind, pattern in _SYNTAXES[isa].kinds.items() if re.fullmatch(pattern, line)), None)


def _decoded(isa: str, code: bytes) -> Iterator[tuple[bytes, str]]:
    """Yields the bytes and text of each instruction, up to the depth or to the first that Capstone does not know."""
    for offset, size, mnemonic, operands in _SYNTAXES[isa].engine.disasm_lite(code, 0, DEFAULT_DEPTH):
        yield code[offset : offset + size], f"{mnemonic} {operands}".rstrip()


def _flaw(isa: str, code: bytes) -> str | None:
    """Returns the class of the first instruction, up to the ending, that Capstone accepts and the architecture does
    not.
    """
    for encoding, line in _decoded(isa, code):
        for name, pattern in _SYNTAXES[isa].flaws:
            if re.fullmatch(pattern, f"{encoding.hex()} {line}"):
                return name
        if _kind(isa, line) is _Kind.ENDING:
            break
    return None


def class_of(isa: str, image: Image, address: int, listing: Listing) -> str | None:
    """Returns one of CLASSES, or None if a real gadget seems to start at the address."""
    room = next((span.end - address for span in image.loaded if address in span), 0)
    if room < len(listing.code):
        return "outside-image"
    if address % _SYNTAXES[isa].alignment:
        return "misaligned"
    code = image.read(address, min(room, 4 * DEFAULT_DEPTH))
    kinds = [_kind(isa, line) for line in listing.text.split(" ; ")]
    if _Kind.ENDING not in kinds:
        # Control may go on behind the listing, as at a conditional branch, and come to an ending in time.
        onward = [] if _Kind.TRANSFER in kinds else [_kind(isa, line) for _, line in _decoded(isa, code)]
        if next((kind for kind in onward if kind not in (None, _Kind.BRANCH)), None) is _Kind.ENDING:
            return _flaw(isa, code)
        return "direct-branch" if kinds[-1] in (_Kind.BRANCH, _Kind.TRANSFER) else "no-transfer"
    before = kinds[: kinds.index(_Kind.ENDING)]
    if _Kind.TRANSFER in before:
        return "passes-transfer"
    if _Kind.TRAP in before:
        return "passes-trap"
    return "too-long" if len(before) >= DEFAULT_DEPTH else _flaw(isa, code)
