"""The A64 decoder against objdump. What an instruction does is derived here from its text alone."""

import random
import re
import struct

import pytest

from casehard.isa.a64.decode import decode
from casehard.isa.a64.operation import LINK, NONE, SP, Value, bit
from casehard.isa.instruction import Flow
from tests.support.objects import gnu

# Masks and values, for the groups that random words would seldom hit.
GROUPS = [
    (0, 0), (0x0A00_0000, 0x0800_0000), (0x3F00_0000, 0x0800_0000), (0x3F00_7C00, 0x0800_7C00),
    (0x3F1F_7C00, 0x081F_7C00), (0x3F3F_0000, 0x083F_0000), (0xBE00_0000, 0x0C00_0000), (0xBE1F_0000, 0x0C00_0000),
    (0x3B20_0000, 0x3820_0000), (0x3B20_0000, 0x3800_0000), (0x3B00_0000, 0x1900_0000), (0x1C00_0000, 0x1000_0000),
    (0x0E00_0000, 0x0A00_0000), (0x3FE0_8000, 0x1AC0_0000), (0x7FFE_8000, 0x5AC0_0000), (0x1FE0_F000, 0x1A00_0000),
    (0x7F20_FC00, 0x1E20_0000), (0x7F26_0000, 0x1E00_0000), (0x9FE0_8400, 0x0E00_0400), (0x0E00_0000, 0x0E00_0000),
    (0xFF00_0000, 0xD400_0000), (0xFFC0_0000, 0xD500_0000), (0xFFFF_E01F, 0xD503_201F), (0xFE1F_F000, 0xD61F_0000),
    (0xFF9F_FC1F, 0xD61F_0000),
]  # fmt: skip
WRITES_NONE = re.compile(r"cmp|cmn|tst|ccm[pn]|cbn?z|tbn?z|br|ret|prfu?m|st(?!l?x).*")
WRITES_TWO = re.compile(r"ld(n|a?x)?p(sw)?|casp.*")
WRITES_SECOND = re.compile(r"(swp|ld(add|clr|eor|set|[su]m(ax|in))).*")
SIGNS_LINK = re.compile(r"(pac|aut)i[ab](sp|z)|xpaclri")
FORBIDDEN = re.compile(
    r"irg|gmi|subps?|cmpp|addg|subg|ldgm?|stz?2?gm?|stgp|msr|mrs|sysl?|dc|ic|at|tlbi|svc|hvc|smc|hlt|eret.*|drps|dcps."
    r"|wf[ei]t?|sevl?|(ld|st)tr.*|ldra[ab]|bl?ra[ab]z?|reta[ab]|(ld|st)64b.*|cpy.*|setg?[pme].*|(pac|aut)i[ab]1716"
)
ADDRESS = re.compile(r"\[(x\d+|sp)(?:, #(-?\d+)|, ([wx](?:\d+|zr))(?:, (\w+)(?: #(\d))?)?)?\](!|, #-?\d+|, x\d+)?$")
EXTENSIONS = {None: 3, "lsl": 3, "uxtw": 2, "sxtw": 6, "sxtx": 7}


def number_of(operand):
    return SP if operand in ("sp", "wsp") else int(operand[1:]) if re.fullmatch(r"[wx]\d+", operand) else NONE


def written(mnemonic, operands):
    parts = operands.split(", ")
    if mnemonic in ("bl", "blr") or SIGNS_LINK.fullmatch(mnemonic):
        return ["x30"]
    if WRITES_NONE.fullmatch(mnemonic):
        return []
    return parts[1:2] if WRITES_SECOND.fullmatch(mnemonic) else parts[: 2 if WRITES_TWO.fullmatch(mnemonic) else 1]


def random_word(generator, mask, value):
    word = generator.getrandbits(32)
    for low in (0, 5, 16):  # sp and the zero register are where the mistakes are
        word |= 31 << low if generator.random() < 0.1 else 0
    return word & ~mask | value


@pytest.fixture(scope="module")
def listing(tmp_path_factory):
    """Returns operations, with objdump's mnemonic and operands."""
    generator, path = random.Random(1), tmp_path_factory.mktemp("words") / "words.bin"
    words = [random_word(generator, *group) for group in GROUPS for _ in range(1200)]
    path.write_bytes(struct.pack(f"<{len(words)}I", *words))
    text = gnu("objdump", "-Dz", "-b", "binary", "-m", "aarch64", path)
    rows = re.findall(r"^ *\w+:\t(\w{8}) \t(\S+)\t?([^/\n]*)", text, re.MULTILINE)
    assert len(rows) == len(words)
    return [(decode(int(word, 16)), mnemonic, operands.strip()) for word, mnemonic, operands in rows]


@pytest.fixture(scope="module")
def fit(listing):
    rows = [row for row in listing if not row[0].unfit and row[1] != ".inst"]
    assert len(rows) > len(listing) / 4
    return rows


@pytest.mark.toolchain
def test_what_objdump_does_not_know_is_unfit_or_a_trap(listing):
    unknown = [operation for operation, mnemonic, _ in listing if mnemonic == ".inst"]
    assert unknown
    assert [
        hex(operation.word) for operation in unknown if not operation.unfit and operation.flow is not Flow.TRAP
    ] == []


@pytest.mark.toolchain
def test_tag_and_system_instructions_are_unfit(listing):
    forbidden = [row for row in listing if FORBIDDEN.fullmatch(row[1])]
    assert {"irg", "addg", "stg", "stgp", "ldg", "msr", "sys", "svc", "ldtr", "ldraa"} <= {row[1] for row in forbidden}
    assert [text for operation, *text in forbidden if not operation.unfit] == []


@pytest.mark.toolchain
def test_the_registers_written_are_those_in_the_text(fit):
    for operation, *text in fit:
        assert operation.writes == sum({bit(number_of(name)) for name in written(*text)}), text


@pytest.mark.toolchain
def test_every_register_in_the_text_is_read_or_written(fit):
    for operation, *text in fit:
        named = sum({bit(number_of(name)) for name in re.findall(r"\w+", text[1])})
        assert not named & ~operation.writes & ~operation.reads, text


@pytest.mark.toolchain
def test_every_access_has_the_address_in_the_text(fit):
    for operation, *text in fit:
        address, access = ADDRESS.search(text[1]), operation.access
        assert bool(access) == bool(address and not text[0].startswith("prf")), text
        assert bool(access or operation.literal) >= text[0].startswith(("ld", "st", "cas", "swp")), text
        if access:
            base, offset, index, extension, shift, back = address.groups()
            back = (back or "").removeprefix(", ")
            step = int(offset or 0) if back == "!" else int(back[1:]) if back.startswith("#") else None
            wanted = number_of(base), int(offset or 0), number_of(index or ""), step, number_of(back)
            assert (access.base, access.offset, access.index, access.step, access.step_register) == wanted, text
            assert (access.extension, access.shift) == (EXTENSIONS[extension], int(shift or 0)), text


@pytest.mark.toolchain
def test_only_branches_and_traps_change_the_flow(fit):
    flows = {"b": Flow.JUMP, "bl": Flow.CALL, "blr": Flow.INDIRECT_CALL, "brk": Flow.TRAP, "udf": Flow.TRAP}
    flows |= dict.fromkeys(("br", "ret"), Flow.INDIRECT_JUMP)
    for operation, mnemonic, operands in fit:
        is_conditional = re.fullmatch(r"bc?\...|[ct]bn?z", mnemonic)
        assert operation.flow is (Flow.BRANCH if is_conditional else flows.get(mnemonic, Flow.NEXT)), mnemonic
        if operation.flow in (Flow.INDIRECT_JUMP, Flow.INDIRECT_CALL):
            assert operation.first == (number_of(operands) if operands else LINK)


@pytest.mark.toolchain
def test_a_result_is_small_only_if_it_cannot_fill_its_register(fit):
    narrowing = re.compile(r"ld.*s[bhw]|ldpsw|mov[nz]?|ands?|[su]bf(x|iz)|[su]xt[bhw]|[la]sr")
    for operation, *text in fit:
        if operation.value is Value.SMALL and any(name[0] in "xs" for name in written(*text) if number_of(name) >= 0):
            assert narrowing.fullmatch(text[0]), text


@pytest.mark.parametrize(
    "word",
    [
        pytest.param(0xC800_7C01, id="stxr w0, x1, [x0]"),
        pytest.param(0xC801_7C01, id="stxr w1, x1, [x0]"),
        pytest.param(0xC87F_0401, id="ldxp x1, x1, [x0]"),
        pytest.param(0x2940_03E0, id="ldp w0, w0, [sp]"),
        pytest.param(0xAD40_03E0, id="ldp q0, q0, [sp]"),
        pytest.param(0xF840_8400, id="ldr x0, [x0], #8"),
        pytest.param(0xC8DF_8001, id="ldar without its ones"),
    ],
)
def test_what_is_constrained_unpredictable_is_unfit(word):
    assert decode(word).unfit
