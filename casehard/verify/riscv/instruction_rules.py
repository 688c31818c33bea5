"""The rules on a RISC-V core's stores and CSRs."""

from __future__ import annotations

from casehard.isa.instruction import Access, Instruction
from casehard.isa.riscv import machine
from casehard.isa.riscv.registers import SP
from casehard.model.ranges import Range
from casehard.runtime.riscv.records import Header
from casehard.verify import rules
from casehard.verify.context import Context
from casehard.verify.instruction_rules import InstructionRules
from casehard.verify.riscv.state import State
from casehard.verify.riscv.transfer import CONFINING, RiscVTransfer, csr_operand
from casehard.verify.state import RETURN, UNBOUNDED, Kind, Value, constant
from casehard.verify.transfer import Target


class RiscVRules(InstructionRules[State]):
    _transfer: RiscVTransfer

    def __init__(self, context: Context, transfer: RiscVTransfer) -> None:
        memory = context.manifest.memory
        most = min(UNBOUNDED - 1, memory.stack.start)  # any deeper, and sp could wrap around
        super().__init__(context, transfer, (machine.guard_budget(transfer.guard_size), most))
        words = (Header.MTVEC, Header.MSCRATCH)
        self._virtual_csrs = [memory.records.start + word * transfer.word_size for word in words if memory.records]

    def check(self, address: int, instruction: Instruction, state: State) -> None:
        if instruction.access and instruction.access.store:
            self._check_store(address, instruction, instruction.access, state)
        elif instruction.name.startswith("csrr"):
            self._check_csr(address, instruction, state)

    def _check_store(self, address: int, instruction: Instruction, access: Access, state: State) -> None:
        store = self._transfer.store_of(instruction, access, state)
        if store.value == RETURN and access.base == SP and state.sp:
            self.spilled_at = address
        if store.target in (Target.SHADOW, Target.STACK_LIMIT):
            self._check_protected_store(address, store, state)
        elif self._transfer.moves_register(instruction) and constant(store.where) in self._virtual_csrs:
            return
        elif store.target is Target.FRAME:
            if state.slack(store.where) > self._transfer.guard_size:
                self._report(rules.STACK_GUARD, address, "this store may land beyond the guard")
        elif store.target is Target.OTHER and (state.privileged or not _is_harmless(access, state)):
            message = "a privileged store to an address that is not proven harmless"
            self._report(rules.UNCONFINED_STORE, address, message)

    def _check_csr(self, address: int, instruction: Instruction, state: State) -> None:
        csr, value = machine.written_csr(instruction), csr_operand(instruction, state)
        operation = instruction.name[4]  # it writes, sets or clears
        if csr is None or machine.is_harmless(csr):
            return
        if csr == machine.MSTATUS:
            if self._transfer.has_pmp and not _keeps_confinement(operation, value, state):
                message = "this may clear MPRV or set MPP, and so unconfine all stores"
                self._report(rules.PRIVILEGED_STORES, address, message)
        elif csr in (machine.MTVEC, machine.MSCRATCH):
            self._report(rules.UNDISPATCHED_HANDLER, address, "the firmware writes a CSR that the dispatcher relies on")
        elif csr in machine.PMP_REGISTERS:
            if self._transfer.has_pmp:
                self._report(rules.PMP_SETTINGS, address, "the firmware reprograms the PMP")
        elif not (csr in machine.ONLY_CLEARED and (constant(value) == 0 or operation == "c")):
            self._report(rules.MODE_CHANGE, address, "this CSR may change how stores or traps behave")


def _is_harmless(access: Access, state: State) -> bool:
    if access.base == SP and state.sp is None:  # a lost sp has its own finding
        return not state.may_have_left_stack
    return state.reaches_only_writable(access.base, Range(access.offset, access.offset + access.size))


def _keeps_confinement(operation: str, value: Value | None, state: State) -> bool:
    """Returns whether a write to mstatus leaves MPRV set and MPP clear, or opens the window for a shadow store."""
    may_be_set, is_set = -1, 0  # the bits of the operand
    if (known := constant(value)) is not None:
        may_be_set = is_set = known
    elif value and value.kind is Kind.STATUS:
        may_be_set, is_set = value.low, value.high
    sets_others = may_be_set & ~CONFINING.low
    if operation == "w":
        return (known == 0 and not state.privileged) or bool(is_set & machine.MPRV and not sets_others)
    return not state.privileged and not (may_be_set & machine.MPRV if operation == "c" else sets_others)
