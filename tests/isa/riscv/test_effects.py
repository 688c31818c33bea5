"""Register effects, accesses and flow, against Unicorn."""

import random

import pytest
import unicorn
from unicorn import riscv_const

from casehard.isa.instruction import Flow, bits
from casehard.isa.riscv.decode import decode
from tests.isa.riscv.binutils import core_with_d, samples

CODE, DATA = 0x20_0000, 0x80_0000
_EMULATED = {"i", "m", "a", "zca", "zifencei"}
_REGISTERS = [riscv_const.UC_RISCV_REG_X0 + number for number in range(32)]


class Machine:
    def __init__(self, xlen):
        self.cpu = unicorn.Uc(unicorn.UC_ARCH_RISCV, unicorn.UC_MODE_RISCV32 if xlen == 32 else unicorn.UC_MODE_RISCV64)
        self.cpu.mem_map(0, 2 * DATA)
        self.cpu.mem_write(0, b"\x01\x00" * DATA)  # a jump must land on an instruction
        self.cpu.hook_add(unicorn.UC_HOOK_MEM_READ | unicorn.UC_HOOK_MEM_WRITE, self._note)
        self.address, self.accesses, self.fill = CODE, [], random.Random(0).randbytes(8)

    def _note(self, cpu, kind, address, size, value, _):
        store = kind == unicorn.UC_MEM_WRITE
        self.accesses.append((store, address, size, value % (1 << 8 * size) if store else None))

    def place(self, code):
        self.address += 8
        self.cpu.mem_write(self.address, code)
        self.cpu.ctl_remove_cache(self.address, self.address + 8)  # an earlier jump may have landed here

    def step(self, registers, target):
        """Returns the registers, the next address and the accesses, after one instruction."""
        self.accesses = []
        if target is not None:
            self.cpu.mem_write(target, self.fill)
        self.cpu.reg_write_batch(list(zip(_REGISTERS, registers, strict=True))[1:])
        self.cpu.emu_start(self.address, 2 * DATA, count=1)
        *after, pc = self.cpu.reg_read_batch([*_REGISTERS, riscv_const.UC_RISCV_REG_PC])
        return after, pc, self.accesses


def _registers_for(instruction, xlen, generator):
    registers = [0, *(generator.getrandbits(xlen) for _ in range(31))]
    if instruction.access or instruction.name == "jalr":
        registers[instruction.n] = DATA + 8 * generator.randrange(1000)
    return registers


def _check_flow(instruction, before, address, pc):
    following, target = address + instruction.size, address + (instruction.imm or 0)
    if instruction.flow in (Flow.INDIRECT_JUMP, Flow.INDIRECT_CALL):
        assert pc == before[instruction.n] + instruction.imm & -2
    else:
        assert pc in {Flow.NEXT: [following], Flow.BRANCH: [following, target]}.get(instruction.flow, [target])


def _check_access(instruction, before, target, accesses):
    access = instruction.access
    if access is None or instruction.name.startswith("sc."):  # without a reservation, it stores nothing
        assert access or not accesses
        return
    assert {(address, size) for _, address, size, _ in accesses} == {(target, access.size)}
    stored = [value for store, _, _, value in accesses if store]
    assert bool(stored) == access.store
    if stored and not instruction.name.startswith("amo"):
        assert stored == [before[access.registers[0]] % (1 << 8 * access.size)]


@pytest.mark.parametrize("xlen", [32, 64])
def test_effects_agree_with_unicorn(xlen):
    core, machine, generator = core_with_d(xlen), Machine(xlen), random.Random(5)
    claimed, seen = set(), set()
    for form, code in samples(core, 16, seed=6):
        instruction = decode(code, core)
        access = instruction.access
        if form.extension not in _EMULATED or instruction.flow in (Flow.TRAP, Flow.SYSTEM_CALL):
            continue
        if instruction.n == 0 and (access or instruction.name == "jalr"):
            continue
        machine.place(code)
        before = _registers_for(instruction, xlen, generator)
        if access:
            before[access.base] -= access.offset % 8  # Unicorn splits a misaligned access
        target = access and before[access.base] + access.offset
        after, pc, accesses = machine.step(before, target)
        _check_flow(instruction, before, machine.address, pc)
        _check_access(instruction, before, target, accesses)
        changed = {number for number in range(32) if after[number] != before[number]}
        written = bits(instruction.writes)
        assert changed <= set(written), form.source
        claimed.update([form.source] if written else [])
        seen.update([form.source] if changed else [])

        # What it is not said to read makes no difference.
        others = [
            value if instruction.reads >> n & 1 else generator.getrandbits(xlen) for n, value in enumerate(before)
        ]
        again, *rest = machine.step(others, target)
        assert ([again[n] for n in written], rest) == ([after[n] for n in written], [pc, accesses]), form.source
    assert len(seen) > 50
    assert seen == claimed
