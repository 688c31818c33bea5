"""Unicorn runs each form, and must change and touch only what the effects say."""

import random

import unicorn
from unicorn import arm_const

from casehard.isa.instruction import Flow, bits
from casehard.isa.thumb.arithmetic import fold
from casehard.isa.thumb.encode import render
from casehard.isa.thumb.registers import FLAGS, PC, SP
from tests.isa.thumb.binutils import samples

_CODE, _DATA, _SIZE = 0x1000, 0x10_0000, 0xA0_0000
_REGISTERS = [
    *(getattr(arm_const, f"UC_ARM_REG_R{number}") for number in range(13)),
    arm_const.UC_ARM_REG_SP,
    arm_const.UC_ARM_REG_LR,
]
_NOT_EMULATED = ("bkpt", "it", "wfi", "wfe", "yield", "cps", "mrs", "msr", "sg", "tt", "vfm", "vfnm")


class Core:
    """An A-profile core, which has every unprivileged Thumb instruction that the M profile has."""

    def __init__(self):
        self.cpu = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB)
        self.cpu.ctl_set_cpu_model(arm_const.UC_CPU_ARM_MAX)
        self.cpu.mem_map(0, _SIZE)
        self.cpu.mem_write(0, random.Random(0).randbytes(_SIZE))
        self.cpu.reg_write(arm_const.UC_ARM_REG_FPEXC, 1 << 30)
        self.cpu.hook_add(unicorn.UC_HOOK_MEM_READ | unicorn.UC_HOOK_MEM_WRITE, self._accessed)
        self.address, self.accesses = _CODE, []

    def _accessed(self, cpu, kind, address, size, value, _):
        self.accesses += [(kind == unicorn.UC_MEM_WRITE, at) for at in range(address, address + size)]

    def load(self, instruction):
        self.address += 4  # a fresh address each time, since translated code is cached
        self.cpu.mem_write(self.address, instruction.code)

    def run(self, instruction, state):
        """Runs one instruction in Unicorn. `state` holds fifteen registers, a gap for pc, then N, Z, C and V."""
        for register, value in zip(_REGISTERS, state, strict=False):
            self.cpu.reg_write(register, value)
        self.cpu.reg_write(arm_const.UC_ARM_REG_APSR_NZCV, sum(flag << 31 - n for n, flag in enumerate(state[16:])))
        self.accesses = []
        self.cpu.emu_start(self.address | 1, self.address + instruction.size)
        flags = self.cpu.reg_read(arm_const.UC_ARM_REG_APSR_NZCV)
        return [*map(self.cpu.reg_read, _REGISTERS), 0, *(flags >> 31 - n & 1 for n in range(4))]


def _state(generator, instruction):
    def value(number):
        is_address = number == SP or (
            instruction.access and number in (instruction.access.base, instruction.access.index)
        )
        return (
            _DATA + 8 * generator.randrange(4096)
            if is_address
            else generator.getrandbits(generator.choice((3, 32, 32)))
        )

    return [*map(value, range(16)), *(generator.getrandbits(1) for _ in range(4))]


def _runnable():
    for instruction in samples(per_form=12, seed=2):
        if instruction.flow is Flow.NEXT and not instruction.name.startswith(_NOT_EMULATED):
            yield instruction


def test_effects_match_an_emulator():
    core, generator, checked = Core(), random.Random(3), 0
    for instruction in _runnable():
        core.load(instruction)
        access, text, before = instruction.access, render(instruction), _state(generator, instruction)
        after = core.run(instruction, before)
        changed = [number for number in range(20) if number != PC and before[number] != after[number]]
        assert set(changed) <= set(bits(instruction.writes)), text

        if access and not (access.exclusive and access.store):
            base = core.address + 4 & ~3 if access.base == PC else before[access.base]
            start = base + access.offset + (before[access.index] << access.shift if access.index >= 0 else 0)
            assert set(core.accesses) >= {(access.store, at) for at in range(start, start + access.size)}, text
            assert {at for stored, at in core.accesses if stored} <= set(range(start, start + access.size)), text
            assert not access.writeback or after[access.base] == base + access.writeback, text
        elif not access:
            assert not core.accesses, text
            folded = fold(instruction, core.address, before.__getitem__)
            assert folded is None or instruction.d == SP or folded == after[instruction.d], text

        if not instruction.name.startswith(("v", "sel")) and not (access and access.exclusive):
            other = _state(generator, instruction)
            for number in bits(instruction.reads):
                other[number] = before[number]
            again = core.run(instruction, other)
            assert [again[n] for n in bits(instruction.writes)] == [after[n] for n in bits(instruction.writes)], text
        checked += 2 if instruction.writes & FLAGS else 1
    assert checked > 5000
