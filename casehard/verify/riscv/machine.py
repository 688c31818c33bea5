"""Runs one instruction on a state, and applies the rules on stores, on sp and on CSRs."""

from __future__ import annotations

from casehard.isa.instruction import Access, Instruction, bits
from casehard.isa.riscv import machine
from casehard.isa.riscv.arithmetic import fold, moved_register, signed
from casehard.isa.riscv.machine import FREE_STATUS_BITS, MPRV
from casehard.isa.riscv.registers import SP, ZERO
from casehard.model.ranges import Range
from casehard.runtime.riscv import MSCRATCH_WORD, MTVEC_WORD
from casehard.runtime.riscv.tasks import layout
from casehard.verify import rules
from casehard.verify.context import Context
from casehard.verify.frame_rules import FrameRules
from casehard.verify.frames import RETURN, UNBOUNDED, Kind, Value, constant, number, plus
from casehard.verify.riscv.state import Derived, State

_CONFINING = Value(Kind.STATUS, FREE_STATUS_BITS | MPRV, MPRV)  # the bits that may be set, and those that are


class Machine(FrameRules):
    def __init__(self, context: Context, xlen: int, confined: bool) -> None:
        """`confined` says that the PMP checks each store that is made with MPRV set."""
        memory = context.manifest.memory
        most = min(UNBOUNDED - 1, memory.stack.start)  # any deeper, and sp could wrap around
        super().__init__(context, (machine.guard_budget(memory.guard.size if memory.guard else 0), most), layout(xlen))
        self.WORD_SIZE, self._xlen, self.mask, self._confined = xlen // 8, xlen, (1 << xlen) - 1, confined
        words = (MTVEC_WORD, MSCRATCH_WORD) if memory.records else ()
        self._virtual_csrs = [memory.records.start + word * self.WORD_SIZE for word in words if memory.records]

    def _is_token(self, value: int) -> bool:
        return value % 2 == 1 and value < 0x1_0000

    def execute(self, address: int, instruction: Instruction, state: State) -> None:
        access, result, how, zeros = instruction.access, None, None, 0
        state.trap_return = state.table = None
        if access is not None:
            where = plus(state.registers[access.base], access.offset, self.mask)
            if access.store:
                self._store(address, instruction, access, where, state)
            elif where is not None and instruction.name == ("lw" if self._xlen == 32 else "ld"):
                result = self._from_shadow(where, state)
        elif instruction.name.startswith("csrr"):
            result = self._csr(address, instruction, state)
        elif instruction.d > ZERO:
            result, how, zeros = (
                self._result(address, instruction, state),
                _derived(instruction, state),
                _zeros(instruction, state),
            )
        if instruction.writes >> SP & 1 and state.dropped == {True}:
            state.forget(SP)
        elif instruction.writes >> SP & 1:
            if result is not None and result.kind in (Kind.NUMBER, Kind.BELOW) and not self._is_aligned(result, zeros):
                result = None
            self._set_sp(address, result, state, by_constant=instruction.n == SP and instruction.name == "addi")
            state.checked.pop(SP, None)
            state.derived = {}
        elif instruction.writes:
            for register in bits(instruction.writes):
                state.forget(register)
            if instruction.d > ZERO:
                state.registers[instruction.d] = result
                state.zeros |= {instruction.d: zeros} if zeros else {}
                state.derived |= {instruction.d: how} if how and how.source != instruction.d else {}

    def _is_aligned(self, value: Value, zeros: int) -> bool:
        known = constant(value)
        return 1 << zeros >= self.WORD_SIZE if known is None else known % self.WORD_SIZE == 0

    def _result(self, address: int, instruction: Instruction, state: State) -> Value | None:
        name, registers, amount = instruction.name, state.registers, instruction.imm or 0
        if (source := moved_register(instruction)) is not None:
            return registers[source]
        if (
            known := fold(instruction, address, self._xlen, lambda register: constant(registers[register]))
        ) is not None:
            return number(known, self.mask)
        if name == "addi":
            return plus(registers[instruction.n], amount, self.mask)
        if name in ("slli", "srli", "andi"):
            return self._scaled(name, registers[instruction.n], amount)
        if name in ("add", "sub", "and", "or"):
            for first, second in [(instruction.n, instruction.m), *[(instruction.m, instruction.n)] * (name != "sub")]:
                if (known := constant(registers[second])) is not None:
                    return self._with_constant(instruction, first, known, state)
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
        if name == "or":
            return (
                Value(Kind.STATUS, value.low | known, value.high | known)
                if value and value.kind is Kind.STATUS
                else None
            )
        if name == "add" and value is not None and value.kind is Kind.NUMBER and state.zeros.get(register, 0) >= 2:
            state.table = instruction.d, Range(known, known + value.high + 1)
        return plus(value, signed(known, self._xlen) * (1 if name == "add" else -1), self.mask)

    def _store(self, address: int, instruction: Instruction, access: Access, where: Value | None, state: State) -> None:
        sp, is_plain = state.registers[SP], instruction.name == ("sw" if self._xlen == 32 else "sd")
        value = state.registers[access.registers[0]] if is_plain else None
        on_stack = where is not None and sp is not None and where.kind is sp.kind
        if on_stack and value == RETURN and access.base == SP:
            self.spilled_at = address
        is_privileged = state.privileged or not self._confined
        if where is not None and is_plain and is_privileged and (slot := self._shadow_slot(where, state)):
            self._store_shadow(address, slot, value, state)
            return
        if where is not None and where == self._mark and is_plain and is_privileged:
            self._store_mark(address, value, state)
            return
        if is_plain and constant(where) in self._virtual_csrs:
            return
        if not is_privileged:
            # It faults in the guard, which no handler may step over. A misaligned or floating-point one
            # could trap before that.
            certain = (
                where is not None
                and not (access.exclusive or access.floating)
                and where.low % access.size == 0
                and access.size <= self.WORD_SIZE
            )
            if where is not None and on_stack and certain and state.slack(where) <= self._guard_size:
                state.touch(where)
        elif state.privileged or not self._is_harmless(address, access, where, state):
            self._report(
                rules.UNCONFINED_STORE, address, "a privileged store to an address that is not proven harmless"
            )

    def _is_harmless(self, address: int, access: Access, where: Value | None, state: State) -> bool:
        sp = state.registers[SP]
        if access.base == SP and sp is None:  # a lost sp has its own finding
            return True not in state.dropped
        if where is not None and sp is not None and where.kind is sp.kind and sp.low <= where.low <= -access.size:
            if state.slack(where) > self._guard_size:
                self._report(rules.STACK_GUARD, address, "this store may land beyond the guard")
            return True
        return state.reaches_only_writable(access.base, Range(access.offset, access.offset + access.size))

    def _csr(self, address: int, instruction: Instruction, state: State) -> Value | None:
        csr = machine.written_csr(instruction)
        value = number(instruction.imm or 0) if instruction.name.endswith("i") else state.registers[instruction.n]
        if csr == machine.MEPC and instruction.name == "csrrw":
            state.trap_return = constant(value)
        if csr is None or machine.is_harmless(csr):
            return None
        if csr == machine.MSTATUS:
            return self._write_status(address, instruction.name[4], value, state) if self._confined else None
        if csr in (machine.MTVEC, machine.MSCRATCH):
            self._report(rules.UNDISPATCHED_HANDLER, address, "the firmware writes a CSR that the dispatcher relies on")
        elif csr in machine.PMP_REGISTERS:
            if self._confined:
                self._report(rules.PMP_SETTINGS, address, "the firmware reprograms the PMP")
        elif not (csr in machine.ONLY_CLEARED and (constant(value) == 0 or instruction.name[4] == "c")):
            self._report(rules.MODE_CHANGE, address, "this CSR may change how stores or traps behave")
        return None

    def _write_status(self, address: int, operation: str, value: Value | None, state: State) -> Value | None:
        """Clearing it all also masks interrupts, so nothing else runs until it is written back."""
        before, known = None if state.privileged else _CONFINING, constant(value)
        if operation == "w" and known == 0 and before:
            state.privileged = True
            return before
        is_known = value is not None and value.kind is Kind.STATUS
        may, must = (known, known) if known is not None else (value.low, value.high) if value and is_known else (-1, 0)
        sets_others, clears_mprv = may & ~_CONFINING.low, may & MPRV if operation == "c" else not must & MPRV
        if (
            (operation != "c" and sets_others)
            or (operation != "s" and clears_mprv)
            or (operation != "w" and not before)
        ):
            self._report(
                rules.PRIVILEGED_STORES, address, "this may clear MPRV or set MPP, and so unconfine all stores"
            )
        state.privileged &= operation != "w"
        return None


def _derived(instruction: Instruction, state: State) -> Derived | None:
    name, amount = instruction.name, instruction.imm or 0
    if name in ("srli", "srai"):
        return Derived(instruction.n, amount, 0, name == "srai")
    if name == "addi" and instruction.n == instruction.d and (earlier := state.derived.get(instruction.n)):
        return earlier._replace(addend=earlier.addend + amount)
    source = instruction.n if name == "addi" else moved_register(instruction)
    return Derived(source, 0, amount) if source else None


def _zeros(instruction: Instruction, state: State) -> int:
    name, amount = instruction.name, instruction.imm or 0
    if (source := moved_register(instruction)) is not None:
        return state.zeros.get(source, 0)
    if name == "andi":
        return min(4, (amount & -amount).bit_length() - 1) if amount else 0
    return min(4, amount) if name == "slli" else 0
