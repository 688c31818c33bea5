"""The rules on sp, the frame and the shadow, which every instruction set shares."""

from __future__ import annotations

from abc import ABC, abstractmethod

from casehard.runtime.tasks import REACH, TableLayout
from casehard.verify import rules
from casehard.verify.context import Context
from casehard.verify.frames import ENTRY_SP, RETURN, FrameState, Kind, Value, constant, number

_NO_GUARD = 1 << 30


class FrameRules(ABC):
    WORD_SIZE = 4
    RED_ZONE = 0  # the bytes below sp whose shadow no handler writes

    def __init__(self, context: Context, budget: tuple[int, int], layout: TableLayout) -> None:
        """`budget` is how far sp may be in the guard: at a call, and at any time."""
        self._context, self._report = context, context.findings.report_in_code
        self._memory = memory = context.manifest.memory
        self._distance = memory.shadow_distance
        self._guard_size = memory.guard.size if memory.guard else _NO_GUARD
        self.slack_at_call, self._most_slack = budget if memory.guard else (0, _NO_GUARD)
        self.function = 0
        self._mark = number(layout.mark(memory.tasks)) if memory.tasks else None
        self.spilled_at: int | None = None  # where this function last put its return address on the stack

    @abstractmethod
    def _is_token(self, value: int) -> bool:
        """A token can be neither a return address nor a stack address."""

    def _shadow_slot(self, where: Value, state: FrameState) -> Value | None:
        """The slot of this frame whose shadow lies at `where`."""
        sp, slot = state.registers[state.SP], where.low - self._distance
        if not self._distance or sp is None or sp.kind is not where.kind or slot % self.WORD_SIZE:
            return None
        return Value(sp.kind, slot) if sp.low <= slot <= (-self.WORD_SIZE if sp.kind is Kind.STACK else 0) else None

    def _from_shadow(self, where: Value, state: FrameState) -> Value | None:
        if where == self._mark:
            return Value(Kind.MARK)
        if self._distance and where.kind is Kind.STACK:
            return state.shadow.get(where.low - self._distance)
        return (
            ENTRY_SP
            if self._distance and where == Value(Kind.ANCHOR, self._distance) and state.anchor_recorded
            else None
        )

    def _store_mark(self, address: int, value: Value | None, state: FrameState) -> None:
        """The dispatcher learns from it whose shadow this task has reached."""
        if not state.under_mark or value is None or value != state.registers[state.SP]:
            self._report(rules.TASK_STACK, address, "the mark may only be lowered, to sp")
        self._context.facts.lowers_limit, state.owned = True, value
        self._forget_mark(state)

    def _forget_mark(self, state: FrameState) -> None:
        if self._mark:
            state.registers = [None if held == Value(Kind.MARK) else held for held in state.registers]
            state.under_mark = False

    def _store_shadow(self, address: int, slot: Value, value: Value | None, state: FrameState) -> None:
        if self._mark and not state.owns(slot, REACH):
            self._report(rules.TASK_STACK, address, "the slot may lie in another task's stack")
        if self._memory.guard and state.slack(slot) > 0:
            self._report(rules.STACK_GUARD, address, "the slot may lie in the guard, which has no shadow")
        if slot.kind is Kind.ANCHOR:
            if value != ENTRY_SP or slot.low or state.anchor_at_most >= (state.armed or 0):
                self._report(
                    rules.SHADOW_MISUSE, address, "a frame of unknown size may record only its entry sp, in a free word"
                )
            state.forget_shadow_below(state.anchor_at_most + self.WORD_SIZE)
            state.anchor_recorded = value == ENTRY_SP
            return
        token = constant(value)
        if state.armed is not None and slot.low > state.armed and value != RETURN:
            self._report(rules.SETJMP_TOKEN, address, "the frame's shadow changes while its token is live")
        if token == 0 and slot.low == state.armed:
            state.armed = None
        elif token is not None and self._is_token(token):
            returns = frozenset(offset for offset, held in state.shadow.items() if held == RETURN and offset > slot.low)
            owner = self._context.facts.cookies.setdefault(token, (slot.low, returns))
            self._context.facts.armed_by[token].add(self.function)
            if owner != (slot.low, returns) or state.armed not in (None, slot.low):
                self._report(rules.SETJMP_TOKEN, address, "one token stands for two different frames")
            state.armed = slot.low
        elif token != 0 and value not in (RETURN, ENTRY_SP):
            self._report(rules.SHADOW_MISUSE, address, "a value that the attacker may control goes to the shadow stack")
        if value is None:
            state.shadow.pop(slot.low, None)
        else:
            state.shadow[slot.low] = value

    def _set_sp(self, address: int, value: Value | None, state: FrameState, by_constant: bool) -> None:
        stack, old = self._memory.stack, state.registers[state.SP]
        highest = 0  # the most that sp may now be, from the entry sp
        if (
            value is not None
            and value.kind is Kind.STACK
            and value.low <= 0
            and value.low % self.WORD_SIZE == 0
            and old is not None
        ):
            state.registers = [None if other and other.kind is Kind.ANCHOR else other for other in state.registers]
            state.registers[state.SP], highest = value, value.low
            state.anchor_at_most, state.anchor_touched, state.anchor_recorded = 0, 0, False
            state.forget_shadow_below(value.low - self.RED_ZONE)
        elif value is not None and value.kind is Kind.ANCHOR and value.low <= 0 and value.low % self.WORD_SIZE == 0:
            state.registers[state.SP], highest = value, state.anchor_at_most
        elif (
            value is not None
            and value.kind is Kind.BELOW
            and value.low >= stack.start
            and -stack.size <= value.high <= 0
        ):
            highest = value.high & -self.WORD_SIZE  # sp is aligned
            state.drop_anchor(highest, touched=0, recorded=False)
        elif value is not None and value.kind is Kind.NUMBER and stack.start <= value.low <= value.high <= stack.end:
            if self._mark:
                self._report(rules.UNTRUSTED_SP, address, "sp may move to a stack that is in use")
            elif self._context.facts.setjmp_sites:
                self._report(rules.SETJMP_TOKEN, address, "the stack is given up, but its tokens are not")
            state.restart()
        else:
            if old is not None or not by_constant:
                self._report(rules.UNTRUSTED_SP, address, "sp gets a value that is not proven to lie in this frame")
            state.registers[state.SP], state.shadow = None, {}
        # Another task may start in what this one has given up, or has not yet claimed.
        self._forget_mark(state)
        sp, owned, state.under_mark = state.registers[state.SP], state.owned, False
        state.owned = max(sp, owned, key=lambda at: at.low) if sp and owned and sp.kind is owned.kind else None
        if state.armed is not None and highest > state.armed:
            self._report(rules.SETJMP_TOKEN, address, "the frame is given up while its token is live")
        self.check_slack(address, state, self._most_slack)

    def check_call(self, address: int, state: FrameState) -> None:
        self.check_slack(address, state, self.slack_at_call)
        self._forget_mark(state)
        if self._mark and (sp := state.registers[state.SP]) and not state.owns(sp):
            self._report(rules.TASK_STACK, address, "the callee's frame may lie in another task's stack")

    def check_slack(self, address: int, state: FrameState, most: int) -> None:
        if self._memory.guard and state.slack(state.registers[state.SP]) > most:
            self._report(
                rules.STACK_GUARD, address, "sp may be so deep in the guard that the next frame lands beyond it"
            )
