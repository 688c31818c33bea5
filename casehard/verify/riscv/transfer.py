"""Transfer functions for RISC-V: the state behind an instruction, from that before it."""

from __future__ import annotations

from casehard.isa.instruction import Access, Instruction
from casehard.isa.riscv.arithmetic import fold, moved_register, signed
from casehard.isa.riscv.machine import FREE_STATUS_BITS, MEPC, MPRV, MSTATUS, written_csr
from casehard.isa.riscv.registers import SP, ZERO
from casehard.model.memory import MemoryMap
from casehard.model.ranges import Range
from casehard.runtime.riscv.records import layout
from casehard.verify.riscv.state import Derived, State
from casehard.verify.state import Kind, Value, constant, number, plus, with_bits
from casehard.verify.transfer import SpChange, Store, Target, Transfer

CONFINING = Value(Kind.STATUS, FREE_STATUS_BITS | MPRV, MPRV)  # mstatus, while the PMP checks the stores


class RiscVTransfer(Transfer[State]):
    def __init__(self, memory: MemoryMap, xlen: int, has_pmp: bool) -> None:
        """`has_pmp` says that the PMP checks each store that is made with MPRV set."""
        super().__init__(memory, layout(xlen))
        self.word_size, self._xlen, self.mask, self.has_pmp = xlen // 8, xlen, (1 << xlen) - 1, has_pmp

    def is_cookie(self, value: int) -> bool:
        return value % 2 == 1 and value < 0x1_0000

    def moves_register(self, instruction: Instruction) -> bool:
        """Returns whether this is a plain load or store of one whole register."""
        return instruction.name in (("lw", "sw") if self._xlen == 32 else ("ld", "sd"))

    def execute(self, address: int, instruction: Instruction, state: State) -> SpChange | None:
        access, result, how, zeros = instruction.access, None, None, 0
        state.trap_return = state.table = None
        if access and access.store:
            self._store(access, self.store_of(instruction, access, state), state)
        elif access:
            where = plus(state.registers[access.base], access.offset, self.mask)
            result = self._load_protected(where, state) if where and self.moves_register(instruction) else None
        elif instruction.name.startswith("csrr"):
            result = self._write_csr(instruction, state)
        elif instruction.d > ZERO:
            result = self._result(address, instruction, state)
            how, zeros = _derived(instruction, state), _zeros(instruction, state)
        if instruction.writes >> SP & 1 and state.has_left_stack:
            state.forget(SP)
        elif instruction.writes >> SP & 1:
            if result is not None and result.kind in (Kind.NUMBER, Kind.BELOW) and not self._is_aligned(result, zeros):
                result = None
            state.checked.pop(SP, None)
            state.derived = {}
            return self._set_sp(result, state, by_constant=instruction.n == SP and instruction.name == "addi")
        elif instruction.writes:
            state.clobber(instruction.writes)
            if instruction.d > ZERO:
                state.registers[instruction.d] = result
                state.zeros |= {instruction.d: zeros} if zeros else {}
                state.derived |= {instruction.d: how} if how and how.source != instruction.d else {}
        return None

    def assume(self, branch: Instruction, taken: bool, state: State, before: State) -> bool:
        """Adds to `state` what one way of a branch shows, and returns whether the branch can go that way.

        `state` is `before` itself, or a copy, which lacks what lasts only along a straight line.
        """
        if branch.name in ("bltu", "bgeu"):
            is_below = taken == (branch.name == "bltu")
            first, second = (branch.n, branch.m) if is_below else (branch.m, branch.n)
            return state.assume_below(first, second, not is_below, self._memory.stack.start, self.mask)
        if branch.m == ZERO and branch.name == ("beq" if taken else "bne") and branch.n in before.derived:
            return state.assume_zero(before.derived[branch.n], self.mask)
        return True

    def after_call(self, state: State, clobbered: int) -> None:
        super().after_call(state, clobbered)
        state.checked, state.zeros, state.ranges, state.derived = {}, {}, {}, {}

    def after_store_check(self, state: State, registers: list[int]) -> None:
        """Steps over a routine that comes back only if the bytes between its first two registers are writable."""
        first, last = (state.derived.get(register) for register in registers[:2])
        changed = registers if self._memory.tasks and self._memory.tasks.isolated else registers[2:]
        state.clobber(sum(1 << register for register in changed))
        if not first or not last or first.source != last.source or first.shift or last.shift:
            return
        if first.source not in changed and 0 <= last.addend - first.addend < 1 << 16:
            state.checked[first.source] = Range(first.addend, last.addend + 1)

    def _is_aligned(self, value: Value, zeros: int) -> bool:
        known = constant(value)
        return 1 << zeros >= self.word_size if known is None else known % self.word_size == 0

    def _result(self, address: int, instruction: Instruction, state: State) -> Value | None:
        name, registers, amount = instruction.name, state.registers, instruction.imm or 0
        if (source := moved_register(instruction)) is not None:
            return registers[source]
        known = fold(instruction, address, self._xlen, lambda register: constant(registers[register]))
        if known is not None:
            return number(known, self.mask)
        if name == "addi":
            return plus(registers[instruction.n], amount, self.mask)
        if name in ("slli", "srli", "andi"):
            return self._scaled(name, registers[instruction.n], amount)
        if name in ("add", "sub", "and", "or"):
            if (known := constant(registers[instruction.m])) is not None:
                return self._with_constant(instruction, instruction.n, known, state)
            if name != "sub" and (known := constant(registers[instruction.n])) is not None:
                return self._with_constant(instruction, instruction.m, known, state)
        return None

    def _scaled(self, name: str, value: Value | None, amount: int) -> Value | None:
        if value is None or value.kind is not Kind.NUMBER:
            return None
        if name == "andi":
            return Value(Kind.NUMBER, 0, value.high)
        low, high = (bound << amount if name == "slli" else bound >> amount for bound in (value.low, value.high))
        return Value(Kind.NUMBER, low, high) if high <= self.mask else None

    def _with_constant(self, instruction: Instruction, register: int, known: int, state: State) -> Value | None:
        name, value = instruction.name, state.registers[register]
        if name == "and":
            return Value(Kind.STATUS, known, 0)
        if name == "or" and value and value.kind is Kind.STATUS:
            return Value(Kind.STATUS, value.low | known, value.high | known)
        if name == "or":
            return with_bits(value, known)
        if name == "add" and value is not None and value.kind is Kind.NUMBER and state.zeros.get(register, 0) >= 2:
            state.table = instruction.d, Range(known, known + value.high + 1)
        return plus(value, signed(known, self._xlen) * (1 if name == "add" else -1), self.mask)

    def store_of(self, instruction: Instruction, access: Access, state: State) -> Store:
        """Returns where a store goes, and what it writes."""
        where, sp = plus(state.registers[access.base], access.offset, self.mask), state.sp
        value = state.registers[access.registers[0]] if self.moves_register(instruction) else None
        if self.has_pmp and not state.privileged:
            return Store(Target.CONFINED, where, value)
        if where and self.moves_register(instruction):
            if slot := self._shadow_slot(where, state):
                return Store(Target.SHADOW, slot, value)
            if where == self._limit_address:
                return Store(Target.STACK_LIMIT, where, value)
        in_frame = where and sp and where.kind is sp.kind and sp.low <= where.low <= -access.size
        return Store(Target.FRAME if in_frame and not state.privileged else Target.OTHER, where, value)

    def _store(self, access: Access, store: Store, state: State) -> None:
        self._store_protected(store, state)
        where, sp = store.where, state.sp
        if store.target is Target.CONFINED and where and sp and where.kind is sp.kind:
            # It faults in the guard, which no handler may step over. A misaligned or floating-point one
            # could trap before that.
            is_aligned = access.size <= self.word_size and where.low % access.size == 0
            if is_aligned and not (access.exclusive or access.floating) and state.slack(where) <= self.guard_size:
                state.touch(where)

    def _write_csr(self, instruction: Instruction, state: State) -> Value | None:
        """Returns what the instruction reads, if that is known.

        Clearing all of mstatus lifts the PMP's checks. It also masks interrupts, so nothing else runs meanwhile.
        """
        csr, known = written_csr(instruction), constant(csr_operand(instruction, state))
        if csr == MEPC and instruction.name == "csrrw":
            state.trap_return = known
        if csr != MSTATUS or not self.has_pmp or not instruction.name.startswith("csrrw"):
            return None
        state.privileged = known == 0 and not state.privileged
        return CONFINING if state.privileged else None


def csr_operand(instruction: Instruction, state: State) -> Value | None:
    return number(instruction.imm or 0) if instruction.name.endswith("i") else state.registers[instruction.n]


def _derived(instruction: Instruction, state: State) -> Derived | None:
    """Returns how the result follows from another register, if a range check could use that."""
    name, amount = instruction.name, instruction.imm or 0
    if name in ("srli", "srai"):
        return Derived(instruction.n, amount, 0, name == "srai")
    if name == "addi" and instruction.n == instruction.d and (earlier := state.derived.get(instruction.n)):
        return earlier._replace(addend=earlier.addend + amount)
    source = instruction.n if name == "addi" else moved_register(instruction)
    return Derived(source, 0, amount) if source else None


def _zeros(instruction: Instruction, state: State) -> int:
    """Returns how many low bits of the result are clear, up to four."""
    name, amount = instruction.name, instruction.imm or 0
    if (source := moved_register(instruction)) is not None:
        return state.zeros.get(source, 0)
    if name == "andi":
        return min(4, (amount & -amount).bit_length() - 1) if amount else 0
    return min(4, amount) if name == "slli" else 0
