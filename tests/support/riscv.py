"""Reads and patches the code of hardened RISC-V images."""

import random
from dataclasses import replace

import casehard
from casehard.image.elf import STT_FUNC
from casehard.image.files import load
from casehard.isa.riscv.assembler import Block
from casehard.isa.riscv.core import Core
from casehard.isa.riscv.decode import decode
from casehard.isa.riscv.encode import encode, render
from casehard.isa.riscv.machine import TRAP
from casehard.model.ranges import Range
from casehard.runtime import riscv as routines
from tests.support import manifest_of, patched

_PREFIX = "__casehard_"


class Subject:
    """A hardened image: `code` holds the firmware's instructions, and `spans` says where each trusted routine lies."""

    def __init__(self, path):
        self.path, self.image, self.manifest = path, load(path), manifest_of(path)
        self.core = Core.from_isa_string(int(self.manifest.arch[2:]), self.image.isa)
        self.routines = {routine.name: routine for routine in self.manifest.routines}
        added = {
            symbol.name.removeprefix(_PREFIX): Range(symbol.value, symbol.value + symbol.size)
            for symbol in self.image.symbols
            if symbol.type == STT_FUNC and symbol.name.startswith(_PREFIX)
        }
        self.spans = {name: span for name, span in added.items() if name in self.routines}
        millicode = [span for name, span in added.items() if name not in self.routines]
        self.code = dict(sorted(row for span in (*self.manifest.functions, *millicode) for row in self._sweep(span)))
        self._ends = {address + instruction.size: address for address, instruction in self.code.items()}

    def _sweep(self, span):
        address = span.start
        while address < span.end:
            code = self.image.read(address, 4)
            instruction = None if code.startswith(TRAP) else decode(code, self.core)
            if instruction:
                yield address, instruction
            address += instruction.size if instruction else 2

    def before(self, address, steps=1):
        for _ in range(steps):
            address = self._ends.get(address)
        return address

    def after(self, address):
        return address + self.code[address].size

    def text(self, address, **changed):
        return render(self.code[address], self.core, **changed) if address in self.code else ""

    def routine_called(self, address):
        """Returns the name of the trusted routine that a `jal` goes to, or nothing."""
        jump = self.code.get(address)
        target = address + jump.imm if jump and jump.name == "jal" else None
        return next((name for name, span in self.spans.items() if span.start == target), "")

    def some(self, wanted, count=3):
        found = list(filter(wanted, self.code))
        assert found
        return random.Random(4).sample(found, min(count, len(found)))

    def instead(self, address, text=None):
        """Returns the write that puts an instruction in the place of another, or only nops."""
        code, size = encode(text, self.core).code if text else b"", self.code[address].size
        assert len(code) <= size
        nop = encode("addi zero, zero, 0", self.core).code
        return {address: code + nop * ((size - len(code)) // len(nop))}

    def rebuilt(self, name, **changed):
        """Returns the write and the manifest for a routine that agrees with its listing, but has other parameters."""
        old, xlen = self.routines[name], self.core.xlen
        new = replace(old, parameters=old.parameters | changed)
        items = routines.target(xlen, self.manifest.memory).assemble(name, new.parameters)
        listing = Block(items, Core.least(xlen, self.core.alignment == 2))
        code = listing.encode(new.address, {other: routine.address for other, routine in self.routines.items()})
        assert len(code) <= self.spans[name].size
        return {new.address: code}, replace(self.manifest, routines=tuple((self.routines | {name: new}).values()))

    def verify(self, writes=(), manifest=None):
        mutant = patched(self.path, self.path.with_name("mutant.elf"), writes, manifest and manifest.to_bytes())
        return casehard.verify(mutant)

    def findings(self, writes=(), manifest=None):
        """Returns the rules and addresses for which the changed image fails."""
        result = self.verify(writes, manifest)
        return set() if result.passed else {(finding.rule, finding.address) for finding in result.findings}

    def rules(self, writes=(), manifest=None):
        return {rule for rule, _ in self.findings(writes, manifest)}
