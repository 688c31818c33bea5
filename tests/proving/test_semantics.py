"""The prover's meaning of each instruction, against Unicorn's, and its terms against angr's solver."""

import random
from types import SimpleNamespace

import pytest
import unicorn
from unicorn import arm_const, riscv_const

from casehard.image.image import bare_image
from casehard.isa.instruction import Flow
from casehard.model.memory import MemoryMap
from casehard.model.ranges import Range
from casehard.proving.path import Path
from casehard.proving.riscv import RiscV
from casehard.proving.solver import NoModel, Solver
from casehard.proving.terms import OPERATIONS, REGISTERS, WORD, Term, make, negation, substitute
from casehard.proving.thumb import Thumb

BASE = 0x1000
MANIFEST = SimpleNamespace(arch="", routines=(), memory=MemoryMap((), (), Range(0, 0)))
EDGES = (0, 1, 2, 31, 32, 33, 255, 0x7FFF_FFFF, 0x8000_0000, WORD)


def some_number(chance):
    return chance.choice(EDGES) if chance.random() < 0.4 else chance.getrandbits(32)


def predicted(machine, code, values):
    """Runs it on symbols, and only then fills in the values. None unless it is plain arithmetic."""
    image = bare_image("", "raw", {BASE: code})
    instruction = machine.decode(image, BASE)
    if not instruction or instruction.access or instruction.flow is not Flow.NEXT or instruction.name == "it":
        return None
    path = Path(SimpleNamespace(original=image), machine.sp, BASE, list(REGISTERS[: len(machine.names)]), {})
    machine.step(path)
    results = [substitute(value, dict(zip(REGISTERS, values, strict=False))) for value in path.registers[: len(values)]]
    return None if path.events or Term in map(type, results) else (instruction, results)


def emulated(emulator, instruction, numbers, values, start):
    emulator.mem_write(BASE, instruction.code)
    emulator.ctl_remove_cache(BASE, BASE + 8)
    for number, value in zip(numbers, values, strict=True):
        emulator.reg_write(number, value)
    emulator.emu_start(start, BASE + instruction.size)
    return [emulator.reg_read(number) for number in numbers]


def test_thumb_arithmetic_agrees_with_unicorn():
    chance, machine, names = random.Random(1), Thumb(MANIFEST), set()
    emulator = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB)
    emulator.mem_map(BASE, 0x1000)
    numbers = [getattr(arm_const, f"UC_ARM_REG_R{number}") for number in range(15)] + [arm_const.UC_ARM_REG_APSR_NZCV]
    for _ in range(5000):
        prefix, free = chance.choice([(0, 14), (0x4000, 10), (0xEA00, 9), (0xF000, 11), (0xFA00, 9)])
        first = prefix | chance.getrandbits(free)
        second = chance.getrandbits(16) & chance.choice([0xFFFF, 0xFF0F]) | chance.choice([0, 0, 0xF000, 0xF0F0])
        values = [some_number(chance) for _ in range(13)] + [0x2000, 7, 0] + [chance.getrandbits(1) for _ in range(4)]
        if found := predicted(machine, (first | second << 16).to_bytes(4, "little"), values):
            flags = sum(flag << 31 - position for position, flag in enumerate(values[16:]))
            *registers, flags = emulated(emulator, found[0], numbers, [*values[:15], flags], BASE + 1)
            assert found[1] == [*registers, 0, *(flags >> 31 - position & 1 for position in range(4))], found[0]
            names.add(found[0].name)
    assert names >= {"adc", "sbc", "rsb", "asr", "ror", "mul", "mla", "umull", "smlal", "movt"}


def test_riscv_arithmetic_agrees_with_unicorn():
    chance, machine, names = random.Random(1), RiscV(MANIFEST, "rv32imac"), set()
    emulator = unicorn.Uc(unicorn.UC_ARCH_RISCV, unicorn.UC_MODE_RISCV32)
    emulator.mem_map(BASE, 0x1000)
    numbers = [getattr(riscv_const, f"UC_RISCV_REG_X{number}") for number in range(32)]
    for _ in range(2000):
        word = chance.getrandbits(18) << 7 | chance.choice([0x13, 0x33, 0x33, 0x37, 0x17])
        word = chance.choice([word | chance.choice([0, 1, 1, 32, 127]) << 25] * 3 + [chance.getrandbits(15)])
        values = [0, 1, 0x2000] + [some_number(chance) for _ in range(29)]
        if (found := predicted(machine, word.to_bytes(4, "little"), values)) and found[0].d >= 0:
            assert found[1] == emulated(emulator, found[0], numbers, values, BASE), found[0]
            names.add(found[0].name)
    assert names >= {"add", "sub", "sra", "srai", "sltiu", "auipc", "mulh", "mulhsu", "div", "divu", "rem", "remu"}


@pytest.mark.parametrize("op", sorted(OPERATIONS))
def test_the_solver_computes_what_terms_fold_to(op):
    chance, solver = random.Random(op), Solver(10)
    symbols = REGISTERS[: {"clz": 1, "ite": 3}.get(op, 2)]
    for _ in range(4):
        values = [some_number(chance) for _ in symbols]
        fixed = [make("eq", symbol, value) for symbol, value in zip(symbols, values, strict=True)]
        assert solver.model([*fixed, negation(make("eq", make(op, *symbols), make(op, *values)))]) is NoModel.IMPOSSIBLE


def test_normalising_keeps_the_value():
    chance, binary = random.Random(2), sorted(OPERATIONS.keys() - {"clz", "ite"})
    for _ in range(500):
        values = {symbol: some_number(chance) for symbol in REGISTERS[:2]}
        pool = [*values.items(), *((number, number) for number in chance.sample(EDGES, 3))]
        for _ in range(8):
            op, left, right = chance.choice([*binary, "add", "sub"] * 2), chance.choice(pool), chance.choice(pool)
            pool.append((make(op, left[0], right[0]), make(op, left[1], right[1])))
            assert substitute(pool[-1][0], values) == pool[-1][1]
