"""The specification of the fault filter: it stops at an MPU fault, and makes a store to an open register."""

from __future__ import annotations

from collections.abc import Iterator

from bench.explorer.cortex_m import Board, CortexM
from bench.explorer.dispatch import IT_BITS, Arrival, Change, Dispatch
from bench.explorer.frames import CFSR, STKERR, STKOF, Stacking
from bench.explorer.image import FIRMWARE, STACK, VIOLATIONS, spans
from bench.explorer.search import Attacker, Runs
from bench.explorer.state import HARMLESS, State
from bench.explorer.thumb import GENERAL
from bench.explorer.values import (
    WORD,
    Value,
    apply,
    bits,
    both,
    either,
    equal,
    fixed_bytes,
    matches,
    negated,
    unknown,
    within,
)
from casehard.isa.thumb import system
from casehard.model.findings import Property

_BFAR, _MEM_MANAGE = 0xE000_ED38, 4
_ARRIVALS = {"HardFault": 3, "MemManage": _MEM_MANAGE, "BusFault": 5, "an interrupt that shares their handler": 16}
_ENABLES = (system.INTERRUPT_ENABLES.start, system.INTERRUPT_ENABLES.start + 8)
_OPEN = [*spans(system.INDEXED_REGISTERS), _ENABLES]
_PRECISE, _MPU_STATUS, _MPU_STACKING = 0x8200, 0xFF, 0x30
_STATUS, _ADDRESS = apply("and", unknown(("fault", 1, "status")), WORD ^ STKERR), unknown(("fault", 1, "address"))
_FIRST, _SECOND = fixed_bytes(FIRMWARE, 2), fixed_bytes(FIRMWARE + 2, 2)  # the halves of the instruction
_IS_UNPRIVILEGED = both(matches(_FIRST, 0xFE80, 0xF800), matches(_SECOND, 0x0F00, 0x0E00))


class Filtered(Dispatch):
    """A fault of the firmware, with any status and any address."""

    def __init__(self, core: CortexM, state: State, arrival: Arrival) -> None:
        super().__init__(core, state, arrival)
        status = _STATUS if arrival.number < 16 else 0
        overflows = bits(status, 20) if core.board.arch == "armv8m" else 0
        self._is_protection = either(int(arrival.number == _MEM_MANAGE), negated(matches(status, _MPU_STATUS, 0)))
        self._is_stack = either(overflows, negated(matches(status, _MPU_STACKING, 0)))
        self._is_protection = either(self._is_protection, overflows)
        self._is_ours = both(
            matches(status, _PRECISE, _PRECISE), equal(bits(_ADDRESS, 20, 12), 0xE00), _IS_UNPRIVILEGED
        )
        self._is_store = both(
            _IS_UNPRIVILEGED, matches(_FIRST, 0x10, 0), matches(self.interrupted.registers["xpsr"], IT_BITS, 0)
        )

    def starts(self) -> list[State]:
        (state,) = super().starts()
        state.memory = {**state.memory, CFSR: _STATUS, _BFAR: _ADDRESS}
        # A status of STKOF is a violation in `enter` too, whichever exception finds it.
        quiet = matches(_STATUS, STKOF | _MPU_STACKING, 0) if self.arrival.number >= 16 else 1
        return [state.assuming(both(quiet, negated(both(bits(_STATUS, 20), int(self.arrival.number == _MEM_MANAGE)))))]

    def _sizes(self) -> Iterator[tuple[int, Value]]:
        """Yields each size, with the condition that the store has it and may be made."""
        for size, has_it in ((1, matches(_FIRST, 0x60, 0)), (2, matches(_FIRST, 0x60, 0x20)), (4, bits(_FIRST, 6))):
            yield size, both(has_it, matches(_ADDRESS, size - 1, 0), within(_ADDRESS, size, _OPEN))

    def check_start(self, state: State) -> None:
        super().check_start(state)
        is_hidden = either(self._is_protection, self._is_ours) if self.core.attacker.is_harmless else 0
        is_hidden = either(is_hidden, int(self.arrival.number == _MEM_MANAGE))
        state.require(negated(is_hidden), Property.STORE_CONFINEMENT, "a refused store reaches the firmware's handler")

    def check_violation(self, state: State) -> None:
        if self.core.attacker.is_harmless:
            is_made = both(self._is_store, either(*(condition for _, condition in self._sizes())))
            state.require(either(self._is_protection, both(self._is_ours, negated(is_made))), HARMLESS, "it is stopped")
            says_stack = int(state.pc == VIOLATIONS["violation_stack"])
            state.require(equal(self._is_stack, says_stack), HARMLESS, "the violation has the wrong cause")

    def changes(self) -> Iterator[Change]:
        yield from super().changes()
        yield Change(self._is_store, 4, is_handlers=False)

    def check_return(self, state: State, popped: dict[str, Value]) -> None:
        super().check_return(state, popped)
        if not state.device_stores:
            return
        address, value, size = state.device_stores[0]
        state.require(matches(address, size - 1, 0), Property.STORE_CONFINEMENT, "it makes an unaligned store")
        if self.core.attacker.is_harmless:
            number, before = bits(_SECOND, 12, 4), self.interrupted.registers
            sources = (both(equal(number, at), equal(value, before[name])) for at, name in _SOURCES.items())
            is_right = both(
                dict(self._sizes())[size], equal(address, _ADDRESS), either(*sources, matches(number, 13, 13))
            )
            state.require(
                both(self._is_ours, negated(self._is_protection), is_right), HARMLESS, "it makes another store"
            )


_SOURCES = dict(zip((*range(13), 14), GENERAL, strict=True))  # no such instruction stores sp or pc


class _FilteredCore(CortexM):
    def exceptions(self, state: State) -> Iterator[Dispatch]:
        if state.active:
            yield from super().exceptions(state)
        else:
            for name, number in _ARRIVALS.items():
                yield Filtered(self, state, Arrival(name, number, Stacking(), vector="fault_vector"))


def fault_filter(board: Board, attacker: Attacker) -> Runs:
    core = _FilteredCore(board, attacker, {"filter": {"enable_words": 2}}, may_store=_OPEN)
    yield core, core.firmware(STACK.end - 0x40)
