"""GNU's tools for AArch64, and the rewrite with nops."""

import subprocess

from casehard.image.object_reader import read_object
from casehard.image.object_writer import write_object
from casehard.rewriter.a64.lift import lift
from casehard.rewriter.a64.repack import repack, with_nops
from corpus.extensions.build import POLICIES

POLICY = POLICIES / "program.toml"
SMALL_PROGRAM = """
int puts(const char *);
int counter = 1;
static int twice(int number) { return 2 * number; }
int (*hook)(int) = twice;
int extension_main(void) {
    switch (counter) {
    case 0: return puts("none");
    case 1: return hook(3) + 1;
    case 2: return ++counter;
    case 3: return puts("three") + 2;
    case 4: return hook(counter) - 7;
    case 5: return counter *= 9;
    }
    return 0;
}
"""


def gnu(name, *words):
    done = subprocess.run([f"aarch64-linux-gnu-{name}", *words], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr[:2000]) == (0, "")
    return done.stdout


def built(source, text, *flags):
    """Builds an object from `source`, whose suffix names the language."""
    source.write_text(text)
    gnu("gcc", *flags, "-c", source, "-o", source.with_suffix(".o"))
    return source.with_suffix(".o")


def padded(original, output):
    output.write_bytes(write_object(repack(lift(read_object(original.read_bytes())), with_nops)))
    return output
