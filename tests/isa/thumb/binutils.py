"""GNU as and objdump, as the reference for Thumb."""

import random
import re

from casehard.isa.thumb.decode import match
from casehard.isa.thumb.forms import all_forms
from tests.support import tool

_PRELUDE = ".syntax unified\n.thumb\n.arch armv8-m.main\n.arch_extension dsp\n.fpu fpv5-d16\n"
_LINE = re.compile(r"^ *([0-9a-f]+):\t([0-9a-f]{4}(?: [0-9a-f]{4})?) +\t(\S+)\t?([^@;\n]*)", re.MULTILINE)


def assemble(lines, folder):
    source, output, raw = folder / "in.s", folder / "out.o", folder / "out.bin"
    source.write_text(_PRELUDE + "\n".join(lines) + "\n")
    tool("as", "-W", "-mno-warn-deprecated", source, "-o", output)
    tool("objcopy", "-O", "binary", "-j", ".text", output, raw)
    return raw.read_bytes()


def listing(*arguments):
    """Yields each instruction's address, bytes, mnemonic and operands."""
    for address, halves, mnemonic, operands in _LINE.findall(tool("objdump", *arguments)):
        code = b"".join(bytes.fromhex(half)[::-1] for half in halves.split())
        yield int(address, 16), code, mnemonic, operands.strip()


def samples(per_form, seed):
    """Yields random valid encodings of every form."""
    generator = random.Random(seed)
    for form in all_forms():
        words = (generator.getrandbits(8 * form.size) & ~form.mask | form.value for _ in range(50 * per_form))
        found = (decoded[1] for word in words if (decoded := match(word)) and decoded[0] is form)
        chosen = [instruction for _, instruction in zip(range(per_form), found, strict=False)]
        assert chosen, form.source
        yield from chosen
