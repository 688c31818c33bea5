"""llvm-mc, as the reference for the compressed extensions that binutils lacks."""

import re
import subprocess

_LINE = re.compile(r"^\t(\S+)\t?(.*?) *# encoding: \[(.*)\]$", re.MULTILINE)
_COMPLAINT = re.compile(r"^<stdin>:(\d+):\d+: (?:warning|error): ", re.MULTILINE)


def _llvm_mc(lines, xlen, *options):
    """Returns each line's bytes and text, or None where llvm-mc refuses it."""
    command = ["llvm-mc-19", f"-triple=riscv{xlen}", "-mattr=+m,+zba,+zbb,+zca,+zcb,+zcmp,+zcmt", "-show-encoding"]
    done = subprocess.run([*command, *options], input="\n".join(lines), capture_output=True, text=True, check=False)
    refused = {int(number) for number in _COMPLAINT.findall(done.stderr)}
    found = [
        (bytes(int(byte, 16) for byte in code.split(",")), f"{mnemonic} {operands}".strip())
        for mnemonic, operands, code in _LINE.findall(done.stdout)
    ]
    assert len(found) + len(refused) == len(lines), done.stderr[:2000]
    accepted = iter(found)
    return [None if number in refused else next(accepted) for number in range(1, len(lines) + 1)]


def assemble(lines, xlen):
    return [found and found[0] for found in _llvm_mc(lines, xlen)]


def disassemble(encodings, xlen):
    lines = [" ".join(map(hex, code)) for code in encodings]
    return [found and found[1] for found in _llvm_mc(lines, xlen, "--disassemble")]
