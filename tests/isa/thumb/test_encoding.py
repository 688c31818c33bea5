import pytest
from hypothesis import given
from hypothesis import strategies as st

from casehard.isa.instruction import EncodingError, Flow
from casehard.isa.layout import Label, word
from casehard.isa.thumb.arithmetic import displacement
from casehard.isa.thumb.assembler import Block, branch
from casehard.isa.thumb.decode import decode
from casehard.isa.thumb.encode import encode, render, try_encode
from casehard.isa.thumb.items import Jump, LoadLiteral
from casehard.isa.thumb.registers import ALWAYS, NE
from casehard.isa.thumb.sequences import add_constant


@pytest.mark.parametrize(
    "text",
    [
        "strt r0, [r1, #-4]",
        "strt r0, [r1, #256]",
        "strt sp, [r1, #0]",
        "str r0, [r1, #4096]",
        "str r0, [r0], #4",
        "strd r0, r1, [r2, #2]",
        "ldrd r0, r0, [r2, #0]",
        "vldr s0, [r0, #1024]",
        "vpush {d15-d16}",
        "cbz r0, .+132",
        "cbz r0, .-2",
        "cbz r8, .+8",
        "b .+3",
        "bne .+1048580",
        "bl .+16777220",
        "add r0, r1, #0x12345",
        "movw r0, #65536",
        "lsl r0, r1, #32",
        "bfi r0, r1, #30, #3",
        "push {r0, pc}",
        "pop {lr, pc}",
        "strex r0, r0, [r1, #0]",
    ],
)
def test_an_operand_that_does_not_fit_is_refused(text):
    with pytest.raises(EncodingError):
        encode(text)


@given(st.integers(-5000, 5000), st.sampled_from(["ldr", "strb", "strt", "ldrsh", "strd r2,"]))
def test_an_offset_is_kept_or_refused(offset, mnemonic):
    instruction = try_encode(f"{mnemonic} r1, [r0, #{offset}]")
    lowest, highest, step = {"strt": (0, 255, 1), "strd r2,": (-1020, 1020, 4)}.get(mnemonic, (-255, 4095, 1))
    assert (instruction is not None) == (lowest <= offset <= highest and offset % step == 0)
    assert instruction is None or instruction.access.offset == offset


@given(st.binary(min_size=0, max_size=4))
def test_whatever_decodes_encodes_again(code):
    if instruction := decode(code):
        assert instruction.code == code[: instruction.size]
        again = encode(render(instruction))
        assert (again.reads & 0xFFFF, again.writes & 0xFFFF) == (
            instruction.reads & 0xFFFF,
            instruction.writes & 0xFFFF,
        )


@given(st.integers(-(1 << 32) + 1, (1 << 32) - 1))
def test_any_constant_can_be_added(amount):
    assert sum(displacement(encode(line)) for line in add_constant("r1", "r1", amount)) == amount


@pytest.mark.parametrize("code", ["4fea0080", "51ea0280", "9fe80300"], ids=["bad mov", "csel", "clrm"])
def test_armv8_1_instructions_are_unknown_not_misread(code):
    assert decode(bytes.fromhex(code)) is None


def _lands_at(code, offset):
    """Returns where a branch goes when taken, through the inverted branch of a long form."""
    first = decode(code[offset : offset + 4])
    second = decode(code[offset + 2 : offset + 6])
    if first.flow is Flow.BRANCH and second and second.flow is Flow.JUMP and first.imm == 2 + second.size:
        return offset + 2 + second.imm
    return offset + first.imm


@given(st.integers(1, 3000), st.sampled_from([Jump("far"), Jump("far", NE), Jump("far", NE, tested=3)]), st.booleans())
def test_a_branch_reaches_its_label(gap, jump, backward):
    filler = [encode("nop")] * gap
    block = Block([Label("far"), *filler, jump] if backward else [jump, *filler, Label("far")])
    assert _lands_at(block.encode(0x1000, {}), 2 * gap if backward else 0) == block.labels["far"]


@given(
    st.lists(st.tuples(st.sampled_from(["ldr r0", "ldr r9", "vldr s0"]), st.integers(0, 900)), max_size=8),
    st.sampled_from([0, 2]),
)
def test_every_load_reaches_its_literal(loads, phase):
    items = []
    for number, (head, gap) in enumerate(loads):
        items += [Label(number), LoadLiteral(head, word(0x1234_0000 + number)), *[encode("nop")] * gap]
    block = Block([*items, Jump(0, ALWAYS)] if loads else [], phase)
    code = block.encode(0x1000 + phase, {})
    for number in range(len(loads)):
        at = block.labels[number]
        while (load := decode(code[at : at + 4])).flow is Flow.JUMP:  # over a pool
            at += load.imm
        literal = (at + phase + 4 & ~3) - phase + load.access.offset
        assert code[literal : literal + 4] == word(0x1234_0000 + number)


@given(st.integers(-(1 << 23) + 3, (1 << 23) - 3), st.sampled_from(["", "l"]))
def test_the_quick_long_branch_is_the_tables(halfwords, suffix):
    assert branch(2 * halfwords, 4, suffix) == encode(f"b{suffix}.w .{2 * halfwords:+}").code
