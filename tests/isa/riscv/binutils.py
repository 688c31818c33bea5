"""GNU as and objdump, as the reference for RISC-V."""

import random
import re
import subprocess

from casehard.isa.riscv.core import Core
from casehard.isa.riscv.decode import form_of
from casehard.isa.riscv.forms import forms_of

ISA = "imafdch_zicsr_zifencei_zicbom_zicboz_zba_zbb_zbc_zbs_svinval"
# Binutils 2.40 is older than these.
NEWER = {"zcb", "zcmp", "zcmt", "zicond", "zimop", "zcmop", "smrnmi"}
_LINE = re.compile(r"^ *([0-9a-f]+):\t([0-9a-f]{4}|[0-9a-f]{8}) +\t(\S+)\t?([^#<\n]*)", re.MULTILINE)
_BRANCH = re.compile(r"j|jal|b(eq|ne|lt|ge|gt|le)[uz]?")


def tool(name, *words):
    done = subprocess.run([f"riscv64-unknown-elf-{name}", *words], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr[:2000]) == (0, "")
    return done.stdout


def core_with_d(xlen):
    return Core.from_isa_string(xlen, f"rv{xlen}{ISA}")


def assemble(lines, xlen, folder):
    source, output = folder / "in.s", folder / "out.o"
    source.write_text(".option norelax\n" + "\n".join(lines) + "\n")
    tool("as", f"-march=rv{xlen}{ISA}", source, "-o", output)
    return output


def assembled_bytes(lines, xlen, folder):
    tool("objcopy", "-O", "binary", "-j", ".text", assemble(lines, xlen, folder), folder / "out.bin")
    return (folder / "out.bin").read_bytes()


def listing(*arguments):
    """Yields each instruction's address, bytes and text, which is None where objdump does not know it."""
    for address, word, mnemonic, operands in _LINE.findall(tool("objdump", "-dz", *arguments)):
        operands = operands.strip().replace(",", ", ")
        if _BRANCH.fullmatch(mnemonic):
            operands = re.sub(r"(?:0x)?(\w+)$", r"0x\1", operands)
        text = None if mnemonic.startswith(".") else f"{mnemonic} {operands}".strip()
        yield int(address, 16), bytes.fromhex(word)[::-1], text


def disassemble(encodings, xlen, folder):
    """Disassembles by way of an object file, whose attributes tell objdump the extensions."""
    output = assemble((f".insn {len(code)}, 0x{code[::-1].hex()}" for code in encodings), xlen, folder)
    found = list(listing("--adjust-vma=0x40000000", output))
    assert [code for _, code, _ in found] == list(encodings)
    return found


def samples(core, per_form, seed):
    """Yields random valid encodings of every form. A field is often zero or one, which is where the aliases lie."""
    generator = random.Random(seed)

    def draw(form):
        word = form.value
        for field in form.fields.values():
            word |= generator.choice((0, field.mask & -field.mask, *[generator.getrandbits(32) & field.mask] * 3))
        return word.to_bytes(form.size, "little")

    for form in forms_of(core):
        valid = (code for code in (draw(form) for _ in range(50 * per_form)) if form_of(code, core) is form)
        chosen = dict.fromkeys(code for _, code in zip(range(per_form), valid, strict=False))
        assert chosen, form.source
        yield from ((form, code) for code in chosen)
