"""The verifier rejects each guard that is undone, and each change to the border."""

import pytest

import casehard
from casehard.image.elf import STB_GLOBAL, STT_GNU_IFUNC
from casehard.image.objects import ObjectSection, ObjectSymbol, Relocation
from casehard.isa.a64 import encode
from casehard.isa.a64.decode import decode, text_of
from casehard.runtime.sfi import conventions, guards
from corpus.extensions.build import POLICIES, compile_extension
from tests.support import as_json
from tests.support.sfi import Mutable, assemble, broken_rules, confine, edit_section

pytestmark = pytest.mark.toolchain

# Each needs every word that the pass adds to it.
SNIPPETS = {
    "load": "ldr x0, [x0]; ret",
    "kept base": "str x1, [x0, #8]; ret",
    "index": "ldr x0, [x0, x1, lsl #3]; ret",
    "short index": "ldrb w0, [x0, w1, uxtw]; ret",
    "pair": "stp x2, x3, [x1, #-16]!; ret",
    "exclusive": "1: ldxr x1, [x0]; stxr w2, x1, [x0]; cbnz w2, 1b; ret",
    "atomic": "ldadd x1, x0, [x2]; ret",
    "swap": "casp x0, x1, x2, x3, [x4]; ret",
    "vector": "ld4 {v0.4s-v3.4s}, [x2], x1; ret",
    "loop": "1: ldr x2, [x1]; ldr x1, [x2]; cbnz x1, 1b; ret",
    "large frame": "sub sp, sp, #0xfff, lsl #12; str x0, [sp]; add sp, sp, #0xfff, lsl #12; ret",
    "set sp": "mov x3, sp; mov sp, x0; mov sp, x3; ret",
    "return": "stp x29, x30, [sp, #-16]!; ldp x29, x30, [sp], #16; ret",
    "conventions": "mov x16, x0; mov x17, x0; add x0, x16, x17; ret",
}


def added_words(plain, confined):
    """Returns the function's words that are not the original's, but for those that only do its work in another way."""
    end = next(s.value for s in confined.file.symbols if s.name == "__casehard_call_through_pointer") // 4
    for at, word in enumerate(confined.words[:end]):
        operation = decode(word)
        is_work = operation.access and operation.access.index != conventions.TO_SHADOW and word != encode.PROBE
        if (
            word not in plain.words
            and not is_work
            and not text_of(word).startswith(("add ", "sub ", "cbnz w", "cbnz x1,", "mov sp", "brk"))
        ):
            yield at


def undone(word):
    """Returns what undoes a guard.

    Without its copy, a tagged register would still be safe, so the whole address is copied.
    """
    is_copy = word & ~0x3FF == encode.copy_low(0, 0)
    return encode.move(word & 31, word >> 5 & 31) if is_copy else encode.NOP


@pytest.mark.parametrize("name", SNIPPETS)
def test_every_added_word_is_needed(tmp_path, name):
    source = assemble(tmp_path, SNIPPETS[name])
    plain, confined = Mutable(source), Mutable(confine(source))
    added = [at for at in added_words(plain, confined) if confined.words[at] != guards.SAVE_RETURN]
    assert added
    assert not broken_rules(confined.with_words({}))
    for at in added:
        assert broken_rules(confined.with_words({at: undone(confined.words[at])})), text_of(confined.words[at])


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    output = tmp_path_factory.mktemp("net") / "net.o"
    casehard.harden(compile_extension("net"), output, policy=POLICIES / "net.toml")
    return output


def test_every_tag_of_a_driver_is_needed(driver):
    confined = Mutable(driver)
    top = conventions.top_of(2)
    in_place = [at for at, word in enumerate(confined.words) if word & ~31 == encode.move_keep(0, top, 3)]
    copies = [at for at, word in enumerate(confined.words) if word & ~0x3FF == encode.copy_low(0, 0)]
    assert min(len(in_place), len(copies)) >= 5
    for at in in_place:
        host = encode.move_keep(confined.words[at] & 31, 0, 3)
        assert broken_rules(confined.with_words({at: host})) == {"unconfined-access"}
    for at in copies:
        assert broken_rules(confined.with_words({at: undone(confined.words[at])})) == {"unconfined-access"}


@pytest.mark.parametrize("body", ["stp x29, x30, [sp, #-16]!; blr x0; ldp x29, x30, [sp], #16; ret", "br x0"])
def test_every_word_of_the_check_of_a_pointer_is_needed(tmp_path, body):
    confined = Mutable(confine(assemble(tmp_path, body)))
    jump = confined.words.index(encode.branch_to(conventions.CARRIER))
    for at in range(jump - 4, jump):
        assert broken_rules(confined.with_words({at: encode.NOP})) == {"unconfined-transfer"}


@pytest.mark.parametrize(
    ("code", "rule"),
    [
        ("stg x0, [x16]", "unfit-instruction"),
        ("irg x16, x16", "unfit-instruction"),
        ("dc zva, x0", "unfit-instruction"),
        ("msr tco, #1", "unfit-instruction"),
        ("svc #0", "unfit-instruction"),
        ("sttr x0, [x16]", "unfit-instruction"),
        ("st1b z0.b, p0, [x16]", "unfit-instruction"),
        ("ldr x0, [x16, x1]", "unconfined-access"),
        ("str x0, [sp, x17]", "unconfined-access"),
        ("ldr x0, .+4096", "unconfined-access"),
        ("add x16, x16, x1", "unconfined-access"),
        ("mov sp, x0", "loose-stack"),
        ("add sp, sp, #8", "loose-stack"),
        ("1: sub sp, sp, #16; cbnz x0, 1b", "loose-stack"),
        ("mov x30, x0", "unconfined-transfer"),
        ("ret x0", "unconfined-transfer"),
        ("b .+4096", "unconfined-transfer"),
    ],
)
def test_a_planted_instruction_is_rejected(tmp_path, code, rule):
    confined = Mutable(confine(assemble(tmp_path, "nop; nop; ret")))
    planted = Mutable(assemble(tmp_path, code, "planted")).words
    assert broken_rules(confined.with_words(dict(enumerate(planted)))) == {rule}


def _another_tag(file):
    table = file.sections[file.index_of(conventions.TABLE_SECTION)].data
    edit_section(file, conventions.TABLE_SECTION, data=table[:8] + b"\0" + table[9:])


def _edit_symbol(file, symbol, **changes):
    index = next(at for at, found in enumerate(file.symbols) if found.name == symbol)
    file.symbols[index] = file.symbols[index]._replace(**changes)


@pytest.mark.parametrize(
    ("change", "rule"),
    [
        (_another_tag, "open-interface"),
        (lambda f: _edit_symbol(f, conventions.CALL_HOST, name="reboot"), "unconfined-transfer"),
        (lambda f: _edit_symbol(f, conventions.CALL_HOST, binding=2), "unconfined-transfer"),
        (lambda f: _edit_symbol(f, conventions.ENTER, binding=2), "open-interface"),
        (lambda f: f.add_symbol(ObjectSymbol("resolver", f.index_of(".text"), type=STT_GNU_IFUNC)), "open-interface"),
        (lambda f: f.add_symbol(ObjectSymbol("kmalloc", f.index_of(".bss"), binding=STB_GLOBAL)), "open-interface"),
        (lambda f: f.add_section(ObjectSection(".init_array", 1, 0, 8, bytes(8))), "open-interface"),
        (lambda f: f.add_section(ObjectSection(".gnu.lto_main", 1, 0, 8, bytes(8))), "open-interface"),
        (lambda f: edit_section(f, ".eh_frame", relocations=()), "open-interface"),
        (
            lambda f: f.add_section(
                ObjectSection(".data.x", 1, 3, 16, bytes(16), 16, 0, 0, 0, (Relocation(0, 1032, 1),))
            ),
            "open-interface",
        ),
        (
            lambda f: f.add_symbol(ObjectSymbol("back_door", f.index_of(".text"), 4, binding=STB_GLOBAL)),
            "open-interface",
        ),
        (lambda f: f.add_section(ObjectSection(".init_array", 14, 3, 8, bytes(8))), "open-interface"),
        (lambda f: edit_section(f, ".text", flags=7), "open-interface"),
        (lambda f: edit_section(f, ".bss", alignment=8), "open-interface"),
    ],
)
def test_a_changed_border_is_rejected(driver, change, rule):
    assert broken_rules(Mutable(driver).changed(change)) == {rule}


def test_the_plain_object_is_rejected():
    report = as_json("verify", compile_extension("net"), "--policy", "sfi", status=1)
    assert [finding["rule"] for finding in report["findings"]] == ["not-confined"]


def test_the_policy_is_trusted_and_the_manifest_is_not(driver, tmp_path):
    def statuses(policy, status=0):
        return {found["status"] for found in as_json("verify", driver, "--policy", policy, status=status)["properties"]}

    assert statuses(POLICIES / "net.toml") == {"holds"}
    assert statuses("sfi") == {"conditional"}
    (narrower := tmp_path / "net.toml").write_text(
        (POLICIES / "net.toml").read_text().replace("depth = 4", "depth = 3")
    )
    assert statuses(narrower, status=1) == {"fails"}
