"""The cores and the memory map that generated programs are made for."""

from __future__ import annotations

import random
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

from casehard.isa.instruction import Flow, Instruction
from casehard.isa.layout import Label
from casehard.isa.riscv import assembler as riscv_assembler
from casehard.isa.riscv import items as riscv_items
from casehard.isa.riscv import registers as riscv_registers
from casehard.isa.riscv.core import Core as RiscVCore
from casehard.isa.riscv.decode import decode as decode_riscv
from casehard.isa.riscv.forms import forms_of
from casehard.isa.thumb import items as thumb_items
from casehard.isa.thumb import registers as thumb_registers
from casehard.isa.thumb.armv6m_assembler import Armv6mBlock
from casehard.isa.thumb.assembler import Block
from casehard.isa.thumb.core import Core as ThumbCore
from casehard.isa.thumb.core import exists_in_armv6m
from casehard.isa.thumb.decode import decode as decode_thumb
from casehard.isa.thumb.forms import all_forms
from casehard.model.manifest import Routine
from casehard.model.memory import MemoryMap
from casehard.model.ranges import Range
from casehard.runtime import riscv as riscv_routines
from casehard.runtime import thumb as thumb_routines

PAGE = 0x1000
FLASH = Range(0, 2 * PAGE)
VIOLATION, STORE_CHECK, CODE = 0xC00, 0xC10, 0x1000  # a program lies at CODE, behind the two routines
VARIABLES, GUARD, STACK, SHADOW, RECORDS = (Range(0, PAGE).shifted(0x2000_0000 + PAGE * page) for page in range(5))
RAM = Range(VARIABLES.start, RECORDS.end)
MEMORY = MemoryMap((FLASH,), (RAM,), STACK, GUARD, SHADOW, RECORDS)
DISTANCE = MEMORY.shadow_distance
RV32 = RiscVCore(32, frozenset({"i", "m", "a", "zca", "zicsr", "privileged"}))
# These wait for an event, or need a debugger, a floating-point unit or the Security Extension.
_NOT_EMULATED = ("wf", "yield", "bkpt", "v", "sg", "tt")
_ENCODINGS_OF_A_FORM = 6

Line = str | Instruction | thumb_items.Switch | riscv_items.Slots


@dataclass(frozen=True)
class Core:
    arch: str
    isolation: str

    def __str__(self) -> str:
        return f"{self.arch}-{self.isolation}"

    @property
    def is_riscv(self) -> bool:
        return self.arch == "rv32"

    @property
    def register_names(self) -> Sequence[str]:
        return riscv_registers.NAMES if self.is_riscv else thumb_registers.NAMES

    @property
    def writable(self) -> list[Range]:
        """What the firmware's stores may reach. Only a protection unit closes the guard."""
        return [Range(VARIABLES.start, STACK.end)] if self.isolation == "checks" else [VARIABLES, STACK]

    def decode(self, code: bytes) -> Instruction | None:
        return decode_riscv(code, RV32) if self.is_riscv else decode_thumb(code)

    def block(self, items: Sequence[Any]) -> Block | riscv_assembler.Block:
        if self.is_riscv:
            return riscv_assembler.Block(items, RV32)
        return Armv6mBlock(items) if self.arch == "armv6m" else Block(items)

    def assemble(self, lines: Sequence[Line]) -> tuple[bytes, dict[Any, int]]:
        """Returns a program's bytes, and the address of each label. Raises EncodingError if a line has no encoding."""
        block = self.block([item for line in lines for item in _items(self.is_riscv, line)])
        return block.encode(CODE, _SYMBOLS), {name: CODE + offset for name, offset in block.labels.items()}


CORES = (
    Core("armv6m", "checks"),
    Core("armv7m", "checks"),
    Core("armv7m", "mpu"),
    Core("rv32", "checks"),
    Core("rv32", "pmp"),
)
_SYMBOLS: dict[Any, int] = {"violation_store": VIOLATION, "store_check": STORE_CHECK}


@lru_cache(maxsize=1 << 16)
def _items(is_riscv: bool, line: Line) -> Sequence[Any]:
    """Parses one line. Alone in its listing, a label would be private to it."""
    if not isinstance(line, str):
        return [line]
    if line.endswith(":"):
        return [Label(line[:-1])]
    return riscv_items.parse(line, RV32) if is_riscv else thumb_items.parse(line)


@cache
def store_check(core: Core) -> tuple[Routine, bytes]:
    """Returns the routine that checks a store against the writable memory, and its bytes."""
    window, items = core.writable[0], list[Any]()
    if core.is_riscv:
        parameters = {"compressed": 1, "windows": 1, "start0": window.start, "end0": window.end}
        routine = Routine("check_store_t6_t5_t4_t3", STORE_CHECK, parameters)
        items += riscv_routines.target(32, MEMORY).assemble(routine.name, parameters)
    else:
        routine = Routine("writable", STORE_CHECK, {"count": 1, "start_0": window.start, "end_0": window.end})
        items += thumb_routines.target(ThumbCore.of(core.arch, "checks"), MEMORY).assemble(
            "writable", routine.parameters
        )
    return routine, core.block(items).encode(STORE_CHECK, _SYMBOLS)


@lru_cache(maxsize=len(CORES))
def any_instructions(arch: str, seed: int) -> list[Instruction]:
    """Returns a few encodings, with random operands, of each instruction that does not branch."""
    core, chance, found = Core(arch, "checks"), random.Random(seed), []
    forms: Sequence[Any] = forms_of(RV32) if core.is_riscv else all_forms()
    for form in forms:
        for _ in range(_ENCODINGS_OF_A_FORM):
            word = form.value | chance.getrandbits(8 * form.size) & ~form.mask
            if form.size == 4 and not core.is_riscv:  # the first halfword is in the high bits
                word = word >> 16 | (word & 0xFFFF) << 16
            one = core.decode(word.to_bytes(form.size, "little"))
            is_plain = one and one.flow is Flow.NEXT and not one.name.startswith((*_NOT_EMULATED, "it"))
            if one and is_plain and (arch != "armv6m" or exists_in_armv6m(one)):
                found.append(one)
    return found
