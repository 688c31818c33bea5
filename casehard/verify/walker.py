"""Follows every path through each function. An instruction set supplies the single steps."""

from __future__ import annotations

from abc import ABC, abstractmethod
from heapq import heappop, heappush
from typing import Generic, TypeVar

from casehard.isa.instruction import bits
from casehard.verify import rules
from casehard.verify.context import Context
from casehard.verify.frame_rules import FrameRules
from casehard.verify.frames import ENTRY_SP, RETURN, FrameState, Kind, Value, offset_of

ANY_FUNCTION = -1  # as an heir
S = TypeVar("S", bound=FrameState)
M = TypeVar("M", bound=FrameRules)


class BaseWalker(ABC, Generic[S, M]):
    KEEPABLE = 0  # the registers that a function may promise to leave alone

    def __init__(self, context: Context, machine: M) -> None:
        self._context, self._image, self._report = context, context.image, context.findings.report_in_code
        self._machine = machine
        self._stack_start = context.manifest.memory.stack.start
        self._hinted = {span.start for span in context.manifest.functions}
        self._known: set[tuple[int, bool]] = set()
        self._functions: list[tuple[int, bool]] = []
        self._clobbers: dict[int, int] = {}
        self._states: dict[int, S] = {}
        self._pending: list[int] = []
        self._dispatched = self._is_left_out = False
        self._never_return, self._keeps = set(context.manifest.never_return), context.manifest.keeps
        self._ways_back = {*self._hinted, *context.manifest.pins, *context.manifest.gates}

    def add(self, entry: int, dispatched: bool = False) -> None:
        """A dispatched handler has no return address: it may end only in the routine `leave`."""
        if (entry, dispatched) not in self._known:
            self._known.add((entry, dispatched))
            self._functions.append((entry, dispatched))

    def _pass_on(self, source: int, entry: int) -> None:
        """A call, or a tail call."""
        context = self._context
        if (
            context.given.is_privileged(entry)
            and entry not in context.given.privileged_entries
            and not context.given.is_privileged(source)
        ):
            self._report(rules.SECURE_API, source, "this calls trusted code that is no entry")
        if context.given.exempt.is_external(entry):
            context.facts.calls_external = True
        elif self._is_left_out and entry not in self._ways_back and not context.given.left_out_as(entry):
            self._report(rules.UNKNOWN_CODE, source, "this calls other old code")
        else:
            self.add(entry)

    def _is_another_function(self, source: int, target: int) -> bool:
        """Whether a jump there is a tail call."""
        context = self._context
        if target in self._hinted:
            return target != self._machine.function
        if context.given.left_out and bool(context.given.left_out_as(source)) != bool(
            context.given.left_out_as(target)
        ):
            return True
        return bool(context.given.exempt.external) and context.given.exempt.is_external(target)

    def _strays(self, address: int) -> bool:
        """Code that is left out is followed no further than its own bytes."""
        if not self._is_left_out or self._context.given.left_out_as(address):
            return False
        self._report(rules.UNKNOWN_CODE, self._machine.function, "it goes on in other code")
        return True

    def _unchecked_jump(self, address: int) -> None:
        self._report(rules.UNCHECKED_CALL, address, "an indirect jump with no label check")
        if self._is_left_out:
            self._report(rules.UNKNOWN_CODE, address, "it may go to cases that were not examined")

    def _visit(self, address: int) -> None:
        context = self._context
        context.facts.walked.add(address)
        if (
            context.given.privileged
            and context.given.is_privileged(address)
            and not context.given.is_privileged(self._machine.function)
        ):
            self._report(rules.SECURE_API, address, "untrusted code jumps or runs on into trusted code")

    def run(self) -> None:
        while self._functions:
            entry, self._dispatched = self._functions.pop()
            self._machine.function, self._machine.spilled_at = entry, None
            self._states, self._pending = {}, []
            self._is_left_out = bool(self._context.given.left_out_as(entry))
            state = self._entry_state()
            for register in bits(self._keeps.get(entry, 0) & self.KEEPABLE):
                state.registers[register] = Value(Kind.KEPT, register)
            self._merge(entry, state)
            while self._pending:
                address = heappop(self._pending)
                if not self._pending or self._pending[0] != address:
                    self._follow(address, self._states[address].copy())

    def _merge(self, address: int, state: S) -> None:
        old = self._states.get(address)
        joined = state if old is None else old.join(state)
        if joined != old:
            self._states[address] = joined
            heappush(self._pending, address)

    @abstractmethod
    def _entry_state(self) -> S: ...

    @abstractmethod
    def _follow(self, address: int, state: S) -> None: ...

    def _kept_by(self, entry: int | None) -> int:
        """Only code that is walked, and whose findings count, can promise anything."""
        return self._keeps.get(entry, 0) & self.KEEPABLE if entry is not None and self._is_checked(entry) else 0

    def _stays_away(self, entry: int | None) -> bool:
        return entry is not None and entry in self._never_return and self._is_checked(entry)

    def _is_checked(self, entry: int) -> bool:
        context = self._context
        return not (
            entry in context.facts.routines
            or context.given.exempt.is_external(entry)
            or context.given.left_out_as(entry)
        )

    def _check_promises(self, address: int, state: S, heir: int | None) -> None:
        function, report = self._machine.function, self._context.report
        if self._stays_away(function) and not self._stays_away(heir):
            report(rules.BROKEN_PROMISE, address, "the manifest says that this function never returns")
        kept = self._kept_by(function)
        is_held = all(state.registers[register] == Value(Kind.KEPT, register) for register in bits(kept))
        if not is_held or (heir is not None and kept & ~self._kept_by(heir)):
            report(rules.BROKEN_PROMISE, address, "a register may have changed that the manifest says is kept")

    def _leave(self, address: int, state: S, target: Value | None, heir: int | None = None) -> None:
        """The function returns, or hands its return address to its `heir`."""
        self._check_promises(address, state, heir)
        if self._dispatched:
            self._report(rules.UNDISPATCHED_HANDLER, address, "a handler ends without the dispatcher's comparison")
        elif target != RETURN:
            spill = self._machine.spilled_at
            origin = "" if spill is None else f"; it is spilled at {spill:#010x}, and must be shadowed there and here"
            self._report(rules.UNPROTECTED_RETURN, address, f"the return address may come from writable memory{origin}")
        elif state.registers[state.SP] != ENTRY_SP:
            self._report(rules.UNTRUSTED_SP, address, "sp is not proven to be back at its entry value")

    def _can_hand_over(self, state: S) -> bool:
        return not self._dispatched and state.registers[state.SP] in (ENTRY_SP, None)

    def _resume(self, address: int, site: int, state: S) -> None:
        """A longjmp may arrive here whenever the token is live, so only what the token vouches for is kept."""
        offset, token = self._context.facts.setjmp_sites[site]
        sp, owner = offset_of(state.registers[state.SP], Kind.STACK), self._context.facts.cookies.get(token)
        self._context.facts.resumed_by[site].add(self._machine.function)
        if sp is None or owner is None or owner[0] != sp + offset or state.armed != owner[0]:
            self._report(rules.SETJMP_TOKEN, address, "the setjmp site does not match its row in the table")
            return
        state.shadow = {slot: RETURN for slot in owner[1] if state.shadow.get(slot) == RETURN}
        state.touched = sp + self._machine.slack_at_call
