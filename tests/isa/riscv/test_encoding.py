import re

import pytest

from casehard.isa.instruction import EncodingError
from casehard.isa.riscv.core import Core
from casehard.isa.riscv.decode import decode, form_of
from casehard.isa.riscv.encode import encode, render, try_encode
from casehard.isa.riscv.registers import CSR_NUMBERS
from casehard.isa.riscv.text import render as with_aliases
from tests.isa.riscv import llvm as riscv_llvm
from tests.isa.riscv.binutils import NEWER, assembled_bytes, core_with_d, samples

both_widths = pytest.mark.parametrize("xlen", [32, 64])

BASE = frozenset({"i", "zicsr", "privileged"})
RV32I, RV32IC, RV64IC = Core(32, BASE), Core(32, BASE | {"zca"}), Core(64, BASE | {"zca"})
HALFWORDS = [word.to_bytes(2, "little") for word in range(1 << 16) if word & 3 != 3]
SIZE_REDUCTION = {"zcb", "zcmp", "zcmt"}


def _widened(line):
    mnemonic, space, operands = line.partition(" ")
    return f"{mnemonic}.wide{space}{operands}"


def _gnu_as(lines, xlen, folder, *directives):
    """Returns each line's bytes. CSRs go by number, since binutils does not know every name."""
    numbered = [
        re.sub(r"\w+", lambda word: str(CSR_NUMBERS.get(word[0], word[0])), line) if line.startswith("csr") else line
        for line in lines
    ]
    data, at, encodings = assembled_bytes([*directives, *numbered], xlen, folder), 0, []
    for _ in lines:
        encodings.append(data[at : at + (4 if data[at] & 3 == 3 else 2)])
        at += len(encodings[-1])
    return encodings


def _is_hint(instruction):
    """Tells whether an encoding is in the table of hints in the manual's chapter on the C extension."""
    name, d, n, imm = instruction.name, instruction.d, instruction.n, instruction.imm
    if instruction.code == b"\x01\x00" or name not in ("addi", "lui", "add", "slli", "srli", "srai"):
        return False
    return d == 0 or (imm == 0 and n == d)


@pytest.mark.toolchain
@both_widths
def test_every_halfword_is_encoded_as_gnu_as_does_and_no_hint_ever(xlen, tmp_path):
    core, real, hints = core_with_d(xlen), {}, []
    for code in HALFWORDS:
        if (form := form_of(code, core)) and form.extension not in NEWER:
            instruction = decode(code, core)
            if _is_hint(instruction):
                hints.append(render(instruction, core))
            else:
                real[render(instruction, core)] = instruction
    assert len(real) > 44_000
    assert len(hints) > 300
    assert {line: encode(line, core).size for line in hints} == dict.fromkeys(hints, 4) | {"addi zero, zero, 0": 2}

    # GNU as compresses a jump or a move only under its alias, and a call only when told to.
    aliased = [with_aliases(form_of(each.code, core), each.operands) for each in real.values()]
    theirs = _gnu_as([re.sub("^jal ", "c.jal ", line) for line in aliased], xlen, tmp_path)
    assert [line for line, code in zip(real, theirs, strict=True) if encode(line, core).code != code] == []


@pytest.mark.toolchain
@both_widths
def test_a_sample_of_every_form_is_encoded_as_gnu_as_does(xlen, tmp_path):
    core = core_with_d(xlen)
    lines = [
        render(decode(code, core), core)
        for form, code in samples(core, 25, seed=5)
        # GNU as takes no empty set for a fence, and no rounding mode for an exact conversion.
        if form.extension not in NEWER and not (form.name == "fence" or "<r:exact>" in form.source)
    ]
    lines += ["fence iorw, iorw", "fence r, ow", "fcvt.d.s fa0, ft1", "fcvt.d.wu fs2, a3"]
    assert len(lines) > 3000
    theirs = _gnu_as(lines, xlen, tmp_path, ".option norvc")
    assert [line for line, code in zip(lines, theirs, strict=True) if encode(_widened(line), core).code != code] == []


@pytest.mark.parametrize("isa", ["rv32imafdc", "rv64imafdc", "rv32imac", "rv64imac", "rv32im"])
def test_every_form_comes_back_from_its_text(isa):
    core = Core.from_isa_string(int(isa[2:4]), isa)
    for form, code in samples(core, 4, seed=6):
        instruction = decode(code, core)
        again = encode(render(instruction, core), core)
        assert (again.name, again.operands) == (instruction.name, instruction.operands)
        assert again.size <= form.size or _is_hint(instruction)
        assert decode(again.code, core).operands == again.operands


@pytest.mark.toolchain
@both_widths
def test_zcb_and_zcmp_agree_with_llvm(xlen):
    core = Core(xlen, BASE | SIZE_REDUCTION | {"m", "zba", "zbb", "zca"})
    older = Core(xlen, core.extensions - SIZE_REDUCTION)
    free = [code for code in HALFWORDS if form_of(code, older) is None]
    lines = {}
    for code, theirs in zip(free, riscv_llvm.disassemble(free, xlen), strict=True):
        if instruction := decode(code, core):
            ours = with_aliases(form_of(code, core), instruction.operands)
            assert re.sub(r"zext\.b (.*)", r"andi \1, 255", ours) == theirs
            lines[render(instruction, core)] = code
        else:  # llvm-mc prints these, though the manual reserves them
            assert theirs is None or re.fullmatch(r"cm\.mvsa01 (s\d), \1|(c\.)?(s[lr][la]i|lui) .*", theirs)
    assert len(lines) > 1500
    assert [encode(line, core).code for line in lines] == list(lines.values())
    assert riscv_llvm.assemble(list(lines), xlen) == list(lines.values())


@pytest.mark.parametrize(
    ("line", "core", "expected"),
    [
        ("addi a0, zero, 5", RV32IC, "4515"), ("addi a0, zero, 5", RV32I, "00500513"),
        ("addi.wide a0, zero, 0x5", RV32IC, "00500513"), ("add a0, zero, a1", RV32IC, "852e"),
        ("addi a0, a1, 0", RV32IC, "00058513"), ("lw ra,12(sp)", RV32IC, "40b2"),
        ("lw zero, 0(sp)", RV32IC, "00012003"),
        ("jal ra, .-2048", RV32IC, "3001"), ("jal ra, .-0x800", RV64IC, "801ff0ef"),
        ("beq a0, zero, .+254", RV32IC, "cd7d"), ("beq a0, zero, .+256", RV32IC, "10050063"),
        ("lui t0, 0x80200", RV64IC, "802002b7"), ("lui t0, 0", RV32IC, "000002b7"), ("lui sp, 1", RV32IC, "00001137"),
        ("addi sp, sp, 0", RV32IC, "00010113"), ("addi s0, sp, 0", RV32IC, "00010413"),
        ("slli zero, zero, 0x1f", RV32IC, "01f01013"), ("ebreak.wide", RV32IC, "00100073"),
        ("csrrw t1, 0x300, zero", RV32I, "30001373"), ("csrrw zero, cycle, zero", RV32I, "c0001073"),
        ("lbu a0, 0(a0)", RV32IC, "00054503"),
        ("fsd fa0, 48(sp)", Core(32, BASE | {"d", "zca", "zcd"}), "b82a"),
        ("fsd fa6, 48(sp)", Core(32, BASE | {"d", "zca", "zcd", "zcmp"}), "03013827"),  # else it would be cm.push
    ],
)  # fmt: skip
def test_the_shortest_real_encoding_is_chosen(line, core, expected):
    assert encode(line, core).code[::-1].hex() == expected


@pytest.mark.parametrize(
    "line",
    [
        "addi a0, a0, 2048", "addi a0, a0, -2049", "addi a0, a0, 0xffffffff", "sw a0, 2048(sp)", "slli a0, a0, 32",
        "slli a0, a0, -1", "lui a0, 0x100000", "lui a0, -1", "beq a0, a1, .+4096", "beq a0, a1, .+3", "beq a0, a1, 8",
        "jal ra, .+1048576", "csrrwi a0, mstatus, 32", "csrrw a0, 0x1000, a0", "csrrw a0, nothing, a0",
        "mul a0, a0, a1", "ld a0, 0(sp)", "fence.i", "sh1add a0, a0, a1", "cm.push {ra}, -16",
        "", "ret", "addi a0, a0", "addi a0, a0, 1, 2", "addi a0, fa0, 1", "addi a0, a0, a1", "addi a0, a0, _",
        "lw a0, 4, sp", "lw a0, (sp)", "addi a0 a0 1", "addi a0, a0, {", "mret a0",
    ],
)  # fmt: skip
def test_what_does_not_fit_the_core_is_refused(line):
    assert try_encode(line, RV32IC) is None
    with pytest.raises(EncodingError, match=re.escape(f"`{line}`")):
        encode(line, RV32IC)


def test_render_replaces_operands_beyond_what_the_encoding_held():
    assert render(encode("addi a0, a0, 1", RV32IC), RV32IC, n=6, i=-2000) == "addi a0, t1, -2000"
    assert render(encode("bne a0, zero, .+8", RV32IC), RV32IC, i=-4000) == "bne a0, zero, .-4000"
    assert render(encode("lui a0, 1", RV32IC), RV32IC, i=0x8020_0000) == "lui a0, 0x80200"


@pytest.mark.parametrize("changed", [{"i": 0x1234}, {"i": 0x8020_0000}, {"d": -1}, {"d": 32}, {"m": 1}])
def test_render_refuses_an_operand_that_its_text_would_change(changed):
    with pytest.raises(EncodingError, match="cannot be written"):
        render(encode("lui a0, 1", RV64IC), RV64IC, **changed)


def test_render_refuses_an_instruction_of_another_core():
    with pytest.raises(EncodingError, match="not an instruction"):
        render(encode("addi a0, a0, 1", RV32IC), RV32I)
