import random
import re

import pytest

from casehard.isa.riscv.decode import decode, form_of
from casehard.isa.riscv.registers import CSR_NUMBERS
from casehard.isa.riscv.summary import instruction_set
from casehard.isa.riscv.text import render
from tests.isa.riscv.binutils import ISA, NEWER, assembled_bytes, core_with_d, disassemble, listing, samples

pytestmark = pytest.mark.toolchain

both_widths = pytest.mark.parametrize("xlen", [32, 64])

# Binutils 2.40 drops the i of an immediate form, and keeps the compressed name of a hint.
_DROPS_ITS_I = re.compile(r"^(add|and|x?or|sll|sr[la]|ror|bclr|bset|binv|bext|csrr?[wsc])i(w|\.uw)? ")
_HINTS = (
    (r"c\.nop (.*)", r"li zero, \1"),
    (r"c\.li zero, 0", "nop"),
    (r"c\.(s..i)64 (.*)", r"\1 \2, \2, 0x0"),
    (r"c\.(slli|add) zero, (.*)", r"\1 zero, zero, \2"),
    (r"c\.(li|lui|mv) (.*)", r"\1 \2"),
)
# Newer than binutils 2.40, or withdrawn before the version of the manual that it follows by default.
_OTHER_CSRS = {
    "ssp", "jvt", "scountinhibit", "medelegh", "hedelegh", "mnscratch", "mnepc", "mncause", "mnstatus", "srmcfg",
    "ustatus", "uie", "utvec", "uscratch", "uepc", "ucause", "utval", "uip",
}  # fmt: skip


def _plain(text):
    """Returns one spelling for what the two of us write in different ways."""
    if text.startswith("c."):
        for hint, expansion in _HINTS:
            text = re.sub(f"^{hint}$", expansion, text)
    text = _DROPS_ITS_I.sub(r"\1\2 ", text).replace("unknown", "0")
    text = re.sub(r"^add zero, zero, (?=[a-z])", "mv zero, ", text)
    text = re.sub(r"^add (\w+, \w+), 0$", r"mv \1", text).replace("pause", "fence w, 0")
    if text.startswith("csr"):  # which have names depends on the version of the manual that a file gives
        return re.sub(r"\w+", lambda word: hex(CSR_NUMBERS[word[0]]) if word[0] in CSR_NUMBERS else word[0], text)
    return text


def _is_reserved(text, xlen):
    """Tells whether objdump prints an encoding that the manual reserves, or gives to the other width."""
    wide_shift = xlen == 32 and re.fullmatch(r"(c\.)?(s[lr][la]|ror|bclr|bset|binv|bext)i? .*, 0x[23].", text)
    no_rounding_mode = text.endswith(", unknown") and not text.startswith("fence")
    return bool(wide_shift or no_rounding_mode) or text in ("uret", "hret") or text.split()[0] == "sfence.vm"


def _objdump_may_refuse(form):
    """Cores ignore the spare fields of a fence, and accept any rounding mode for an exact conversion."""
    return form.extension in NEWER or form.name.startswith("fence") or "<r:exact>" in form.source


def _disagreements(found, xlen):
    isa, core, wrong = instruction_set(xlen, f"rv{xlen}{ISA}"), core_with_d(xlen), []
    for address, code, theirs in found:
        form = form_of(code, core)
        ours = form and isa.listing(code, address)[0]
        if form is None:
            agreed = theirs is None or _is_reserved(theirs, xlen) or code == b"\x01\x61"  # c.addi16sp by 0
        elif theirs is None:
            agreed = _objdump_may_refuse(form)
        else:
            agreed = ours == theirs or _plain(ours) == _plain(theirs)
        if not agreed:
            wrong.append((code[::-1].hex(), ours, theirs))
    return wrong[:20]


@both_widths
def test_every_halfword_agrees_with_objdump(xlen, tmp_path):
    halfwords = [word.to_bytes(2, "little") for word in range(1 << 16) if word & 3 != 3]
    assert _disagreements(disassemble(halfwords, xlen, tmp_path), xlen) == []
    core = core_with_d(xlen)
    assert not any(form_of(word.to_bytes(2, "little"), core) for word in range(3, 1 << 16, 4))


@both_widths
def test_every_form_and_its_neighbours_agree_with_objdump(xlen, tmp_path):
    core = core_with_d(xlen)
    words = {int.from_bytes(code, "little") for form, code in samples(core, 40, seed=1) if form.size == 4}
    for form, code in samples(core, 1, seed=2):
        words.update(int.from_bytes(code, "little") ^ 1 << bit for bit in range(2, 32) if form.size == 4)
    generator = random.Random(3)
    words.update(generator.getrandbits(32) | 3 for _ in range(5000))
    encodings = [word.to_bytes(4, "little") for word in sorted(words) if word & 0x1F != 0x1F]  # else it is longer
    assert _disagreements(disassemble(encodings, xlen, tmp_path), xlen) == []


def test_every_csr_has_the_name_that_objdump_gives(tmp_path):
    encodings = [(csr << 20 | 0x5B5F3).to_bytes(4, "little") for csr in range(4096)]
    names = [text.split(", ")[1] for _, _, text in disassemble(encodings, 32, tmp_path)]
    theirs = {name: csr for csr, name in enumerate(names) if name[:2] != "0x"}
    assert theirs == {name: csr for name, csr in CSR_NUMBERS.items() if name not in _OTHER_CSRS}


@both_widths
def test_gnu_as_reads_our_text_back_to_the_same_bytes(xlen, tmp_path):
    core, lines, expected = core_with_d(xlen), [], []
    for form, code in samples(core, 15, seed=4):
        line = render(form, decode(code, core).operands)
        if form.size == 4 and not _objdump_may_refuse(form) and _OTHER_CSRS.isdisjoint(re.findall(r"\w+", line)):
            lines.append(line)
            expected.append(code)
    theirs = assembled_bytes([".option norvc", *lines], xlen, tmp_path)
    assert len(lines) > 2000
    assert [line for index, line in enumerate(lines) if theirs[4 * index : 4 * index + 4] != expected[index]] == []


@pytest.mark.parametrize(
    ("path", "xlen"),
    [
        ("/usr/lib/u-boot/qemu-riscv64/uboot.elf", 64),
        ("/usr/lib/riscv64-linux-gnu/opensbi/generic/fw_jump.elf", 64),
        ("/usr/lib/picolibc/riscv64-unknown-elf/lib/rv32imafdc/ilp32d/libc.a", 32),
    ],
)
def test_real_code_agrees_with_objdump(path, xlen):
    distinct = {code: (address, code, text) for address, code, text in listing(path) if text}
    assert len(distinct) > 5000
    assert _disagreements(distinct.values(), xlen) == []
