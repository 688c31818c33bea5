"""Transfer functions for Thumb: the state behind an instruction, from that before it."""

from __future__ import annotations

from collections.abc import Sequence

from casehard.image.image import Image
from casehard.isa.instruction import NO_REGISTER, Access, Instruction, bits
from casehard.isa.thumb import system
from casehard.isa.thumb.arithmetic import displacement, fold, is_move, literal_base
from casehard.isa.thumb.core import Core
from casehard.isa.thumb.operands import WORD
from casehard.isa.thumb.registers import FLAGS, LR, MSP, PC, SP
from casehard.model.memory import MemoryMap
from casehard.model.ranges import Range, merged
from casehard.runtime.thumb import WRITABLE_ADDRESS, WRITABLE_REGISTERS, WRITABLE_SIZE
from casehard.runtime.thumb.records import LAYOUT
from casehard.verify.state import Kind, Value, constant, number, offset_of, plus, with_bits
from casehard.verify.thumb.checked_pointers import CheckedPointers
from casehard.verify.thumb.state import State
from casehard.verify.transfer import SpChange, Store, Target, Transfer

_SIGN = 1 << 31
Results = dict[int, Value | None]  # by register


class ThumbTransfer(Transfer[State]):
    RED_ZONE = 32  # an exception's own frame lies there

    def __init__(self, image: Image, memory: MemoryMap, core: Core, writable: Sequence[Range]) -> None:
        """`image` supplies the literal pools, and `writable` is the memory that inline checks may pass."""
        super().__init__(memory, LAYOUT)
        self._image, self.core = image, core
        # What a check has let through is not examined again, so it must not hold what calls for an assumption.
        self._windows = merged([*writable, *system.CHECKED_REGISTERS]) if core.checks else []

    def is_cookie(self, value: int) -> bool:
        return value % 4 == 2 and value < 0x1_0000

    def execute(self, address: int, instruction: Instruction, state: State) -> SpChange | None:
        """Changes `state`, and returns what happened to sp. A value that goes to pc is left in its slot."""
        store = self.store_of(address, instruction, state)
        registers, access, change, results = state.registers, instruction.access, None, Results()
        state.probed, written = None, instruction.writes
        if access is not None:
            if store:
                self._store(instruction, access, store, state)
            elif not access.store and not access.floating and _is_certain(instruction, access):
                results = self._load(access, _address(address, access, state), state)
            if access.writeback:
                results[access.base] = plus(registers[access.base], access.writeback)
        elif instruction.d != NO_REGISTER:
            results[instruction.d] = _result(address, instruction, registers)
        elif instruction.name == "msr" and instruction.operands.get("k") == MSP and not self._memory.tasks:
            results[SP], written = registers[instruction.n], written | 1 << SP
            state.checked = state.checked and state.checked.forgetting(1 << SP)
        if state.checked:
            state.checked = state.checked.after(instruction, registers)
        if written:
            self._write(instruction, written, results, state)
        if written >> SP & 1:
            change = self._set_sp(results.get(SP), state, by_constant=access is not None or instruction.n == SP)
        return change

    def assuming(self, condition: int, state: State) -> State:
        """Returns the state on the path where a condition holds."""
        state = state.copy()
        self.assume(condition, state)
        return state

    def assume(self, condition: int, state: State) -> None:
        state.assume(condition, self._memory.stack.start, self._windows)

    def after_call(self, state: State, clobbered: int) -> None:
        super().after_call(state, clobbered & ~(1 << SP))
        state.forget_tests()

    def after_store_check(self, state: State, checked: CheckedPointers) -> None:
        """Steps over the routine `writable`, which uses no stack and comes back only if the bytes are writable."""
        checked, changed = checked.passed(WRITABLE_ADDRESS, constant(state.registers[WRITABLE_SIZE])), FLAGS
        for register in (*WRITABLE_REGISTERS, LR):
            state.registers[register], changed = None, changed | 1 << register
        state.checked, state.compared, state.bounded = checked.forgetting(changed), None, None

    def store_of(self, address: int, instruction: Instruction, state: State) -> Store | None:
        """Returns where the instruction stores, and what. None also stands for an exclusive store behind its probe."""
        access, sp = instruction.access, state.sp
        if access is None or not access.store or (access.exclusive and state.probed == (access.base, access.offset)):
            return None
        where = _address(address, access, state)
        value = state.registers[access.registers[0]] if access.size == 4 and not access.floating else None
        is_certain_word = access.size == 4 and _is_certain(instruction, access)
        if state.checked.allows(access) if state.checked else access.unprivileged:
            return Store(Target.CONFINED, where, value)
        if where and where == self._limit_address and is_certain_word and not access.exclusive:
            return Store(Target.STACK_LIMIT, where, value)
        if where and sp and where.kind is sp.kind:
            lowest = sp.low + (min(0, access.writeback) if access.base == SP else 0)
            if lowest <= where.low <= -access.size:
                return Store(Target.FRAME, where, value)
            if is_certain_word and (slot := self._shadow_slot(where, state)):
                return Store(Target.SHADOW, slot, value)
        return Store(Target.OTHER, where, value)

    def _store(self, instruction: Instruction, access: Access, store: Store, state: State) -> None:
        self._store_protected(store, state)
        # A store to the guard faults. An exclusive one may fail without an access.
        would_fault = _is_certain(instruction, access) and not access.exclusive and not self.core.checks
        if store.target is Target.FRAME and store.where and would_fault:
            state.touch(store.where)

    def _load(self, access: Access, where: Value | None, state: State) -> Results:
        if access.unprivileged and not self.core.checks and access.base not in access.registers:
            state.probed = (access.base, access.offset)
            if state.probed == (SP, 0) and where:
                state.touch(where)
        if access.width != 4:
            return {}
        if access.base == PC and where is not None:
            words = (self._image.number(where.low + 4 * position) for position in range(len(access.registers)))
            return {
                register: None if word is None else number(word)
                for register, word in zip(access.registers, words, strict=True)
            }
        if access.size == 4 and where is not None and (kept := self._load_protected(where, state)):
            return {access.registers[0]: kept}
        return dict.fromkeys(access.registers, Value(Kind.POPPED)) if access.base == SP and access.writeback else {}

    def _write(self, instruction: Instruction, written: int, results: Results, state: State) -> None:
        """Sets the `written` registers but sp, and forgets the comparisons that this outdates."""
        if state.compared and (written & (FLAGS | 1 << state.compared[0]) or written >> (state.compared[1] % 32) & 1):
            state.compared = None
        if self.core.is_armv6m and state.bounded and state.bounded[0] == instruction.m and _scales(instruction):
            state.bounded = instruction.d, state.bounded[1] << (instruction.imm or 0)
        elif state.bounded and written >> state.bounded[0] & 1:
            state.bounded = None
        if instruction.name == "cmp" and not instruction.operands.get("s"):
            state.compared = (instruction.n, instruction.m, instruction.imm or 0)
        for register in bits(written & 0xFFFF & ~(1 << SP)):
            state.registers[register] = results.get(register)


def _is_certain(instruction: Instruction, access: Access) -> bool:
    """Returns whether the access takes place. A fault handler may step over a 16-bit single one through r0-r7."""
    return instruction.size == 4 or access.base in (SP, PC) or instruction.name in ("ldm", "stm")


def _address(address: int, access: Access, state: State) -> Value | None:
    base = number(literal_base(address)) if access.base == PC else state.registers[access.base]
    if access.index == NO_REGISTER:
        return plus(base, access.offset)
    start, index = constant(base), constant(state.registers[access.index])
    return None if start is None or index is None else number(start + (index << access.shift))


def _scales(instruction: Instruction) -> bool:
    """Returns whether an index is on its way to `add pc`."""
    return is_move(instruction) or (instruction.name == "lsl" and instruction.imm == 1)


def _result(address: int, instruction: Instruction, registers: list[Value | None]) -> Value | None:
    if is_move(instruction) and instruction.m != PC:
        return registers[instruction.m]
    if (known := fold(instruction, address, lambda register: constant(registers[register]))) is not None:
        return number(known)
    if (amount := displacement(instruction)) is not None:
        return plus(registers[instruction.n], amount)
    if instruction.name == "add" and not instruction.operands.get("s"):
        first, second = registers[instruction.n], registers[instruction.m]
        if instruction.m == SP:  # ARMv6-M loads the distance first
            first, second = second, first
        known, framed = constant(second), instruction.m == SP or offset_of(first, Kind.STACK) is not None
        return plus(first, (known + _SIGN & WORD) - _SIGN) if framed and known is not None else None
    if instruction.name == "orr" and instruction.imm is None and not instruction.operands.get("s"):
        return with_bits(registers[instruction.n], constant(registers[instruction.m]))
    if instruction.name == "bic" and not instruction.operands.get("s"):
        mask = constant(registers[instruction.m]) if instruction.imm is None else instruction.imm
        return Value(Kind.LOW_BITS_CLEAR) if (mask or 0) & 3 == 3 else None
    return None
