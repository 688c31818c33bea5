"""Instructions as text, with the customary aliases."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from casehard.isa.riscv.forms import Form, all_forms
from casehard.isa.riscv.operands import FENCE_SETS, ORDERINGS, ROUNDING
from casehard.isa.riscv.registers import CSR_NAMES, CSR_NUMBERS, FLOAT_NAMES, NAMES, NUMBERS
from casehard.isa.summary import Vocabulary

# `name and operands | alias`. The first line that fits wins.
_ALIASES = """
addi d=zero n=zero i=0 | nop
addi n=zero | li {d}, {i}
addi i=0 | mv {d}, {n}
addiw i=0 | sext.w {d}, {n}
add.uw m=zero | zext.w {d}, {n}
andi i=255 | zext.b {d}, {n}
xori i=-1 | not {d}, {n}
sub n=zero | neg {d}, {m}
subw n=zero | negw {d}, {m}
sltiu i=1 | seqz {d}, {n}
sltu n=zero | snez {d}, {m}
slt m=zero | sltz {d}, {n}
slt n=zero | sgtz {d}, {m}
beq m=zero | beqz {n}, {i}
bne m=zero | bnez {n}, {i}
bge n=zero | blez {m}, {i}
bge m=zero | bgez {n}, {i}
blt m=zero | bltz {n}, {i}
blt n=zero | bgtz {m}, {i}
jal d=zero | j {i}
jal d=ra | jal {i}
jalr d=zero n=ra i=0 | ret
jalr d=zero i=0 | jr {n}
jalr d=zero | jr {i}({n})
jalr d=ra i=0 | jalr {n}
jalr d=ra | jalr {i}({n})
jalr i=0 | jalr {d}, {n}
fence p=15 q=15 | fence
fence p=1 q=0 | pause
sfence.vma n=zero m=zero | sfence.vma
sfence.vma m=zero | sfence.vma {n}
hfence.vvma n=zero m=zero | hfence.vvma
hfence.vvma m=zero | hfence.vvma {n}
hfence.gvma n=zero m=zero | hfence.gvma
hfence.gvma m=zero | hfence.gvma {n}
csrrs c=cycle n=zero | rdcycle {d}
csrrs c=time n=zero | rdtime {d}
csrrs c=instret n=zero | rdinstret {d}
csrrs c=cycleh n=zero | rdcycleh {d}
csrrs c=timeh n=zero | rdtimeh {d}
csrrs c=instreth n=zero | rdinstreth {d}
csrrs c=fcsr n=zero | frcsr {d}
csrrs c=frm n=zero | frrm {d}
csrrs c=fflags n=zero | frflags {d}
csrrw c=fcsr d=zero | fscsr {n}
csrrw c=fcsr | fscsr {d}, {n}
csrrw c=frm d=zero | fsrm {n}
csrrw c=frm | fsrm {d}, {n}
csrrw c=fflags d=zero | fsflags {n}
csrrw c=fflags | fsflags {d}, {n}
csrrwi c=frm | fsrmi {d}, {i}
csrrwi c=fflags | fsflagsi {d}, {i}
csrrs n=zero | csrr {d}, {c}
csrrw d=zero | csrw {c}, {n}
csrrs d=zero | csrs {c}, {n}
csrrc d=zero | csrc {c}, {n}
csrrwi d=zero | csrwi {c}, {i}
csrrsi d=zero | csrsi {c}, {i}
csrrci d=zero | csrci {c}, {i}
mop.rr.7 d=zero n=zero m=ra | sspush {m}
mop.rr.7 d=zero n=zero m=t0 | sspush {m}
mop.r.28 d=zero n=ra | sspopchk {n}
mop.r.28 d=zero n=t0 | sspopchk {n}
mop.r.28 d=zero n=zero | mop.r.28 {d}, {n}
mop.r.28 n=zero | ssrdp {d}
mop.1 | sspush ra
mop.5 | sspopchk t0
"""
_SIGN_INJECTIONS = {"fsgnj": "fmv", "fsgnjn": "fneg", "fsgnjx": "fabs"}  # where both sources are the same
_PLACEHOLDER = re.compile(r"\{(\w)\}")
_NAMED_VALUES = NUMBERS | CSR_NUMBERS


class _Spelling(NamedTuple):
    operands: tuple[tuple[str, int], ...]  # the values that it is for
    template: str
    shown: tuple[tuple[str, Callable[[int], str]], ...]


@cache
def _aliases() -> dict[str, list[tuple[dict[str, int], str]]]:
    aliases: dict[str, list[tuple[dict[str, int], str]]] = {}
    for line in _ALIASES.strip().splitlines():
        instruction, syntax = line.split(" | ")
        name, *pairs = instruction.split()
        texts = dict(pair.split("=") for pair in pairs)
        operands = {key: _NAMED_VALUES[text] if text in _NAMED_VALUES else int(text) for key, text in texts.items()}
        aliases.setdefault(name, []).append((operands, syntax))
    for name, alias in _SIGN_INJECTIONS.items():
        for suffix in (".s", ".d"):
            aliases[name + suffix] = [({"s": same, "t": same}, alias + suffix + " {f}, {s}") for same in range(32)]
    return aliases


@cache
def _spellings(form: Form) -> tuple[_Spelling, ...]:
    """The ways to print a form, aliases first. The last one fits any operands."""
    is_compressed_move = form.name == "add" and "<n=zero>" in form.source
    choices = list(_aliases().get(form.name, ()))
    choices.append(({}, "mv {d}, {m}" if is_compressed_move else form.syntax))
    return tuple(
        _Spelling(
            tuple(operands.items()),
            _PLACEHOLDER.sub("%s", syntax),
            tuple((key, form.fields[key].codec.show) for key in _PLACEHOLDER.findall(syntax)),
        )
        for operands, syntax in choices
    )


def render(form: Form, values: dict[str, int]) -> str:
    """The text of an instruction. A branch target is `.+DISTANCE`, and comes last."""
    for operands, template, shown in _spellings(form):
        for key, value in operands:
            if values[key] != value:
                break
        else:
            return template % tuple([show(values[key]) for key, show in shown])
    raise ValueError(f"`{form.source}` has no spelling")


@cache
def vocabulary() -> Vocabulary:
    words, operands = set[str](), {*NAMES, *FLOAT_NAMES, *CSR_NAMES.values(), *ROUNDING.values(), *FENCE_SETS[1:]}
    for form in all_forms():
        words.update(form.name + suffix for suffix in (ORDERINGS if "<o:ordering>" in form.source else ("",)))
    words.update(syntax.partition(" ")[0] for choices in _aliases().values() for _, syntax in choices)
    return Vocabulary(frozenset(words), frozenset(operands))
