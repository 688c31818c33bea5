"""The specification of the Cortex-M dispatcher: an exception returns to what it interrupted, as that was."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING

from bench.explorer import frames, thumb
from bench.explorer.frames import CALLEE_SAVED, CFSR, FPCCR, MSTKERR, STACKED, STKOF, Stacking, known
from bench.explorer.image import FAULTS, FIRMWARE, ROUTINES, VIOLATIONS
from bench.explorer.search import Handling
from bench.explorer.state import HARMLESS, BrokenError, State, contains
from bench.explorer.values import (
    FIXED_MEMORY,
    Facts,
    Value,
    add,
    apply,
    below,
    both,
    either,
    equal,
    fixed_bytes,
    is_certain,
    is_possible,
    matches,
    replaced,
    unknown,
    with_code,
    within,
)
from casehard.model.findings import Property
from casehard.runtime.thumb.records import Copy, Header, Record

if TYPE_CHECKING:
    from bench.explorer.cortex_m import CortexM

HANDLER = 0x5000  # the first instruction of the firmware's handler
IT_BITS = 0x0600_FC00
_FLAG_BITS, THUMB_BIT = 0xF80F_0000, 1 << 24
_FAULT_NUMBERS, _SVCALL = range(3, 7), 11
_RESULTS = STACKED[:4]


@dataclass(frozen=True)
class Arrival:
    name: str
    number: int
    stacking: Stacking
    loses_frame: bool = False
    is_external: bool = False  # it has no record, and gets to `leave` by a longjmp
    vector: str = "vector"


@dataclass(frozen=True)
class Change:
    """A change that a handler may make to its frame."""

    condition: Value
    step: int = 0
    results: tuple[str, ...] = ()
    is_handlers: bool = True  # or else the fault filter's


class Dispatch(Handling):
    def __init__(self, core: CortexM, state: State, arrival: Arrival) -> None:
        self.core, self.arrival, self.name, self.outcomes = core, arrival, arrival.name, []
        self.depth, self._in_firmware = len(state.active) + 1, state.pc == FIRMWARE
        registers: dict[str, Value] = dict(thumb.unknown_registers("interrupted", self.depth))
        registers |= {name: state.registers[name] for name in ("sp", "fpca", "spsel")}
        for name in ("ip", "lr"):  # the dispatcher looks there for the EXC_RETURN of a frame that it must cover
            if isinstance(value := state.registers[name], int) and (name == "lr" or value >> 24 == 0xFF):
                registers[name] = value
        free = apply("and", registers["xpsr"], _FLAG_BITS | (IT_BITS if self._in_firmware else 0))
        registers["xpsr"] = either(free, THUMB_BIT | (0, *state.active)[-1])
        self._pc = unknown(("interrupted", self.depth, "pc"))
        self.interrupted = State(state.space, FIRMWARE, registers, state.memory, state.active)
        if not self._in_firmware:
            self.interrupted.pc = self._pc
            self.interrupted = self.interrupted.assuming(below(add(self._pc, -ROUTINES), ROUTINES))
        self._changes_by_code: dict[Facts, str] = {}  # what changes if the interrupted code is of some kind

    def starts(self) -> list[State]:
        state, arrival, core = self.interrupted.clone(), self.arrival, self.core
        words = frames.push(state, arrival.stacking)
        limit, status = core.memory.stack.start, MSTKERR if arrival.loses_frame else 0
        if known(state.registers["sp"]) < limit and core.board.arch == "armv8m":
            state.registers["sp"], status = limit, STKOF
        elif known(state.registers["sp"]) < limit and core.board.isolation == "mpu":
            status = MSTKERR
        top, bottom = known(self.interrupted.registers["sp"]), known(state.registers["sp"])
        state.forget(lambda address, _: bottom <= address < top)
        state.memory = {**state.memory, **({CFSR: status} if status else words)}
        state.active += (arrival.number,)
        self._clobber(
            state, "entered", (*_RESULTS, "ip", *(CALLEE_SAVED if arrival.stacking.adds_callee_saved else ()))
        )
        self.sp, self.exc_return = bottom, known(state.registers["lr"])
        state.pc = core.image.symbols["exit" if arrival.is_external else arrival.vector]
        if arrival.is_external:
            state.registers["sp"] = top
        return [state]

    def _clobber(self, state: State, when: str, names: tuple[str, ...]) -> None:
        state.registers |= {name: unknown((when, self.depth, name)) for name in (*names, *thumb.FLAGS)}

    def is_in_bounds(self, state: State) -> bool:
        """A frame whose xPSR is forged leads `enter` to one more, and so on until the records are full."""
        before, now = (held.memory.get(self.core.records[0] + Header.FREE) for held in (self.interrupted, state))
        most = Record.COPIES - Record.STACK_LIMIT + Copy.SIZE * (self.depth + self.core.attacker.forged_frames)
        is_beyond = isinstance(before, int) and isinstance(now, int) and now - before > most
        return not is_beyond

    def is_interruptible(self, state: State) -> bool:
        return state.pc == FIRMWARE

    def outside(self, state: State) -> Iterator[State]:
        if state.pc == HANDLER:
            self.check_start(state)
            yield from self._handlers(state)
        elif state.pc == FIRMWARE:
            yield from self.exits(state)
        elif state.pc in (*VIOLATIONS.values(), FAULTS):
            self.check_violation(state)
        elif isinstance(state.pc, int) and state.pc >> 24 == 0xFF:
            self.returned(state, state.pc)
        elif isinstance(state.pc, int) and contains(state.space.writable, state.pc):
            raise BrokenError(Property.WRITE_XOR_EXECUTE, "it jumps to writable memory")
        else:
            raise BrokenError(Property.FORWARD_CFI, "it jumps to neither the handler nor a violation")

    def check_violation(self, state: State) -> None:
        if self.core.attacker.is_harmless:
            raise BrokenError(HARMLESS, "it is stopped")
        is_plain = self.arrival.stacking == Stacking() and not self.interrupted.memory[FPCCR]
        if is_plain and self.sp < self.core.memory.stack.start and state.pc != VIOLATIONS["violation_stack"]:
            raise BrokenError(HARMLESS, "the violation has the wrong cause")

    def check_start(self, state: State) -> None:
        has_shadow = int(self.sp >= self.core.memory.stack.start)
        state.require(has_shadow, Property.RETURN_INTEGRITY, "a handler starts below the stack")
        expected: dict[str, Value] = {"sp": self.sp, "lr": self.exc_return}
        if self.core.attacker.is_harmless:
            expected |= {name: self.interrupted.registers[name] for name in (*_RESULTS, *CALLEE_SAVED)}
        for name, value in expected.items():
            state.require(equal(state.registers[name], value), HARMLESS, f"the handler starts with another {name}")

    def _handlers(self, state: State) -> Iterator[State]:
        """Yields the handler's states: with and without floating-point state, and with sp aligned or not."""
        self._clobber(state, "handled", thumb.GENERAL)
        state.pc = FIRMWARE
        if not self.core.board.has_tasks:  # with tasks, `leave` relies on what `enter` has found in the copies
            state.facts = self.interrupted.facts
        if not self.core.attacker.is_harmless:
            state.forget(lambda address, _: contains(state.space.writable, address))
        can_nest = self.depth < len(self.core.attacker.levels)
        for fpca, used, settings in product(
            self.core.fpca if can_nest else (0,), (0, 12), self.core.settings_for(self.depth)
        ):
            running = state.clone()
            running.registers.update(sp=self.sp - used, fpca=fpca)
            running.memory = state.memory | self.core.settings[0] | settings
            yield running

    def exits(self, state: State) -> Iterator[State]:
        state.pc = self.core.image.symbols["exit"]
        if not self.core.attacker.is_harmless:  # by a longjmp, it may also end with another sp
            yield state
        elif state.registers["sp"] == self.sp:
            for change in (change for change in self.changes() if change.is_handlers):
                changed = state.assuming(change.condition)
                edits: dict[str, Value] = {name: unknown(("result", self.depth, name)) for name in change.results}
                for name, value in {**edits, "pc": add(self.interrupted.pc, change.step)}.items():
                    changed.store(self.sp + 4 * STACKED.index(name), value)
                yield changed

    def changes(self) -> Iterator[Change]:
        """Yields what docs/shadow-stack.md lets a handler do to its frame. It may do nothing to a routine's."""
        yield Change(1)
        if self._in_firmware and self.arrival.number == _SVCALL:
            yield Change(equal(fixed_bytes(FIRMWARE - 1, 1), 0xDF), results=_RESULTS)
        if not self._in_firmware or self.arrival.number not in _FAULT_NUMBERS:
            return
        first, outside_it = fixed_bytes(FIRMWARE, 2), matches(self.interrupted.registers["xpsr"], IT_BITS, 0)
        if self.core.is_armv6m:
            outside_it, access = 1, both(within(first, 1, [(0x6000, 0x9000)]), matches(first, 0x07C0, 0))
        else:
            access = within(first, 1, [(0x5000, 0x9000)])
            yield Change(both(outside_it, matches(first, 0xFFD0, 0xFB90)), 4)  # sdiv and udiv
        yield Change(both(outside_it, access), 2)
        yield Change(both(outside_it, below(add(first, -0xDE00), 0xFE)), 2)  # udf
        yield Change(both(outside_it, matches(first, 0xFF00, 0xBE00)), 2, ("r0",))  # bkpt

    def returned(self, state: State, exc_return: int) -> None:
        if exc_return != self.exc_return:
            raise BrokenError(Property.CONTEXT_INTEGRITY, "it returns with another EXC_RETURN")
        popped = frames.pop(state, exc_return)
        self.check_return(state, popped)
        start, end = self.core.records
        free = state.memory.get(start + Header.FREE)
        stack = (self.core.memory.main_stack.start, known(self.interrupted.registers["sp"]))
        self.keep_outcome(state, [stack, (free, end)] if isinstance(free, int) else [stack])

    def check_return(self, state: State, popped: dict[str, Value]) -> None:
        before = {**self.interrupted.registers, "pc": self.interrupted.pc}
        differing = [name for name in popped if not is_certain(equal(popped[name], before[name]), state.facts)]
        if not differing:
            return
        allowed = (
            both(change.condition, equal(popped["pc"], add(before["pc"], change.step)))
            for change in self.changes()
            if {*differing} <= {"pc", *change.results}
        )
        how = f"it returns with another {', '.join(differing)}"
        on_code = frozenset(fact for fact in state.facts if FIXED_MEMORY in fact.unknowns)
        if on_code and not self._in_firmware:
            self._changes_by_code[on_code] = "it steps over an instruction of a routine" if "pc" in differing else how
        else:
            state.require(either(*allowed), Property.CONTEXT_INTEGRITY, how)

    def check_place(self, pc: Value) -> None:
        for facts, how in self._changes_by_code.items():
            here = (with_code(replaced(fact, self._pc, pc), self.core.image.code) for fact in facts)
            if is_possible(both(*here), frozenset()):
                raise BrokenError(Property.CONTEXT_INTEGRITY, how)
