"""A hundred distinct images of mixed kinds, and a policy that some of them meet."""

import subprocess
from pathlib import Path

import casehard
from tests.support import tool

SAMPLE = Path(casehard.__path__[0], "cli", "demo", "sample.elf")
MESSAGE = b"wrong key"  # constant data, which can vary without changing the code
POLICY = """
version = 1
extends = "audit"

[gadgets]
reachable = 8

[[waivers]]
rule = "gadget-budget"
image = "plain-0?.elf"
reason = "These never leave the bench."
"""
RISCV = "riscv64-unknown-elf-", "addi a0, a0, {n}\nlw ra, 12(sp)\nret\n"
AARCH64 = "aarch64-linux-gnu-", "add x0, x0, #{n}\nldr x30, [sp], #16\nret\n"
UNREADABLE = ["empty.elf", "cut.elf", "text.hex", "missing.elf"]


def _variation(data, number):
    assert data.count(MESSAGE) == 1
    return data.replace(MESSAGE, b"key %05d" % number)


def _assemble(path, prefix, function, count):
    source = ".globl _start\n_start:\n" + "".join(function.format(n=n) for n in range(count))
    unlinked = path.with_suffix(".o")
    subprocess.run([prefix + "as", "-o", unlinked], input=source, text=True, check=True)
    subprocess.run([prefix + "ld", "-s", "-z", "max-page-size=4096", "-o", path, unlinked], check=True)
    unlinked.unlink()


def make_fleet(folder):
    """Writes policy.toml and images/, and gives the images' paths relative to the folder."""
    images, plain = folder / "images", SAMPLE.read_bytes()
    images.mkdir()
    (folder / "policy.toml").write_text(POLICY)
    casehard.harden(SAMPLE, folder / "hardened.elf")
    for number in range(50):
        (images / f"plain-{number:02}.elf").write_bytes(_variation(plain, number))
    for number in range(16):
        (images / f"verified-{number:02}.elf").write_bytes(_variation((folder / "hardened.elf").read_bytes(), number))
    for number in range(5):
        for kind, suffix in ("ihex", "hex"), ("srec", "srec"):
            tool("objcopy", "-O", kind, images / f"plain-{number:02}.elf", images / f"records-{number}.{suffix}")
    for count in range(1, 11):
        _assemble(images / f"riscv-{count}.elf", *RISCV, count)
        _assemble(images / f"aarch64-{count}.elf", *AARCH64, count)
    (images / "empty.elf").touch()
    (images / "cut.elf").write_bytes(plain[:100])
    (images / "text.hex").write_text(":020000040800FF\n")
    names = sorted([path.name for path in images.iterdir()] + ["missing.elf"])
    return [f"images/{names[index * 37 % 100]}" for index in range(len(names))]  # the kinds take turns
