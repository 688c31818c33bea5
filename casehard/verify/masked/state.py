"""What is known at one point of masked code, and how an instruction changes it."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from casehard.image.image import Image
from casehard.isa.instruction import Instruction, bits
from casehard.isa.riscv import ecr
from casehard.isa.riscv.arithmetic import fold, moved_register, signed
from casehard.isa.riscv.machine import MEPC, MTVEC, written_csr
from casehard.isa.riscv.registers import RA, SP, ZERO

WORD = 0xFFFF_FFFF
ROW = 8
_MOST_ROWS = 1 << 17
# The mask registers, and two CSRs, count as further registers.
EMB, EMR, EME, EMT = (32 + number for number in (ecr.EMB, ecr.EMR, ecr.EME, ecr.EMT))
CSRS = {MEPC: 48, MTVEC: 49}


class Kind(Enum):
    CONSTANT = auto()
    HERE = auto()  # a constant from `auipc`
    PLACE = auto()  # that, and the `addi` that completes it
    INDEX = auto()  # less than `rows`
    OFFSET = auto()  # that, times the size of a row
    ROW = auto()  # one of `rows` rows from this number on
    STACK = auto()  # the entry sp, plus this number
    LINK = auto()  # the function's return address
    RETURN_MASK = auto()  # and the mask that goes with it
    TRAP_FRAME = auto()


class Value(NamedTuple):
    kind: Kind
    number: int = 0
    rows: int = 1


_EXACT = (Kind.CONSTANT, Kind.HERE, Kind.PLACE)
LINK, RETURN_MASK, TRAP_FRAME = Value(Kind.LINK), Value(Kind.RETURN_MASK), Value(Kind.TRAP_FRAME)


def constant(number: int) -> Value:
    return Value(Kind.CONSTANT, number & WORD)


def _joined(mine: Value, theirs: Value | None) -> Value | None:
    """Returns what two paths agree on. A pointer that steps through a table stays a row of it."""
    if theirs is None or mine == theirs:
        return theirs
    if not {mine.kind, theirs.kind} <= {Kind.PLACE, Kind.ROW} or (mine.number - theirs.number) % ROW:
        return None
    start = min(mine.number, theirs.number)
    rows = max((value.number - start) // ROW + value.rows for value in (mine, theirs))
    return Value(Kind.ROW, start, rows) if rows <= _MOST_ROWS else None


@dataclass
class State:
    """The registers and stack slots of which something is known."""

    registers: dict[int, Value]
    slots: dict[int, Value] = field(default_factory=dict)  # by distance from the entry sp, the shadow's too

    @staticmethod
    def at_entry(called_with: int | None = None) -> State:
        """Returns the state in which a function starts. A call leaves its mask in emb."""
        way_back = {} if called_with is None else {RA: LINK, EMR: RETURN_MASK, EMB: constant(called_with)}
        return State({ZERO: constant(0), SP: Value(Kind.STACK), **way_back})

    def copy(self) -> State:
        return State(dict(self.registers), dict(self.slots))

    def join(self, other: State) -> State:
        pairs = ((number, _joined(value, other.registers.get(number))) for number, value in self.registers.items())
        slots = {offset: value for offset, value in self.slots.items() if other.slots.get(offset) == value}
        return State({number: value for number, value in pairs if value}, slots)

    def number(self, register: int) -> int | None:
        value = self.registers.get(register)
        return value.number if value is not None and value.kind in _EXACT else None

    def on_stack(self, register: int) -> int | None:
        value = self.registers.get(register)
        return value.number if value is not None and value.kind is Kind.STACK else None

    def set(self, register: int, value: Value | None) -> None:
        if value is None:
            self.registers.pop(register, None)
        else:
            self.registers[register] = value

    def _sum(self, instruction: Instruction) -> Value | None:
        name, first = instruction.name, self.registers.get(instruction.n)
        second = constant(instruction.imm or 0) if name == "addi" else self.registers.get(instruction.m)
        for base, amount in [(first, second), (second, first)] if name == "add" else [(first, second)]:
            step = signed(amount.number, 32) if amount and amount.kind is Kind.CONSTANT else None
            if base and base.kind is Kind.STACK and step is not None:
                return Value(Kind.STACK, base.number + (-step if name == "sub" else step))
            if base and base.kind in (Kind.HERE, Kind.PLACE, Kind.ROW) and name == "addi":
                return Value(
                    Kind.ROW if base.kind is Kind.ROW else Kind.PLACE, base.number + (step or 0) & WORD, base.rows
                )
            if base and amount and base.kind in (Kind.HERE, Kind.PLACE) and (name, amount.kind) == ("add", Kind.OFFSET):
                return Value(Kind.ROW, base.number, amount.rows)
        return None

    def _result(self, instruction: Instruction, address: int) -> Value | None:
        if instruction.name in ("add", "addi", "sub") and (total := self._sum(instruction)):
            return total
        if instruction.name == "remu" and 0 < (rows := self.number(instruction.m) or 0) <= _MOST_ROWS:
            return Value(Kind.INDEX, rows=rows)
        index = self.registers.get(instruction.n)
        if instruction.name == "slli" and index and index.kind is Kind.INDEX and 1 << (instruction.imm or 0) == ROW:
            return Value(Kind.OFFSET, rows=index.rows)
        if (source := moved_register(instruction)) is not None:
            return self.registers.get(source)
        folded = fold(instruction, address, 32, self.number)
        return None if folded is None else Value(Kind.HERE if instruction.name == "auipc" else Kind.CONSTANT, folded)

    def slot_of(self, instruction: Instruction) -> int | None:
        base = self.on_stack(instruction.n)
        return None if base is None else base + (instruction.imm or 0)

    def _store(self, instruction: Instruction, size: int, value: Value | None) -> None:
        if (slot := self.slot_of(instruction)) is not None:
            for offset in range(slot - 3, slot + size):
                self.slots.pop(offset, None)
            if value:
                self.slots[slot] = value

    def _loaded(self, instruction: Instruction) -> Value | None:
        slot = self.slot_of(instruction)
        return None if slot is None else self.slots.get(slot)

    def _step_ecr(self, instruction: Instruction, image: Image) -> None:
        name, imm = instruction.name, instruction.imm or 0
        destination, source = (32 + instruction.operands.get(key, 0) for key in "eg")
        if name == "ecr.sw":
            self._store(instruction, 4, self.registers.get(source))
        elif name == "ecr.lui":
            self.set(destination, constant(imm))
        elif name == "ecr.addi":
            held = self.number(source)
            self.set(
                destination, constant(held + imm) if held is not None else None if imm else self.registers.get(source)
            )
        elif (base := self.number(instruction.n)) is not None:
            header = image.number(base + imm & WORD)
            self.set(destination, None if header is None else constant(header))
        else:
            self.set(destination, self._loaded(instruction))

    def step(self, instruction: Instruction, address: int, image: Image) -> None:
        name, access, result = instruction.name, instruction.access, None
        if name.startswith("ecr."):
            self._step_ecr(instruction, image)
        elif access and access.store:
            self._store(instruction, access.size, self.registers.get(instruction.m) if name == "sw" else None)
        elif name == "lw":
            result = self._loaded(instruction)
        elif (csr := written_csr(instruction)) is not None and csr in CSRS:
            self.set(CSRS[csr], self.registers.get(instruction.n) if name == "csrrw" else None)
        elif instruction.d > ZERO and not access:
            result = self._result(instruction, address)
        for register in (instruction.d,) if instruction.d > ZERO else bits(instruction.writes):
            self.set(register, result)
