"""Reads and patches masked images."""

import random
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import casehard
from bench.masking import masked_code
from casehard.image.files import load
from casehard.isa.riscv import ecr
from casehard.isa.riscv.encode import encode, render
from casehard.model.ranges import Range
from casehard.verify.masked.code import decoded
from tests.support import patched
from tests.support.programs import functions, link

# As it is built elsewhere, clearing its array takes 20 s on sealed memory.
VICTIM = ("victim", "rv32im", "gcc", "-O2 -USPRAY_SIZE -DSPRAY_SIZE=2048")
MASKING = ("--pass", "instruction-masking")
MEMORY = ("--flash", "0x80000000:2M", "--ram", "0x80200000:2M", "--stack", "32K")
LOOP = "li a0, 0; li a1, {}; 1: addi a0, a0, 3; xori a0, a0, 5; addi a1, a1, -1; bnez a1, 1b; li a0, 7; ret"
NOP = "addi zero, zero, 0"
WITH_FRAME = "addi sp, sp, -16; sw ra, 12(sp); {}; lw ra, 12(sp); addi sp, sp, 16; ret"
# `started` returns to the caller of `starter`, and the status is 7.
MRET_TO_A_FUNCTION = {
    "main": WITH_FRAME.format("li a0, 1; call starter; addi a0, a0, 4"),
    "starter": "li t0, 0x1800; csrs mstatus, t0; la t0, started; csrw mepc, t0; mret",
    "started": "addi a0, a0, 2; ret",
}


def program(output, arch="rv32", **bodies):
    """Returns a whole image for the `virt` board, which exits with the status that `main` returns."""
    start = """
        li sp, 0x80300000; call main
        slli a0, a0, 16; li t1, 0x3333; or a0, a0, t1; li t0, 0x100000; sw a0, 0(t0)
        1: j 1b
    """
    source = f".option norvc\n{functions(_start=start, **bodies)}.bss\n.space 64"
    return link(arch, source, output, "-Ttext=0x80000000", "-e0x80000000", "-Tbss=0x80200000")


@dataclass(frozen=True)
class Masked:
    original: Path
    path: Path
    key: Path
    result: casehard.Hardening

    @cached_property
    def image(self):
        return load(self.path)

    @cached_property
    def code(self):
        return masked_code(self.path, self.key)

    @cached_property
    def text(self):
        """Returns each instruction by its address."""
        found = ((address, decoded(self.code.word_at(address))) for address in sorted(self.code.masks))
        return {address: render(instruction, ecr.CORE) for address, instruction in found if instruction}

    def routine(self, name):
        symbol = next(symbol for symbol in self.image.symbols if symbol.name == f"__casehard_{name}")
        return Range(symbol.value, symbol.value + symbol.size)

    def find(self, *patterns, within=None, count=2):
        """Returns a few of the places where consecutive instructions start with these regular expressions."""
        found = [
            address
            for address in self.text
            if (within is None or address in within)
            and all(re.match(pattern, self.text.get(address + 4 * n, "")) for n, pattern in enumerate(patterns))
        ]
        assert found, patterns
        return random.Random(4).sample(found, min(count, len(found)))

    def instead(self, address, text):
        """Returns the write that puts another instruction there, under the right mask."""
        word = int.from_bytes(encode(text, ecr.CORE).code, "little")
        return {address: (word ^ self.code.masks[address]).to_bytes(4, "little")}

    def flipped(self, address, bits):
        return {address: (self.image.number(address) ^ bits).to_bytes(4, "little")}

    def rules(self, writes=()):
        """Returns the rules for which the changed image fails."""
        return failed_rules(patched(self.path, self.path.with_name("mutant.elf"), writes), self.key)


def failed_rules(path, key):
    result = casehard.verify(path, casehard.Options(key=key))
    return set() if result.passed else {finding.rule for finding in result.findings}
