"""The rules on a Cortex-M's stores and special registers."""

from __future__ import annotations

from casehard.isa.instruction import Access, Instruction
from casehard.isa.thumb import system
from casehard.isa.thumb.registers import CONTROL, MSP, PSP, SP, STACK_LIMITS
from casehard.model.ranges import Range, merged
from casehard.verify import rules
from casehard.verify.context import Context
from casehard.verify.instruction_rules import InstructionRules
from casehard.verify.state import RETURN, Kind, Value, constant
from casehard.verify.thumb.interrupts import own_registers
from casehard.verify.thumb.state import State
from casehard.verify.thumb.transfer import ThumbTransfer
from casehard.verify.thumb.windows import survives_unpushed_frames
from casehard.verify.transfer import Store, Target

_MODE_BITS = 0b11  # of CONTROL: nPRIV and SPSEL


class ThumbRules(InstructionRules[State]):
    _transfer: ThumbTransfer

    def __init__(self, context: Context, transfer: ThumbTransfer) -> None:
        self._settings = [Range(system.CCR, system.CCR + 4), Range(system.FPCCR, system.FPCCR + 4)]
        if transfer.core.checks:
            self._settings.append(system.CACHE_INVALIDATION)
            super().__init__(context, transfer, (system.CHECKED_SLACK_AT_CALL, system.CHECKED_SLACK))
        else:
            super().__init__(context, transfer, system.guard_budget(transfer.guard_size))
        self._open = merged([*context.facts.writable, *system.OPEN_REGISTERS, *own_registers(context)])

    def check(self, address: int, instruction: Instruction, state: State) -> None:
        if instruction.access and (store := self._transfer.store_of(address, instruction, state)):
            self._check_store(address, instruction.access, store, state)
        elif instruction.name == "msr":
            self._check_special_register(address, instruction, state)

    def _check_store(self, address: int, access: Access, store: Store, state: State) -> None:
        if store.target is Target.FRAME:
            if not access.floating and any(state.registers[register] == RETURN for register in access.registers):
                self.spilled_at = address
            most = self._most_slack if self._transfer.core.checks else self._transfer.guard_size
            if state.slack(store.where) > most:
                self._report(rules.STACK_GUARD, address, "this store may land beyond the guard")
        elif store.target in (Target.SHADOW, Target.STACK_LIMIT):
            self._check_protected_store(address, store, state)
        elif store.target is Target.OTHER and not self._is_harmless(address, access, store, state):
            message = "a privileged store to an address that is not proven harmless"
            self._report(rules.UNCONFINED_STORE, address, message)

    def _is_harmless(self, address: int, access: Access, store: Store, state: State) -> bool:
        """Returns whether a privileged store outside the frame and the shadow stack can do no harm."""
        where, facts = store.where, self._context.facts
        if where is None or where.kind is not Kind.NUMBER:
            return access.base == SP and state.sp is None  # a lost sp has its own finding
        span = Range(where.low, where.high + access.size)
        if span.size == 4 and self._keeps_vectors(span.start, store.value):
            return True
        if any(allowed.covers(span) for allowed in self._open):
            facts.configures_core |= any(map(span.overlaps, self._settings))
            return True
        if where.low == where.high:
            facts.stray_stores[address] = span
        return False

    def _keeps_vectors(self, address: int, value: Value | None) -> bool:
        """Returns whether the store sets VTOR to the image's own table, or writes the word that stands in for VTOR.

        Whatever that word leads to is checked when it is used.
        """
        is_own_table = address == system.VTOR and constant(value) == self._context.manifest.vectors.start
        return is_own_table or address == self._memory.virtual_vtor

    def _check_special_register(self, address: int, instruction: Instruction, state: State) -> None:
        special, has_tasks = instruction.operands.get("k"), self._memory.tasks is not None
        if special == MSP and has_tasks:
            self._report(rules.UNTRUSTED_SP, address, "in a task this moves the handlers' stack, and not sp")
        elif special in STACK_LIMITS and not survives_unpushed_frames(self._context):
            self._report(rules.MODE_CHANGE, address, "after this, a fault could resume a frame that was never pushed")
        elif special == PSP and not (has_tasks and self._is_handler):
            self._report(rules.MODE_CHANGE, address, "the process stack is not protected, or may be the one in use")
        elif special == CONTROL and has_tasks:
            self._report(rules.MODE_CHANGE, address, "this may drop privilege or select another stack")
        elif special == CONTROL and not _lacks_mode_bits(state.registers[instruction.n]):
            self._report(rules.MODE_CHANGE, address, "this may drop privilege or select the process stack")


def _lacks_mode_bits(value: Value | None) -> bool:
    known = constant(value)
    return value == Value(Kind.LOW_BITS_CLEAR) if known is None else not known & _MODE_BITS
