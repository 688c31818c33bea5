"""Encodings that M-profile cores run and an audit must know, but that the rewriter's table leaves out.

Rows are `bits | syntax`, as in `table`, and are tried only after it. `<x:how>` prints field x by one of
`_SHOW`, and the row does not match where that gives None. Destinations are d, l and h.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

from casehard.isa.instruction import bits
from casehard.isa.thumb.registers import CONDITIONS, NAMES, PC, SP, SPECIAL
from casehard.isa.thumb.text import number

_KEYS = {0x20 + index: f"pac_key_{'pu'[index >> 2]}_{index & 3}" for index in range(8)}
_BANKED = {code: name for code, name in SPECIAL.items() if code >= 8 and name != "basepri_max"} | _KEYS | {24: "sp"}
SPECIAL_REGISTERS = SPECIAL | _KEYS | {0x80 | code: f"{name}_ns" for code, name in _BANKED.items()}
FLOAT_STATE = {2: "fpscr_nzcvqc", 12: "vpr", 13: "p0", 14: "fpcxtns", 15: "fpcxts"}
FLAG_GROUPS = {1: "g", 2: "nzcvq", 3: "nzcvqg"}

_ROWS = """
10111111 iiii0000 | hint #<i:number>
10111111 11101000 | it al
10111111 11100100 | itt al
10111111 11100010 | ittt al
10111111 11100001 | itttt al
1111001110101111 1000000000001101 | pacbti ip, lr, sp
1111001110101111 1000000000001111 | bti
1111001110101111 1000000000010000 | esb
1111001110101111 1000000000011101 | pac ip, lr, sp
1111001110101111 1000000000101101 | aut ip, lr, sp
1111001110101111 100000001111iiii | dbg #<i:number>
1111001110101111 10000000iiiiiiii | hint.w #<i:number>
111110110101nnnn aaaa11110001mmmm | bxaut <a>, <n>, <m:sp>
111110110101nnnn aaaa11110000mmmm | autg <a>, <n:sp>, <m:sp>
111110110110nnnn 1111dddd0000mmmm | pacg <d>, <n:sp>, <m:sp>
111010100101nnnn 1000ddddccccmmmm | csel <d>, <n:zero>, <m:zero>, <c:condition>
111010100101nnnn 1001ddddccccmmmm | csinc <d>, <n:zero>, <m:zero>, <c:condition>
111010100101nnnn 1010ddddccccmmmm | csinv <d>, <n:zero>, <m:zero>, <c:condition>
111010100101nnnn 1011ddddccccmmmm | csneg <d>, <n:zero>, <m:zero>, <c:condition>
1110100010011111 rrrrrrrrrrrrrrrr | clrm {<r:cleared>}
111010100101lll0 mmmmhhh100001101 | lsll <l:even>, <h:odd>, <m>
111010100101lll0 mmmmhhh100101101 | asrl <l:even>, <h:odd>, <m>
111010100101dddd mmmm111100001101 | uqrshl <d>, <m>
111010100101dddd mmmm111100101101 | sqrshr <d>, <m>
111010100101lll1 mmmmhhh1i0001101 | uqrshll <l:even>, <h:odd>, #<i:saturation>, <m>
111010100101lll1 mmmmhhh1i0101101 | sqrshrl <l:even>, <h:odd>, #<i:saturation>, <m>
111100000100nnnn 1110000000000001 | dls lr, <n>
111100000100nnnn 1100Iiiiiiiiiii1 | wls lr, <n>,
1111000000001111 1100Iiiiiiiiiii1 | le lr,
1111000000101111 1100Iiiiiiiiiii1 | le
111011000010nnnn 0000101000000000 | vlstm <n:sp>
111011000011nnnn 0000101000000000 | vlldm <n:sp>
111011000010nnnn 0000101010000000 | vlstm <n:sp>, {d0-d31}
111011000011nnnn 0000101010000000 | vlldm <n:sp>, {d0-d31}
111011101111kkkk dddd101000010000 | vmrs <d>, <k:state>
111011101110kkkk nnnn101000010000 | vmsr <k:state>, <n>
111010000100nnnn 1111dddd10000000 | tta <d>, <n:sp>
111010000100nnnn 1111dddd11000000 | ttat <d>, <n:sp>
111100111000nnnn 1000gg00000000kk | msr <k:special>_<g:flags>, <n>
111100111000nnnn 10001000kkkkkkkk | msr <k:special>, <n:sp>
1111001111101111 1000ddddkkkkkkkk | mrs <d:sp>, <k:special>
11111000i0011111 1111iiiiiiiiiiii | pld [pc, #<i:offset12>]
11111001i0011111 1111iiiiiiiiiiii | pli [pc, #<i:offset12>]
111110001011nnnn 1111iiiiiiiiiiii | pldw [<n:sp>, #<i:number>]
"""

_SHOW: dict[str, Callable[[int], str | None]] = {
    "": lambda raw: None if raw in (SP, PC) else NAMES[raw],
    "sp": lambda raw: None if raw == PC else NAMES[raw],
    "zero": lambda raw: {SP: None, PC: "zr"}.get(raw, NAMES[raw]),
    "result": lambda raw: {SP: None, PC: "apsr_nzcv"}.get(raw, NAMES[raw]),
    "even": lambda raw: NAMES[2 * raw],
    "odd": lambda raw: NAMES[2 * raw + 1] if 2 * raw + 1 < SP else None,
    "cleared": lambda raw: None if raw >> SP & 1 else ", ".join((*NAMES[:PC], "apsr")[n] for n in bits(raw)) or None,
    "condition": dict(enumerate(CONDITIONS[:-1])).get,
    "special": SPECIAL_REGISTERS.get,
    "state": FLOAT_STATE.get,
    "flags": FLAG_GROUPS.get,
    "index": str,
    "number": number,
    "shift": lambda raw: number(raw or 32),
    "saturation": lambda raw: number(48 if raw else 64),
    "offset8": lambda raw: number(4 * (raw & 0xFF) * (1 if raw >> 8 else -1)),
    "offset12": lambda raw: number((raw & 0xFFF) * (1 if raw >> 12 else -1)),
}
_PLACEHOLDER = re.compile(r"<(\w):?(\w*)>")


def _long_shifts() -> Iterator[str]:
    for kind, name in enumerate(("lsll", "lsrl", "asrl")):
        yield f"111010100101lll0 0iiihhh1ii{kind:02b}1111 | {name} <l:even>, <h:odd>, #<i:shift>"
    for kind, name in enumerate(("uqshl", "urshr", "srshr", "sqshl")):
        yield f"111010100101dddd 0iii1111ii{kind:02b}1111 | {name} <d>, #<i:shift>"
        yield f"111010100101lll1 0iiihhh1ii{kind:02b}1111 | {name}l <l:even>, <h:odd>, #<i:shift>"


def _coprocessors() -> Iterator[str]:
    """The rows for coprocessor instructions.

    Only p0 to p7 can be a vendor's. The rest are the floating-point and vector units, or fault.
    """
    unit, x, y, z = "p<p:index>", "c<x:index>", "c<y:index>", "c<z:index>"
    for second, two in enumerate(("", "2")):
        head = f"111{second}"
        yield f"{head}1110ooooxxxx zzzz0pppqqq0yyyy | cdp{two} {unit}, #<o:number>, {z}, {x}, {y}, #<q:number>"
        yield f"{head}1110ooo0xxxx nnnn0pppqqq1yyyy | mcr{two} {unit}, #<o:number>, <n>, {x}, {y}, #<q:number>"
        yield f"{head}1110ooo1xxxx dddd0pppqqq1yyyy | mrc{two} {unit}, #<o:number>, <d:result>, {x}, {y}, #<q:number>"
        yield f"{head}11000100mmmm nnnn0pppooooyyyy | mcrr{two} {unit}, #<o:number>, <n>, <m>, {y}"
        yield f"{head}11000101hhhh dddd0pppooooyyyy | mrrc{two} {unit}, #<o:number>, <d>, <h>, {y}"
        modes = {"1i_0": "[<n:sp>, #<i:offset8>]", "1i_1": "[<n:sp>, #<i:offset8>]!",
                 "0i_1": "[<n:sp>], #<i:offset8>", "01_0": "[<n:sp>], {<i:index>}"}  # fmt: skip
        for mode, address in modes.items():
            for load, name in enumerate(("stc", "ldc")):
                for long, suffix in enumerate(("", "l")):
                    first = f"{head}110{mode.replace('_', str(long))}{load}nnnn"
                    yield f"{first} zzzz0pppiiiiiiii | {name}{two}{suffix} {unit}, {z}, {address}"


class Row(NamedTuple):
    pattern: str
    mask: int
    value: int
    syntax: str

    @property
    def name(self) -> str:
        return re.sub(r"^itt+$", "it", re.split("[ .]", self.syntax)[0])

    def fields(self, word: int) -> dict[str, int]:
        """The value of each field of a word that matches this row. A field's upper-case letter marks its low bits."""
        values: dict[str, int] = {}
        digits = zip(self.pattern, f"{word:0{len(self.pattern)}b}", strict=True)
        for letter, digit in sorted(digits, key=lambda pair: pair[0].isupper()):
            if letter.isalpha():
                values[letter.lower()] = values.get(letter.lower(), 0) << 1 | int(digit)
        return values


class Extra(NamedTuple):
    name: str
    text: str
    fields: dict[str, int]


def _row(line: str) -> Row:
    spaced, syntax = line.split(" | ")
    pattern = spaced.replace(" ", "")
    mask = int(re.sub("[^1]", "0", pattern.replace("0", "1")), 2)
    # The bits above a 16-bit row must be zero.
    return Row(pattern, mask | -1 << len(pattern), int(re.sub("[^1]", "0", pattern), 2), syntax)


@cache
def rows() -> tuple[Row, ...]:
    return tuple(map(_row, (*_ROWS.strip().splitlines(), *_long_shifts(), *_coprocessors())))


def match_extra(word: int) -> Extra | None:
    """Decodes a halfword, or two with the first in the high bits."""
    for row in rows():
        if word & row.mask == row.value:
            fields = row.fields(word)
            shown = [_SHOW[how](fields[key]) for key, how in _PLACEHOLDER.findall(row.syntax)]
            if None not in shown:
                template = _PLACEHOLDER.sub("%s", row.syntax)
                return Extra(row.name, template % tuple(shown), fields)
    return None
