"""The rules on sp, the frame and the shadow stack, which every instruction set shares. They never change a state."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Generic

from casehard.isa.instruction import Instruction
from casehard.runtime.tasks import REACH
from casehard.verify import rules
from casehard.verify.context import Context
from casehard.verify.state import ENTRY_SP, RETURN, Kind, S, Value, constant
from casehard.verify.transfer import NO_GUARD, SpChange, Store, Target, Transfer


class InstructionRules(ABC, Generic[S]):
    def __init__(self, context: Context, transfer: Transfer[S], budget: tuple[int, int]) -> None:
        """`budget` is how far sp may be in the guard: at a call, and at any time."""
        self._context, self._transfer, self._report = context, transfer, context.findings.report_in_code
        self._memory = context.manifest.memory
        self.slack_at_call, self._most_slack = budget if self._memory.guard else (0, NO_GUARD)
        self.start_function(0, is_handler=False)

    def start_function(self, entry: int, is_handler: bool) -> None:
        self._function, self._is_handler = entry, is_handler
        self.spilled_at: int | None = None  # where this function last put its return address on the stack

    @abstractmethod
    def check(self, address: int, instruction: Instruction, state: S) -> None:
        """Reports each rule that the instruction breaks, given the state before it."""

    def _check_protected_store(self, address: int, store: Store, state: S) -> None:
        """Checks a store to the shadow stack, or to the limit from which the dispatcher learns a task's extent."""
        target, slot, value = store
        if target is Target.STACK_LIMIT:
            if not state.below_limit or value is None or value != state.sp:
                self._report(rules.TASK_STACK, address, "the stack limit may only be lowered, to sp")
            self._context.facts.lowers_limit = True
        elif slot:
            self._check_shadow_store(address, slot, value, state)

    def _check_shadow_store(self, address: int, slot: Value, value: Value | None, state: S) -> None:
        if self._memory.tasks and not state.owns(slot, REACH):
            self._report(rules.TASK_STACK, address, "the slot may lie in another task's stack")
        if self._memory.guard and state.slack(slot) > 0:
            self._report(rules.STACK_GUARD, address, "the slot may lie in the guard, which has no shadow")
        if slot.kind is Kind.ANCHOR:
            if value != ENTRY_SP or slot.low or state.anchor_at_most >= (state.armed or 0):
                message = "a frame of unknown size may record only its entry sp, in a free word"
                self._report(rules.SHADOW_MISUSE, address, message)
            return
        if state.armed is not None and slot.low > state.armed and value != RETURN:
            self._report(rules.SETJMP_TOKEN, address, "the frame's shadow changes while its cookie is live")
        known, facts = constant(value), self._context.facts
        if known is not None and self._transfer.is_cookie(known):
            returns = frozenset(offset for offset, held in state.shadow.items() if held == RETURN and offset > slot.low)
            owner = facts.cookies.setdefault(known, (slot.low, returns))
            facts.armed_by[known].add(self._function)
            if owner != (slot.low, returns) or state.armed not in (None, slot.low):
                self._report(rules.SETJMP_TOKEN, address, "one cookie stands for two different frames")
        elif value and value.kind is Kind.COOKIE:
            if slot.low != state.armed:
                self._report(rules.SETJMP_TOKEN, address, "a cookie is copied to a slot in which it is not live")
        elif known != 0 and value not in (RETURN, ENTRY_SP):
            self._report(rules.SHADOW_MISUSE, address, "a value that the attacker may control goes to the shadow stack")

    def check_sp(self, address: int, change: SpChange, state: S) -> None:
        """Checks a write to sp, given the state behind it."""
        if change.restarts and self._memory.tasks:
            self._report(rules.UNTRUSTED_SP, address, "sp may move to a stack that is in use")
        elif change.restarts and self._context.facts.setjmp_sites:
            self._report(rules.SETJMP_TOKEN, address, "the stack is given up, but its cookies are not")
        if change.loses_sp:
            self._report(rules.UNTRUSTED_SP, address, "sp gets a value that is not proven to lie in this frame")
        if state.armed is not None and change.highest > state.armed:
            self._report(rules.SETJMP_TOKEN, address, "the frame is given up while its cookie is live")
        self.check_slack(address, state, self._most_slack)

    def check_call(self, address: int, state: S) -> None:
        self.check_slack(address, state, self.slack_at_call)
        if self._memory.tasks and state.sp and not state.owns(state.sp):
            self._report(rules.TASK_STACK, address, "the callee's frame may lie in another task's stack")

    def check_slack(self, address: int, state: S, most: int) -> None:
        """Reports an sp that may lie more than `most` bytes into the guard."""
        if self._memory.guard and state.slack(state.sp) > most:
            message = "sp may be so deep in the guard that the next frame lands beyond it"
            self._report(rules.STACK_GUARD, address, message)
