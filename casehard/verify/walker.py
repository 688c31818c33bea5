"""Follows every path through each function. An instruction set supplies the single steps."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from heapq import heappop, heappush
from typing import Generic

from casehard.isa.instruction import Instruction, bits
from casehard.runtime.contract import COOKIE_FUNCTION
from casehard.verify import rules
from casehard.verify.context import Context
from casehard.verify.instruction_rules import InstructionRules
from casehard.verify.state import ENTRY_SP, RETURN, Kind, S, Value, offset_of
from casehard.verify.transfer import Transfer

ANY_FUNCTION = -1  # as the target of a tail call
LONGEST_LEAF = 64  # instructions, of a function whose callers may rely on the registers that it never writes
MOST_CASES = 1 << 16


class Walker(ABC, Generic[S]):
    """Repeats the steps of each function until its states settle, and applies the rules on calls and returns."""

    KEEPABLE = 0  # the registers of which a function summary may say that they are kept

    def __init__(self, context: Context, transfer: Transfer[S], instruction_rules: InstructionRules[S]) -> None:
        self._context, self._given, self._facts = context, context.given, context.facts
        self._image, self._report = context.image, context.findings.report_in_code
        self._transfer, self._rules = transfer, instruction_rules
        self._function = 0  # the entry of the one that is being walked
        self._hinted = {span.start for span in context.manifest.functions}
        self.code = defaultdict[int, set[int]](set)  # by a function's entry, the instructions that it runs
        self.callees = defaultdict[int, set[int]](set)  # and the functions that it calls directly
        self._known: set[tuple[int, bool]] = set()
        self._functions: list[tuple[int, bool]] = []
        self._clobbers: dict[int, int] = {}
        self._states: dict[int, S] = {}
        self._pending: list[int] = []
        self._dispatched = self._is_left_out = False
        self._never_return, self._keeps = set(context.manifest.never_return), context.manifest.keeps
        self._ways_back = {*self._hinted, *context.manifest.pins, *context.manifest.entry_stubs}

    def add(self, entry: int, dispatched: bool = False) -> None:
        """Queues a function. A `dispatched` handler has no return address, and may end only in the routine `leave`."""
        if (entry, dispatched) not in self._known:
            self._known.add((entry, dispatched))
            self._functions.append((entry, dispatched))

    @property
    def queued(self) -> set[int]:
        """The entries of all functions that have been queued so far."""
        return {entry for entry, _ in self._known}

    def _gains_privilege(self, source: int, target: int) -> bool:
        return self._given.is_privileged(target) and not self._given.is_privileged(source)

    def _enter(self, source: int, entry: int) -> None:
        """Checks a call or a tail call, and queues the callee."""
        if self._gains_privilege(source, entry) and entry not in self._given.privileged_entries:
            self._report(rules.SECURE_API, source, "this calls trusted code that is no entry")
        if self._given.exempt.is_external(entry):
            self._facts.calls_external = True
        elif self._is_left_out and entry not in self._ways_back and not self._given.left_out_as(entry):
            self._report(rules.UNKNOWN_CODE, source, "this calls other old code")
        else:
            self.add(entry)
            self.callees[self._function].add(entry)

    def _is_another_function(self, source: int, target: int) -> bool:
        """Returns whether a jump to `target` is a tail call."""
        if target in self._hinted:
            return target != self._function
        if self._given.left_out and bool(self._given.left_out_as(source)) != bool(self._given.left_out_as(target)):
            return True
        return bool(self._given.exempt.external) and self._given.exempt.is_external(target)

    def _strays(self, address: int) -> bool:
        """Returns whether code that is left out runs past its own bytes, where it is not followed."""
        if not self._is_left_out or self._given.left_out_as(address):
            return False
        self._report(rules.UNKNOWN_CODE, self._function, "it goes on in other code")
        return True

    def _unchecked_jump(self, address: int) -> None:
        self._report(rules.UNCHECKED_CALL, address, "an indirect jump with no label check")
        if self._is_left_out:
            self._report(rules.UNKNOWN_CODE, address, "it may go to cases that were not examined")

    def _visit(self, address: int) -> None:
        self._facts.walked.add(address)
        self.code[self._function].add(address)
        if self._given.privileged and self._gains_privilege(self._function, address):
            self._report(rules.SECURE_API, address, "untrusted code jumps or runs on into trusted code")

    def _keep_state(self, address: int, state: S) -> None:
        """Records the state before an instruction, if the verifier's caller has asked for that."""
        if self._facts.states is not None:
            self._facts.states.setdefault(address, []).append((self._function, state.copy()))

    def _execute(self, address: int, instruction: Instruction, state: S) -> None:
        """Holds one instruction against the rules, and moves the state past it."""
        self._rules.check(address, instruction, state)
        if change := self._transfer.execute(address, instruction, state):
            self._rules.check_sp(address, change, state)

    def run(self) -> None:
        while self._functions:
            entry, self._dispatched = self._functions.pop()
            self._function = entry
            self._rules.start_function(entry, self._dispatched)
            self._states, self._pending = {}, []
            self._is_left_out = bool(self._given.left_out_as(entry))
            state = self._entry_state()
            for register in bits(self._keeps.get(entry, 0) & self.KEEPABLE):
                state.registers[register] = Value(Kind.KEPT, register)
            self._merge(entry, state)
            while self._pending:
                address = heappop(self._pending)
                if not self._pending or self._pending[0] != address:
                    self._follow(address, self._states[address].copy())

    def _merge(self, address: int, state: S) -> None:
        """Joins a state into that of an address, which is walked again if that changes it."""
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
        """Returns the registers that a function's summary says it keeps."""
        return self._keeps.get(entry, 0) & self.KEEPABLE if entry is not None and self._is_walked(entry) else 0

    def _never_returns(self, entry: int | None) -> bool:
        """Returns whether a function's summary says that it never returns."""
        return entry is not None and entry in self._never_return and self._is_walked(entry)

    def _is_walked(self, entry: int) -> bool:
        """Returns whether a function is walked and its findings count. Only then can its summary be believed."""
        return not (
            entry in self._facts.routines or self._given.exempt.is_external(entry) or self._given.left_out_as(entry)
        )

    def _check_summary(self, address: int, state: S, tail_callee: int | None) -> None:
        """Holds the function against its summary in the manifest, at a point where it ends."""
        function, report = self._function, self._context.report
        if self._never_returns(function) and not self._never_returns(tail_callee):
            report(rules.BROKEN_PROMISE, address, "the manifest says that this function never returns")
        kept = self._kept_by(function)
        is_held = all(state.registers[register] == Value(Kind.KEPT, register) for register in bits(kept))
        if not is_held or (tail_callee is not None and kept & ~self._kept_by(tail_callee)):
            report(rules.BROKEN_PROMISE, address, "a register may have changed that the manifest says is kept")

    def _leave(self, address: int, state: S, target: Value | None, tail_callee: int | None = None) -> None:
        """Checks the end of a function, which returns to `target` or hands that to its `tail_callee`."""
        self._check_summary(address, state, tail_callee)
        if self._dispatched:
            self._report(rules.UNDISPATCHED_HANDLER, address, "a handler ends without the dispatcher's comparison")
        elif target != RETURN:
            spill = self._rules.spilled_at
            origin = "" if spill is None else f"; it is spilled at {spill:#010x}, and must be shadowed there and here"
            self._report(rules.UNPROTECTED_RETURN, address, f"the return address may come from writable memory{origin}")
        elif state.sp != ENTRY_SP:
            self._report(rules.UNTRUSTED_SP, address, "sp is not proven to be back at its entry value")

    def _can_tail_call(self, state: S) -> bool:
        """Returns whether the frame has been given up, or sp is lost."""
        return not self._dispatched and state.sp in (ENTRY_SP, None)

    def _resume(self, address: int, site: int, state: S) -> None:
        """Checks a setjmp site against its row, and keeps only what a longjmp to it would find."""
        offset, cookie = self._facts.setjmp_sites[site]
        sp, owner = offset_of(state.sp, Kind.STACK), self._facts.cookies.get(cookie & COOKIE_FUNCTION)
        self._facts.resumed_by[site].add(self._function)
        if sp is None or owner is None or owner[0] != sp + offset or state.armed != owner[0]:
            self._report(rules.SETJMP_TOKEN, address, "the setjmp site does not match its row in the table")
            return
        state.resume(owner[1], sp + self._rules.slack_at_call)
        if bit := cookie & ~COOKIE_FUNCTION:
            state.shadow[owner[0]] = Value(Kind.COOKIE, bit)
