import random

import pytest

import casehard
from casehard.gadgets import scan
from casehard.isa.instruction import Flow
from casehard.isa.summary import INDIRECT
from casehard.survey.architecture import Stretch, instruction_set
from tests.support import as_json, casehard_command
from tests.support.programs import BASE, convert, cortex_m, functions, link


@pytest.fixture
def found(tmp_path):
    """Gives the gadgets of some assembly, by their distance from its start."""

    def get(arch, source, **options):
        result = casehard.gadgets(link(arch, source, tmp_path / "code.elf"), **options)
        return {gadget.address - BASE: gadget for gadget in result.gadgets}

    return get


ENDINGS = [
    ("armv8m", "ldr.w pc, [sp], #4", "return"), ("armv8m", "add pc, r0", "jump"), ("armv8m", "mov pc, r1", "jump"),
    ("armv8m", "tbb [r0, r1]", "jump"), ("armv8m", "bx ip", "jump"), ("armv8m", "blx r10", "call"),
    ("armv8m", "bxns lr", "return"), ("armv8m", "svc 0", "system-call"), ("armv8m", "pop.w {r4, r8, pc}", "return"),
    ("armv8m", "ldmdb r0, {r1, pc}", "jump"),
    ("arm", "popeq {r4, pc}", "return"), ("arm", "pop {pc}", "return"), ("arm", "ldr pc, [r0]", "jump"),
    ("arm", "movs pc, lr", "return"),
    ("aarch64", "retaa", "return"), ("aarch64", "blraa x0, x1", "call"), ("aarch64", "eret", "return"),
    ("rv32", "mret", "return"), ("rv64", "sret", "return"), ("rv32", ".half 0xbe42 # cm.popret {ra}, 16", "return"),
    ("rv64", ".half 0xbe42", "return"), ("rv32", "ecall", "system-call"), ("rv64", "jalr a5", "call"),
]  # fmt: skip


@pytest.mark.toolchain
@pytest.mark.parametrize(("arch", "instruction", "ending"), ENDINGS)
def test_each_ending_ends_a_gadget(found, arch, instruction, ending):
    first, second, *_ = found(arch, f"nop; {instruction}").values()
    assert (first.address, first.ending, first.text) == (BASE, ending, f"nop; {second.text}")


@pytest.mark.toolchain
@pytest.mark.parametrize(
    ("arch", "other"),
    [("armv7m", "pop.w {r4, r8}"), ("armv7m", "ldm.w r0, {r1, r2}"), ("armv7m", "b ."), ("armv7m", "bl ."),
     ("arm", "bl ."), ("aarch64", "b ."), ("rv32", "beq a0, a1, ."), ("rv32", "j ."), ("rv64", "jal .")],
)  # fmt: skip
def test_other_instructions_do_not(found, arch, other):
    assert 0 not in found(arch, other)


@pytest.mark.toolchain
@pytest.mark.parametrize(
    ("arch", "source", "passes"),
    [("armv7m", "udf 0; bx lr", False), ("armv7m", "b .; bx lr", False), ("armv7m", "beq .; bx lr", True),
     ("armv7m", "cbz r0, 1f; bx lr; nop; 1:", True), ("armv7m", "it eq; bleq .; bx lr", True),
     ("armv7m", "it eq; moveq r0, r1; bl .; bx lr", False), ("arm", "bleq .; bx lr", True),
     ("arm", "bl .; bx lr", False),
     ("aarch64", "cbz x0, .; ret", True), ("rv64", "ebreak; ret", False), ("rv64", "bnez a0, .; ret", True)],
)  # fmt: skip
def test_a_gadget_passes_no_trap_and_no_unconditional_transfer(found, arch, source, passes):
    assert (0 in found(arch, source)) == passes


@pytest.mark.toolchain
def test_a_trap_leaves_one_gadget(found):
    assert {offset: gadget.text for offset, gadget in found("aarch64", "brk #0; ret").items()} == {4: "ret"}


@pytest.mark.toolchain
def test_a_conditional_return_keeps_its_condition(found):
    assert found("armv7m", "it eq; popeq {r4, pc}")[0].text == "it eq; popeq {r4, pc}"


@pytest.mark.toolchain
def test_one_encoding_is_a_call_on_rv32_and_an_addition_on_rv64(found):
    assert found("rv32", ".half 0x2505; ret").keys() == {2}
    assert found("rv64", ".half 0x2505; ret")[0].text == "addiw a0, a0, 1; ret"


@pytest.mark.toolchain
def test_a_branch_is_printed_with_its_target(found):
    assert found("armv7m", ".space 0x248; bne.w 1f; bx lr; .org 0x5f0; 1: nop")[0x248].text.endswith(" 0x15f0; bx lr")


@pytest.mark.toolchain
def test_depth_limits_the_length(found):
    assert found("armv7m", "nop;" * 8 + "bx lr", depth=3).keys() == {12, 14, 16}


@pytest.mark.toolchain
def test_a_gadget_may_start_inside_an_instruction(found):
    assert found("armv7m", "ldr r4, [r0, #0x770]").keys() == {2}
    assert found("rv32", "lui a0, 0x80820").keys() == {2}


@pytest.mark.toolchain
def test_a_core_without_compressed_instructions_has_no_such_gadget(found):
    assert not found("rv32im", "lui a0, 0x80820")


@pytest.mark.toolchain
def test_thumb_functions_in_an_a32_image_are_scanned_as_thumb(found):
    gadgets = found("arm", f"{functions(wide='bx lr')}.thumb\n{functions(narrow='movs r0, #1; bx lr')}")
    assert [(offset, gadget.function) for offset, gadget in gadgets.items()] == [
        (0, "wide"),
        (4, "narrow"),
        (6, "narrow"),
    ]


@pytest.mark.toolchain
@pytest.mark.parametrize(
    ("arch", "source", "abilities", "stitchable"),
    [
        ("armv7m", "str r0, [r1]; pop {r4, pc}", "load write", True),
        ("armv7m", "mov r0, r4; bx lr", "move", False),
        ("armv7m", "mov sp, r7; pop {pc}", "move pivot", True),
        ("armv7m", "add sp, #8; msr control, r0; bx r1", "privileged", True),
        ("arm", "ldr r0, [r1]; pop {r4, lr}; bx lr", "load read", True),
        ("aarch64", "str x0, [x1]; ret", "write", False),
        ("aarch64", "ldp x29, x30, [sp], #16; ret", "load", True),
        ("rv32", "lw ra, 12(sp); addi sp, sp, 16; ret", "load", True),
        ("rv64", "csrw mtvec, a0; ld a0, 0(a1); ret", "read privileged", False),
        ("rv64", "mv sp, s0; ecall", "move pivot", False),
    ],
)
def test_what_a_gadget_can_do(found, arch, source, abilities, stitchable):
    gadget = found(arch, source)[0]
    assert (" ".join(gadget.abilities), gadget.stitchable) == (abilities, stitchable)
    assert gadget.unconfined_store == ("write" in abilities)


def _by_the_definition(isa, data, offset, depth):
    predicated = 0
    for _ in range(depth):
        if (summary := isa.summarize(data[offset : offset + 4])) is None:
            return None
        offset += summary.size
        if summary.flow in INDIRECT:
            return offset
        if summary.flow in (Flow.JUMP, Flow.CALL, Flow.TRAP) and not (summary.conditional or predicated):
            return None
        predicated = summary.predicates or max(0, predicated - 1)
    return None


@pytest.mark.parametrize("name", ["armv7m", "arm", "t32", "aarch64", "rv32", "rv64"])
@pytest.mark.parametrize("depth", [1, 6, 20])
def test_the_scan_finds_what_the_definition_does(name, depth, monkeypatch):
    monkeypatch.setattr(scan, "_LONGEST_CLUSTER", 40)
    generator, isa = random.Random(depth), instruction_set(name)
    common = [bytes.fromhex(word) for word in ("704708bf", "1eff2fe1", "c0035fd6", "1f2003d5", "82800100", "1cbffee7")]
    data = b"".join(
        generator.choice(common) if generator.random() < 0.3 else generator.randbytes(4) for _ in range(1500)
    )
    expected = {offset: _by_the_definition(isa, data, offset, depth) for offset in range(0, len(data), isa.alignment)}
    actual = [(offset, run.end) for offset, run in scan.scan(Stretch(0, data, isa), depth)]
    assert actual == [(offset, end) for offset, end in expected.items() if end]
    assert len(actual) > 50


def _listing(*words):
    return [(gadget["address"], gadget["text"]) for gadget in as_json("gadgets", *words)["gadgets"]]


@pytest.mark.toolchain
@pytest.mark.parametrize(
    ("arch", "source"),
    [("armv7m", "pop {r4, pc}"), ("arm", "pop {r4, pc}"), ("aarch64", "br x3"), ("rv32", "jr a0"), ("rv64", "ret")],
)
@pytest.mark.parametrize("kind", ["ihex", "srec", "binary"])
def test_every_format_gives_the_same_gadgets(tmp_path, arch, source, kind):
    image = link(arch, f"nop; nop; nop; {source}", tmp_path / "code.elf")
    other = convert(image, kind, tmp_path / "code", arch)
    assert as_json("gadgets", image)["arch"] == arch
    base = ["--base", BASE] if kind == "binary" else []
    assert _listing(other, "--arch", arch, *base) == _listing(image) != []
    refused = casehard_command("gadgets", other)
    assert (refused.exit_code, "--arch" in refused.stderr) == (2, True)


@pytest.mark.toolchain
def test_a_vector_table_tells_that_a_hex_file_is_thumb(tmp_path):
    image = cortex_m(tmp_path / "whole.elf", main="push {r4, lr}; pop {r4, pc}")
    clean = convert(image, "ihex", tmp_path / "clean.hex")
    saved = tmp_path / "saved.hex"
    saved.write_bytes(b"\xef\xbb\xbf" + clean.read_text().lower().replace("\n", "\r\n\r\n").encode())
    assert _listing(clean) == _listing(saved) == _listing(image) != []


def test_an_option_cannot_turn_a_file_into_another_machines(sample):
    done = casehard_command("gadgets", sample, "--arch", "rv32")
    assert (done.exit_code, "not for rv32" in done.stderr) == (2, True)


@pytest.mark.toolchain
def test_functions_come_from_symbols_or_a_lift_or_are_not_analysed(tmp_path):
    def names(image):
        result = casehard.gadgets(image, select=casehard.GadgetFilter(endings=["return"]))
        return {gadget.function for gadget in result.gadgets[-1:]}, len(result.not_analysed)

    whole = cortex_m(tmp_path / "whole.elf", main="push {r4, lr}; pop {r4, pc}")
    other = link("rv64", functions(leaf="ret"), tmp_path / "other.elf")
    assert names(whole) == ({"main"}, 0)
    assert names(convert(whole, "stripped", tmp_path / "bare.elf")) == ({"function_08000048"}, 0)
    assert names(other) == ({"leaf"}, 0)
    assert names(convert(other, "stripped", tmp_path / "bare.elf", "rv64")) == ({None}, 1)
