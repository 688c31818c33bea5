import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from casehard.isa import summary as trait
from casehard.isa.instruction import Access, Flow, bits
from casehard.isa.riscv.core import Core, declared_extensions
from casehard.isa.riscv.decode import decode, form_of
from casehard.isa.riscv.registers import NAMES
from casehard.isa.riscv.summary import instruction_set
from tests.isa.riscv.binutils import assembled_bytes, samples

SMALL = "rv32imac"
_TEXT = st.lists(st.sampled_from("rv3264icdzsp0_ \0\n\u0663\udc80"), max_size=20).map("".join)


def encoding(digits):
    return bytes.fromhex(digits)[::-1]


def text_of(digits, xlen=32, isa=SMALL):
    found = instruction_set(xlen, isa)
    return found.summarize(encoding(digits)) and found.listing(encoding(digits), 0x1000)[0]


def traits(names):
    return sum(getattr(trait, name) for name in names.split())


# Extensions that binutils 2.40 lacks. The bits are worked out from the manual's diagrams.
@pytest.mark.parametrize(
    ("xlen", "digits", "text"),
    [
        (32, "81c8", "lbu a0, 1(a1)"), (32, "81a8", "lbu a0, 2(a1)"), (32, "85a8", "lhu a0, 2(a1)"),
        (32, "85c8", "lh a0, 0(a1)"), (32, "89e8", "sb a0, 3(a1)"), (32, "8da8", "sh a0, 2(a1)"), (32, "8de8", None),
        (32, "9d61", "zext.b a0, a0"), (32, "9d65", "sext.b a0, a0"), (32, "9d69", "zext.h a0, a0"),
        (32, "9d6d", "sext.h a0, a0"), (64, "9d71", "zext.w a0, a0"), (32, "9d71", None), (32, "9d75", "not a0, a0"),
        (32, "9d79", None), (32, "9d4d", "mul a0, a0, a1"),
        (32, "b842", "cm.push {ra}, -16"), (32, "b856", "cm.push {ra, s0}, -32"), (32, "b832", None),
        (32, "b8fe", "cm.push {ra, s0-s11}, -112"), (64, "b8fe", "cm.push {ra, s0-s11}, -160"),
        (32, "ba82", "cm.pop {ra, s0-s3}, 32"), (64, "ba82", "cm.pop {ra, s0-s3}, 48"),
        (32, "bce2", "cm.popretz {ra, s0-s9}, 48"), (32, "be62", "cm.popret {ra, s0-s1}, 16"),
        (64, "be62", "cm.popret {ra, s0-s1}, 32"), (32, "bf42", None),
        (32, "aca2", "cm.mvsa01 s1, s0"), (32, "ac22", None), (32, "ad7e", "cm.mva01s s2, s7"),
        (32, "ac62", "cm.mva01s s0, s0"), (32, "a07e", "cm.jt 31"), (32, "a082", "cm.jalt 32"),
        (32, "0ec5d533", "czero.eqz a0, a1, a2"), (64, "0ec5f533", "czero.nez a0, a1, a2"),
        (32, "81c5c573", "mop.r.0 a0, a1"), (32, "c5e5c573", "mop.r.22 a0, a1"),
        (32, "8ec5c573", "mop.rr.3 a0, a1, a2"), (32, "6781", "mop.15"), (32, "6201", None),
        (32, "ce104073", "sspush ra"), (32, "cdc2c073", "sspopchk t0"), (32, "cdc04573", "ssrdp a0"),
        (32, "6081", "sspush ra"), (32, "6281", "sspopchk t0"), (32, "70200073", "mnret"),
    ],
)  # fmt: skip
def test_newer_extensions(xlen, digits, text):
    assert text_of(digits, xlen, f"rv{xlen}imac") == text


@pytest.mark.parametrize(
    ("xlen", "digits", "reads", "writes", "access"),
    [
        (32, "b856", "ra sp s0", "sp", Access(True, 2, -8, 8, (1, 8), writeback=-32)),
        (64, "ba72", "sp", "ra sp s0 s1 s2", Access(False, 2, 0, 32, (1, 8, 9, 18), writeback=32)),
        (32, "bc46", "sp", "ra sp a0", Access(False, 2, 28, 4, (1,), writeback=32)),
        (32, "aca2", "a0 a1", "s0 s1", None),
        (32, "ad7e", "s2 s7", "a0 a1", None),
        (32, "a082", "", "ra", None),
        (32, "89e8", "a0 a1", "", Access(True, 11, 3, 1, (10,))),
        (32, "00a5b427", "a1", "", Access(True, 11, 8, 8, (10,), floating=True)),  # fsd fa0, 8(a1)
        (32, "c0057553", "", "a0", None),  # fcvt.w.s a0, fa0
        (32, "18c5a52f", "a1 a2", "a0", Access(True, 11, 0, 4, (12,), exclusive=True)),  # sc.w a0, a2, (a1)
        (32, "3005d573", "", "a0", None),  # csrrwi a0, mstatus, 11
    ],
)
def test_effects_that_unicorn_does_not_show(xlen, digits, reads, writes, access):
    found = decode(encoding(digits), Core.from_isa_string(xlen, SMALL))
    names = [" ".join(NAMES[number] for number in bits(mask)) for mask in (found.reads, found.writes)]
    assert (*names, found.access) == (reads, writes, access)


def test_a_compressed_instruction_has_its_base_name_and_knows_its_extension():
    core = Core.from_isa_string(32, None)
    found = decode(encoding("41c8") + b"more", core)
    assert (found.name, found.size, found.code, found.d, found.n, found.imm) == ("lw", 2, b"\xc8\x41", 10, 11, 4)
    extensions = [form_of(encoding(digits), core).extension for digits in ("41c8", "be42", "0ec5d533", "02c58533")]
    assert extensions == ["zca", "zcmp", "zicond", "m"]


def test_one_halfword_is_a_call_on_rv32_and_an_addition_on_rv64():
    assert (text_of("2505", 32), text_of("2505", 64)) == ("jal 0x1620", "addiw a0, a0, 1")
    assert instruction_set(32).summarize(encoding("2505")) == (2, "jal", Flow.CALL, trait.SETS_LINK, False, 0x620, 0)


def test_a_listing_follows_its_address_and_wraps_round():
    code = encoding("bff5") + encoding("00b50463") + encoding("8082")
    assert instruction_set(32).listing(code, 0) == ["j 0xfffffffc", "beq a0, a1, 0xa", "ret"]
    assert instruction_set(64).listing(code, 0x8000_1000) == ["j 0x80000ffc", "beq a0, a1, 0x8000100a", "ret"]


_FSDSP = ["fsd fa6, 312(sp)", "fsd ft1, 0(sp)", "fsd fa6, 440(sp)"]
_ZCMP = ["cm.popret {ra}, 16", "cm.jt 1", None]
_UNSURE = [_ZCMP[0], *_FSDSP[1:]]


@pytest.mark.parametrize(
    ("isa", "expected"),
    [
        ("rv32imafdc", _FSDSP), ("RV32GC", _FSDSP), ("rv32i2p1_f2p2_d2p2_zca1p0_zcd1p0", _FSDSP),
        ("rv32i2p1_m2p0_c2p0_zcmp1p0", _ZCMP), ("rv32imafc_zicond_sdext_xcd", _ZCMP), ("rv32ifd_zca_zcmp", _ZCMP),
        ("rv32e_zce", _ZCMP), (None, _UNSURE), ("", _UNSURE), ("arm", _UNSURE), ("rv32gc_zcmp", _UNSURE),
        ("rv32i2p1_m2p0_zicsr2p0", [None] * 3), ("rv32imzicsr", [None] * 3),
    ],
)  # fmt: skip
def test_the_isa_string_settles_the_shared_encodings(isa, expected):
    assert [text_of(digits, 32, isa) for digits in ("be42", "a006", "bf42")] == expected
    assert instruction_set(32, isa).alignment == (2 if expected[0] else 4)
    assert text_of("0ec5d533", 32, isa) == "czero.eqz a0, a1, a2"


def test_versions_are_no_part_of_an_extensions_name():
    assert declared_extensions("rv64i2p1m2_zvl128b1p0_zcmp1") == {"i", "m", "zvl128b", "zcmp", "zca"}


@given(_TEXT | _TEXT.map("rv32i".__add__), st.binary(max_size=6))
def test_any_string_and_any_bytes_are_survived(isa, code):
    summary, found = instruction_set(32, isa).summarize(code), decode(code, Core.from_isa_string(32, isa))
    assert (summary and (summary.size, summary.name, summary.flow)) == (found and (found.size, found.name, found.flow))
    assert summary is None or summary.size <= len(code)


def test_other_widths_are_refused():
    with pytest.raises(ValueError, match="not 128"):
        instruction_set(128)


_TRAITS = """
ret | INDIRECT_JUMP RETURNS VIA_LINK
jr t0 | INDIRECT_JUMP RETURNS VIA_LINK
jr a0 | INDIRECT_JUMP
jalr a0 | INDIRECT_CALL SETS_LINK
jalr t0 | INDIRECT_CALL SETS_LINK VIA_LINK
j . | JUMP
jal t0, . | CALL SETS_LINK
beq a0, a1, . | BRANCH
ecall | SYSTEM_CALL
ebreak | TRAP
unimp | TRAP
mret | INDIRECT_JUMP RETURNS PRIVILEGED CHANGES_MODE
sret | INDIRECT_JUMP RETURNS PRIVILEGED CHANGES_MODE
dret | INDIRECT_JUMP RETURNS PRIVILEGED CHANGES_MODE
.2byte 0xbe42 # cm.popret {ra} | INDIRECT_JUMP RETURNS SETS_LINK
.2byte 0xbc52 # cm.popretz {ra, s0} | INDIRECT_JUMP RETURNS SETS_LINK LOADS
.2byte 0xba42 # cm.pop {ra} | NEXT SETS_LINK LOADS
.2byte 0xb842 # cm.push {ra} | NEXT STORES
.2byte 0xac62 # cm.mva01s | NEXT MOVES
.2byte 0xa006 # cm.jt | INDIRECT_JUMP
.2byte 0xa082 # cm.jalt | INDIRECT_CALL SETS_LINK
ld ra, 8(sp) | NEXT LOADS SETS_LINK
ld sp, 8(sp) | NEXT LOADS PIVOTS
ld zero, 8(sp) | NEXT
flw fa0, 8(sp) | NEXT
lbu a0, 0(a1) | NEXT READS
sd a0, 8(sp) | NEXT STORES
fsw fa0, 0(a1) | NEXT STORES WRITES
cbo.zero (a0) | NEXT STORES WRITES
amoadd.w a0, a1, (a2) | NEXT READS STORES WRITES
mv a0, a1 | NEXT MOVES
or a0, a1, zero | NEXT MOVES
sub a0, zero, a1 | NEXT
addi a0, a1, 1 | NEXT
li a0, 0 | NEXT
mv a0, a0 | NEXT
mv sp, s0 | NEXT MOVES PIVOTS
add sp, sp, t1 | NEXT PIVOTS
addi sp, s0, -16 | NEXT PIVOTS
addi sp, sp, 32 | NEXT
wfi | NEXT PRIVILEGED
sfence.vma | NEXT PRIVILEGED
hfence.gvma | NEXT PRIVILEGED
csrw fcsr, a0 | NEXT
csrr a0, pmpcfg0 | NEXT PRIVILEGED
csrrsi a0, mstatus, 0 | NEXT PRIVILEGED
csrw mie, a0 | NEXT PRIVILEGED
csrci sie, 2 | NEXT PRIVILEGED
csrci mstatus, 8 | NEXT PRIVILEGED CHANGES_MODE
csrrw sp, mscratch, sp | NEXT PRIVILEGED CHANGES_MODE PIVOTS
csrw pmpcfg0, zero | NEXT PRIVILEGED CHANGES_MODE SETS_PROTECTION
csrs 0x3ef, a0 | NEXT PRIVILEGED CHANGES_MODE SETS_PROTECTION
csrwi 0x747, 0 | NEXT PRIVILEGED CHANGES_MODE SETS_PROTECTION
csrw satp, a0 | NEXT PRIVILEGED CHANGES_MODE SETS_PROTECTION
"""


@pytest.mark.toolchain
@pytest.mark.parametrize("option", ["rvc", "norvc"])
def test_flow_and_traits(option, tmp_path):
    cases = [line.split(" | ") for line in _TRAITS.strip().splitlines()]
    code = assembled_bytes([f".option {option}", *(line for line, _ in cases)], 64, tmp_path)
    for line, expected in cases:
        summary, (flow, _, names) = instruction_set(64, "rv64imac").summarize(code), expected.partition(" ")
        assert (summary.flow, summary.traits) == (Flow[flow], traits(names)), line
        code = code[summary.size :]


@pytest.mark.parametrize(("xlen", "isa"), [(32, SMALL), (64, None), (64, "rv64g")])
def test_endings_miss_no_indirect_instruction_and_give_few_others(xlen, isa):
    found, core = instruction_set(xlen, isa), Core.from_isa_string(xlen, isa)
    pieces = [code for _, code in samples(core, 10, seed=7) if len(code) == 4]
    pieces += [word.to_bytes(2, "little") for word in range(2, 1 << 16, 4)]  # the quadrant of the compressed jumps
    data = b"".join(pieces) + encoding("80670067") + random.Random(8).randbytes(20_000) + encoding("00008067")
    summaries = (
        (offset, found.summarize(data[offset : offset + 4])) for offset in range(0, len(data), found.alignment)
    )
    indirect = {offset for offset, summary in summaries if summary and summary.flow in trait.INDIRECT}
    endings = list(found.endings(data))
    assert endings == sorted(set(endings))
    assert all(offset % found.alignment == 0 for offset in endings)
    assert len(indirect) > 10
    assert indirect <= set(endings)
    assert len(endings) < 1.3 * len(indirect)


@pytest.mark.parametrize("xlen", [32, 64])
def test_the_vocabulary_has_every_word_of_a_listing(xlen):
    found, words = instruction_set(xlen, SMALL), set()
    for _, code in samples(Core.from_isa_string(xlen, SMALL), 20, seed=9):
        words.update(re.findall(r"\b[a-z][\w.]*", found.listing(code, 0)[0]), [found.summarize(code).name])
    assert {"ret", "jalr", "csrrw", "csrw", "amoadd.w.aqrl", "fflags"} <= words
    assert words.difference(*found.vocabulary()) == set()
