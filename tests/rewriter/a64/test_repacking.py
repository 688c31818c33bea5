"""Objects rewritten with nops: they run the same, and all that points into their code follows it."""

import re

import pytest

import casehard
from casehard.image.object_reader import read_object
from casehard.isa.a64.encode import NOP
from corpus.extensions.build import compile_extension, link, run
from tests.support.objects import POLICY, SMALL_PROGRAM, built, gnu, padded

pytestmark = pytest.mark.toolchain

MODULE = """
    .text
    .balign 8
    .type first, %function
first:
    mov x0, #1
    mov x1, #2
    mov x2, #3
    mov x2, #4
    ret
    .size first, . - first
    nop
site:
    nop
    nop
    .globl probe
    .type probe, %function
probe:
    bti c
    nop
    nop
    mov x3, #4
    mov x3, #5
    mov x3, #6
load:
    ldr x0, [x1]
    mov x4, #7
    mov x4, #8
switch:
    nop
old:
    mov x5, #9
    mov x6, #10
    mov x7, #11
    ret
fixup:
    mov x0, #-14
    ret
taken:
    mov x0, #12
    ret
new:
    mov x5, #13
    mov x6, #14
    mov x7, #15
    .size probe, . - probe

    .section __ex_table, "a"
    .long load - ., fixup - ., 0
    .section __jump_table, "aw"
    .long switch - ., taken - .
    .quad key - .
    .section .altinstructions, "a"
    .long old - ., new - .
    .short 1
    .byte 12, 12
    .section __patchable_function_entries, "aw"
    .quad site
"""


@pytest.fixture(scope="module", params=["gcc", "clang"])
def program(request, tmp_path_factory):
    """Gives an object with unwind information, and its rewritten form."""
    original = compile_extension("idioms", request.param, "-O2 -fasynchronous-unwind-tables")
    return original, padded(original, tmp_path_factory.mktemp("padded") / "padded.o")


def test_it_runs_the_same(program, tmp_path):
    before, after = (run(link([path], tmp_path / "program.elf")) for path in program)
    assert (before.status, after.status) == (0, 0)
    assert after.output == before.output != ""
    assert after.instructions > before.instructions


def unwinding(path, folder):
    """Returns each instruction but the nops, with the row of readelf's table that holds for it."""
    gnu("ld", "-e0", "--unresolved-symbols=ignore-all", "-z", "noexecstack", path, "-o", folder / "linked")
    rows = {}
    for start, end, body in re.findall(r"pc=(\w+)\.\.(\w+)\n((?:.+\n)*)", gnu("readelf", "-wF", folder / "linked")):
        for address, rules in [(start, "as the CIE"), *re.findall(r"^(\w{16}) (.*)", body, re.MULTILINE)]:
            rows |= dict.fromkeys(range(int(address, 16), int(end, 16), 4), rules)
    code = re.findall(r"^ +(\w+):\t\w{8} \t(\w+)", gnu("objdump", "-d", folder / "linked"), re.MULTILINE)
    # The tables that stand in for switches add branches, traps and landing pads.
    return [(name, rows.get(int(at, 16))) for at, name in code if name not in ("nop", "b", "udf", "bti")]


def test_each_instruction_unwinds_as_it_did(program, tmp_path):
    before, after = (unwinding(path, tmp_path) for path in program)
    assert len({rules for _, rules in before}) > 10
    assert after == before


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    original = built(tmp_path_factory.mktemp("module") / "module.s", MODULE)
    return original, padded(original, original.with_name("padded.o"))


def listed(path, table, length=4):
    """Returns the offset and the bytes of each place in the code that a table points to."""
    file = read_object(path.read_bytes())
    places = (file.target_of(entry) for entry in file.sections[file.index_of(table)].relocations)
    return [(at, file.sections[section].data[at : at + length]) for section, at in filter(None, places)]


@pytest.mark.parametrize(
    ("table", "length"),
    [("__ex_table", 4), ("__jump_table", 4), (".altinstructions", 12), ("__patchable_function_entries", 20)],
)
def test_a_kernels_table_leads_to_the_same_instructions(module, table, length):
    before, after = (listed(path, table, length) for path in module)
    assert before
    for (old_offset, old_code), (new_offset, new_code) in zip(before, after, strict=True):
        assert new_offset > old_offset
        assert new_code == old_code


@pytest.mark.parametrize("extra", range(3))
def test_the_nops_before_a_function_stay_aligned_for_ftrace(tmp_path, extra):
    original = built(tmp_path / "module.s", MODULE.replace("first:\n", "first:\n" + "mov x9, #0\n" * 2 * extra))
    [(offset, code)] = listed(padded(original, tmp_path / "padded.o"), "__patchable_function_entries", 8)
    assert (offset % 8, code) == (0, NOP.to_bytes(4, "little") * 2)


@pytest.mark.parametrize("signature", [b"", b"not a signature~Module signature appended~\n"])
def test_a_signature_is_reported_as_dropped(module, tmp_path, signature):
    source, output = tmp_path / "signed.ko", tmp_path / "output.ko"
    source.write_bytes(module[0].read_bytes() + signature)
    notes = casehard.harden(source, output, casehard.Options(passes=())).notes
    assert any("signature" in note for note in notes) == bool(signature)
    assert b"signature" not in output.read_bytes()


def test_no_intermediate_code_is_left_for_a_linker_to_compile_anew(tmp_path):
    original = built(tmp_path / "fat.c", SMALL_PROGRAM, "-O2", "-flto", "-ffat-lto-objects")
    casehard.harden(original, tmp_path / "confined.o", policy=POLICY)
    assert ".gnu.lto_" in gnu("readelf", "-SW", original)
    assert ".gnu.lto_" not in gnu("readelf", "-SW", tmp_path / "confined.o")


def test_an_indirect_function_is_refused(tmp_path):
    original = built(tmp_path / "ifunc.s", ".type chosen, %gnu_indirect_function\nchosen: ret\n.data\n.quad chosen\n")
    with pytest.raises(casehard.RefusalError, match="chosen is an indirect function"):
        padded(original, tmp_path / "padded.o")
