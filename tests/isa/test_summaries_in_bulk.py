"""The instruction sets over random bytes, and against objdump on U-Boot."""

import random
import re
import subprocess
import sys

import pytest

from casehard.isa.a32.summary import A32, T32
from casehard.isa.a64.summary import A64
from casehard.isa.instruction import Flow
from casehard.isa.summary import INDIRECT
from casehard.isa.thumb.summary import THUMB

every_set = pytest.mark.parametrize("isa", [THUMB, T32, A32, A64], ids=lambda isa: isa.name)
CONDITION = "(?:eq|ne|cs|cc|mi|pl|vs|vc|hi|ls|ge|lt|gt|le)?"
OBJDUMP_LINE = re.compile(r"^ *([0-9a-f]+):\t([0-9a-f]{8}) \t([^@;\n]*)", re.MULTILINE)
A32_ENDING = re.compile(
    rf"(?:bx|bxj|svc|smc|hvc|eret|rfe..){CONDITION}\b|blx{CONDITION}\t[a-z]|(?:pop|ldm).*pc\}}"
    rf"|(?:ldr|(?:and|eor|sub|rsb|add|adc|sbc|rsc|orr|mov|bic|mvn|lsl|lsr|asr|ror|rrx)s?){CONDITION}\tpc,"
)
A32_DIRECT = re.compile(rf"(?:b|bl|blx){CONDITION}\t0x([0-9a-f]+)")
A64_ENDING = re.compile(r"(?:br|blr|ret|eret|drps|svc|hvc|smc)(?:a[ab]z?)?\b")
A64_DIRECT = re.compile(r"(?:b|bl|bc?\.\w\w|cbn?z|tbn?z)\t(?:.*, )?0x([0-9a-f]+)")


def random_code(isa, count):
    """Returns random bytes, half of them crowded around the encodings that can end a gadget."""
    generator = random.Random(1)
    words = [generator.getrandbits(32) for _ in range(count)]
    if isa.alignment == 2:
        crowded = [word | 0xE800 | generator.choice((0, 0xF000_0000, 0x0F00_0000)) for word in words]
    elif isa is A32:
        crowded = [word | generator.choice((0xF000, 0xFFF00)) for word in words]
    else:
        crowded = [word & 0x03E0_0FE3 | 0xD41F_0000 for word in words]
    return b"".join(word.to_bytes(4, "little") for word in words + crowded)


@every_set
def test_random_bytes_are_summarized_listed_and_searched_alike(isa):
    data, vocabulary = random_code(isa, 10_000), isa.vocabulary().mnemonics
    known = {at: found for at in range(0, len(data), isa.alignment) if (found := isa.summarize(data[at : at + 4]))}
    endings = list(isa.endings(data))
    indirect = {offset for offset, summary in known.items() if summary.flow in INDIRECT}
    assert len(indirect) > 50
    assert indirect <= set(endings)
    assert endings == sorted(set(endings))
    assert {summary.name for summary in known.values()} <= vocabulary
    for offset, summary in known.items():
        (line,) = isa.listing(data[offset : offset + summary.size], offset)
        assert line.startswith(summary.name)
        assert (summary.distance is not None) == (summary.flow in (Flow.BRANCH, Flow.JUMP, Flow.CALL))
        assert (
            summary.distance is None
            or summary.name == "blx"
            or (int(line.split()[-1], 0) - offset - summary.distance) % 2**32 == 0
        )


@pytest.mark.parametrize("isa", [THUMB, T32], ids=lambda isa: isa.name)
def test_the_search_finds_every_short_ending(isa):
    halves = [half.to_bytes(2, "little") for half in range(0x4400, 0x4800)]
    indirect = {2 * at for at, code in enumerate(halves) if (found := isa.summarize(code)) and found.flow in INDIRECT}
    assert len(indirect) > 60
    assert indirect <= set(isa.endings(b"".join(halves)))


@pytest.mark.parametrize("word", [0x7140_0070, 0xF9B9_DF6F, 0xE5D0_F000, 0xE5BF_0004])
def test_unpredictable_a32_that_capstone_accepts_is_unknown(word):
    """A conditional `hvc`, `rfe` with stray bits, `ldrb pc`, and a write-back to pc."""
    assert A32.summarize(word.to_bytes(4, "little")) is None


@every_set
def test_code_that_is_cut_short_is_unknown(isa):
    for size in range(4):
        code = bytes.fromhex("bde810")[:size]
        assert isa.summarize(code) is None
        assert list(isa.endings(code)) == []
        assert isa.listing(code, 0) == ([f".byte {code.hex(' ')}"] if code else [])


@pytest.mark.parametrize(
    ("isa", "registers"),
    [
        (THUMB, {"r10", "ip", "control", "basepri_max", "msp_ns", "pac_key_p_0", "apsr_nzcvq", "s31"}),
        (A32, {"r10", "ip", "cpsr_fc", "spsr_fsxc", "sp_svc", "p15", "c1", "q15", "fpexc"}),
        (A64, {"x30", "wzr", "v0", "sctlr_el1", "daifset", "prbar_el1"}),
    ],
)
def test_the_vocabulary_has_the_registers(isa, registers):
    assert registers <= isa.vocabulary().operands


@pytest.mark.toolchain
@pytest.mark.parametrize(
    ("isa", "tools", "board", "ending", "direct"),
    [
        (A32, "arm-none-eabi", "qemu_arm", A32_ENDING, A32_DIRECT),
        (A64, "aarch64-linux-gnu", "qemu_arm64", A64_ENDING, A64_DIRECT),
    ],
    ids=["a32", "a64"],
)
def test_endings_and_distances_in_u_boot_agree_with_objdump(isa, tools, board, ending, direct):
    command = [f"{tools}-objdump", "-dz", f"/usr/lib/u-boot/{board}/uboot.elf"]
    dump = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    distinct = {bytes.fromhex(word)[::-1]: (int(at, 16), text) for at, word, text in OBJDUMP_LINE.findall(dump)}
    summaries = {code: isa.summarize(code) for code in distinct}
    ours = {code for code, summary in summaries.items() if summary and summary.flow in INDIRECT}
    theirs = {code for code, (_, text) in distinct.items() if ending.match(text)}
    assert len(ours) > 15
    assert {distinct[code] for code in ours ^ theirs} == set()
    assert len(list(isa.endings(b"".join(ours)))) == len(ours)
    targets = {
        code: (distinct[code][0] + summary.distance) % 2**32
        for code, summary in summaries.items()
        if summary and summary.distance is not None
    }
    assert len(targets) > 5000
    assert targets == {
        code: int(found[1], 16) % 2**32 for code, (_, text) in distinct.items() if (found := direct.match(text))
    }


def test_capstone_is_not_loaded_until_it_is_needed():
    imports = ", ".join(f"casehard.isa.{package}.summary" for package in ("thumb", "a32", "a64"))
    script = f"import sys, {imports}; print('capstone' in sys.modules)"
    assert (
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout == "False\n"
    )
