import re

import pytest

from casehard.isa.thumb.decode import decode, match
from casehard.isa.thumb.encode import encode, render
from casehard.isa.thumb.operands import it_conditions
from casehard.isa.thumb.registers import CONDITIONS
from corpus.build import build
from tests.isa.thumb.binutils import assemble, listing, samples

pytestmark = pytest.mark.toolchain

_ALIASES = {"sl": "r10", "fp": "r11", "sb": "r9"}


def _with_width(instruction):
    mnemonic, _, operands = render(instruction).partition(" ")
    wide = instruction.size == 4 and "." not in mnemonic and not mnemonic.startswith("v")
    return f"{mnemonic}{'.w' * wide} {operands}".strip()


def _same_meaning(first, second):
    """Encodings may differ where two hold the same operands, such as -0 and +0."""
    return first.size == second.size and (first.code == second.code or render(first) == render(second))


def _assert_gnu_as_agrees(instructions, folder):
    """Asserts that GNU as and casehard both assemble what casehard decodes to the same instruction."""
    instructions = [instruction for instruction in instructions if instruction.name != "it"]
    code = assemble(map(_with_width, instructions), folder)
    offset, wrong = 0, []
    for instruction in instructions:
        theirs, ours = decode(code[offset : offset + 4]), encode(_with_width(instruction))
        offset += 4 if code[offset + 1] >= 0xE8 else 2
        if not (theirs and _same_meaning(theirs, instruction) and _same_meaning(ours, instruction)):
            wrong.append((_with_width(instruction), instruction.code.hex(), theirs and render(theirs)))
    assert wrong[:20] == []


def test_every_form_agrees_with_gnu_as(tmp_path):
    _assert_gnu_as_agrees(samples(per_form=25, seed=1), tmp_path)


def test_it_blocks_agree_with_gnu_as(tmp_path):
    blocks = [found[1] for field in range(0xBF00, 0xC000) if (found := match(field)) and found[1].name == "it"]
    lines, expected = [], b""
    for block in blocks:
        conditions = it_conditions(block.operands["c"])
        lines += [render(block), *(f"add{CONDITIONS[condition]} r0, r1, r2" for condition in conditions)]
        expected += block.code + encode("add r0, r1, r2", in_it=True).code * len(conditions)
    assert len(blocks) == 14 * 15
    assert assemble(lines, tmp_path)[: len(expected)] == expected


def _registers(text):
    names = re.findall(r"\b(?:r\d+|s[lpb]|[fi]p|lr|pc)\b", re.sub("<.*", "", text))
    return {_ALIASES.get(name, name) for name in names}


@pytest.mark.parametrize(
    "how", [("codec", "m4f", "gcc", "-O2"), ("idioms", "stm32", "clang", "-Oz"), ("idioms", "m33", "gcc", "-O0")]
)
def test_the_corpus_agrees_with_objdump_and_as(how, tmp_path):
    distinct, conditional = {}, 0
    for address, code, mnemonic, operands in listing("-d", build(*how).with_name("full.elf")):
        if mnemonic.startswith("."):
            continue
        instruction = decode(code, in_it=conditional > 0)
        assert instruction is not None, (hex(address), mnemonic, operands)
        assert instruction.size == len(code)
        if "." not in render(instruction).partition(" ")[2]:
            assert _registers(render(instruction)) | {"sp"} == _registers(operands) | {"sp"}, (mnemonic, operands)
        elif instruction.name in ("b", "bl", "cbz", "cbnz"):
            assert re.search(r"([0-9a-f]+) <", operands)[1] == f"{address + instruction.imm:x}"
        conditional = len(mnemonic) - 1 if instruction.name == "it" else max(0, conditional - 1)
        distinct[code] = decode(code)
    assert len(distinct) > 3000
    _assert_gnu_as_agrees(distinct.values(), tmp_path)


def test_no_halfword_decodes_that_objdump_calls_undefined(tmp_path):
    words = [word for word in range(0xE800) if not 0xBF00 <= word < 0xC000]
    raw = tmp_path / "all.bin"
    raw.write_bytes(b"".join(word.to_bytes(2, "little") for word in words))
    known = {
        code for _, code, mnemonic, _ in listing("-Dz", "-bbinary", "-marm", "-Mforce-thumb", raw) if mnemonic != "@"
    }
    ours = {word.to_bytes(2, "little") for word in words if match(word)}
    assert len(ours) > 55_000
    assert ours <= known
