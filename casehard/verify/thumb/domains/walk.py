"""Two walks: one of all code, for what even the kernel must not do, and one of the code that tasks can run."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from casehard.isa.instruction import NO_REGISTER, Access, Instruction
from casehard.isa.thumb import system
from casehard.isa.thumb.arithmetic import displacement
from casehard.isa.thumb.registers import CONTROL, MSP, PSP, SP, STACK_LIMITS
from casehard.model.ranges import Range
from casehard.runtime import domains as routines
from casehard.runtime.domains.layout import DROP, STACKS_END, Layout
from casehard.runtime.listing import Role, role_of
from casehard.verify import rules
from casehard.verify.context import Context
from casehard.verify.state import WORD, Kind, Value, number
from casehard.verify.thumb.instruction_rules import ThumbRules
from casehard.verify.thumb.state import State
from casehard.verify.thumb.transfer import ThumbTransfer
from casehard.verify.thumb.walk import ThumbWalker
from casehard.verify.transfer import Store

_SET_BY_ROUTINES = (system.MPU_SETTINGS, Range(system.VTOR, system.VTOR + 4))
_LARGEST_STEP = 1 << 20  # of sp

HeadAt = Callable[[int, str], int | None]  # where the code behind a listing starts, if that stands at the address


def _steps_sp(instruction: Instruction) -> bool:
    """Returns whether an instruction that writes sp only adds a small constant to it."""
    if access := instruction.access:
        is_loaded = SP in access.registers and not (access.store or access.floating)
        return access.base == SP and bool(access.writeback) and not is_loaded
    step = displacement(instruction)
    return instruction.n == SP and step is not None and abs(step) <= _LARGEST_STEP


def _aimed_at(access: Access, store: Store, state: State) -> Range | None:
    """Returns the bytes that a store may reach, if they are known to start or end among the system registers.

    A range that merely spans them, such as all addresses but zero, says nothing of where the store is meant to go.
    """
    is_indexed = access.index != NO_REGISTER
    base = state.registers[access.base] if is_indexed else store.where
    index = state.registers[access.index] if is_indexed else number(0)
    if not (base and index and base.kind is index.kind is Kind.NUMBER):
        return None
    first, last = (at + (offset << access.shift) for at, offset in ((base.low, index.low), (base.high, index.high)))
    if first == last:
        first = last = first & WORD
    is_aimed = last <= WORD and (first in system.PRIVATE_BUS or last in system.PRIVATE_BUS)
    return Range(first, last + access.size) if is_aimed else None


class _FramelessTransfer(ThumbTransfer):
    """Follows constants, and leaves sp as it was at the entry: no rule of domains rests on a frame."""

    def _set_sp(self, value: Value | None, state: State, by_constant: bool) -> None:
        return


class _TaskTransfer(_FramelessTransfer):
    def execute(self, address: int, instruction: Instruction, state: State) -> None:
        super().execute(address, instruction, state)
        if instruction.name == "bic" and instruction.imm == STACKS_END and instruction.d != SP:
            state.registers[instruction.d] = Value(Kind.NUMBER, 0, WORD & ~STACKS_END)


class _KernelRules(ThumbRules):
    def _check_special_register(self, address: int, instruction: Instruction, state: State) -> None:
        return

    def _check_store(self, address: int, access: Access, store: Store, state: State) -> None:
        if (span := _aimed_at(access, store, state)) is None:
            return
        is_word = span.size == access.size == 4 and not access.floating
        if any(map(span.overlaps, _SET_BY_ROUTINES)) and not (is_word and self._keeps_vectors(span.start, store.value)):
            self._context.facts.stray_stores[address] = span
            self._report(rules.UNSWITCHED_DOMAIN, address, "the firmware writes the MPU or VTOR itself")


class _TaskRules(_KernelRules):
    def _check_store(self, address: int, access: Access, store: Store, state: State) -> None:
        super()._check_store(address, access, store, state)
        if not access.unprivileged and (access.base, access.index) != (SP, NO_REGISTER):
            self._report(rules.PRIVILEGED_TASK, address, "a task has a privileged store, which could reach the MPU")


class KernelWalker(ThumbWalker):
    """Walks all code. A `dispatched` function is a handler of the kernel, and may end only in `domain_leave`."""

    TRANSFER, RULES = _FramelessTransfer, _KernelRules
    MAY_ENTER: tuple[Role, ...] = (Role.DOMAIN_EXIT,)  # the routines that this code may go to by itself

    def __init__(self, context: Context, layout: Layout, services: Mapping[int, int], head_at: HeadAt) -> None:
        """`services` has the start of each, and that of its code behind the entry stub."""
        super().__init__(context)
        self._layout, self._services, self._head_at = layout, services, head_at

    def _execute(self, address: int, instruction: Instruction, state: State) -> None:
        if self._layout.domains.has_traps and instruction.name == "svc" and instruction.code[0] == DROP:
            self._report(rules.UNSWITCHED_DOMAIN, address, "this number belongs to the dispatcher")
        if instruction.name.startswith("v") and not self._layout.has_fpu:
            self._report(rules.UNSWITCHED_DOMAIN, address, "the routines neither save nor allow for floating point")
        super()._execute(address, instruction, state)

    def _enter_kernel(self, body: int, state: State) -> None:
        self._merge(body, self._entry_state())

    def _follow(self, address: int, state: State) -> None:
        if routine := self._facts.routines.get(address):
            if role_of(routine.name) not in self.MAY_ENTER:
                self._report(rules.UNSWITCHED_DOMAIN, self._function, f"it enters {routine.name} by itself")
        elif body := self._services.get(address) or self._head_at(address, routines.GUARD_HEAD):
            self._enter_kernel(body, state)
        else:
            super()._follow(address, state)

    def _leave(self, address: int, state: State, target: Value | None, tail_callee: int | None = None) -> None:
        self._check_summary(address, state, tail_callee)
        if self._dispatched:
            self._report(rules.UNSWITCHED_DOMAIN, address, "a handler ends with the MPU still off")


class TaskWalker(KernelWalker):
    """Walks what tasks can run, up to the kernel. A call through a pointer can reach all that has a label."""

    TRANSFER, RULES = _TaskTransfer, _TaskRules
    MAY_ENTER = ()
    uses_pointers = False

    def _needs_kernel(self, instruction: Instruction) -> bool:
        """Returns whether this selects a stack or a privilege or, where tasks are unprivileged, needs privilege."""
        special = instruction.operands.get("k")  # 0 is APSR, which has only flags
        if self._layout.domains.has_traps:
            return instruction.name.startswith("cps") or (instruction.name in ("msr", "mrs") and special != 0)
        return instruction.name == "msr" and special in (MSP, PSP, CONTROL, *STACK_LIMITS)

    def _execute(self, address: int, instruction: Instruction, state: State) -> None:
        if self._needs_kernel(instruction):
            self._report(rules.PRIVILEGED_TASK, address, "a task uses a special register of the kernel")
        if instruction.writes >> SP & 1 and not _steps_sp(instruction):
            new = state.registers[instruction.m] if instruction.name == "mov" and instruction.size == 2 else None
            if new is None or new.kind is not Kind.NUMBER or new.high >= STACKS_END:
                self._report(rules.PRIVILEGED_TASK, address, "sp may come to point at the system registers")
        super()._execute(address, instruction, state)

    def _enter_kernel(self, body: int, state: State) -> None:
        return

    def _note_check(self, target: int) -> None:
        self.uses_pointers |= self._facts.role_at(target) is Role.CALL_CHECK

    def _go(self, source: int, target: int, state: State) -> None:
        self._note_check(target)
        super()._go(source, target, state)

    def _call(self, address: int, instruction: Instruction, state: State) -> bool:
        self._note_check(address + (instruction.imm or 0))
        return super()._call(address, instruction, state)
