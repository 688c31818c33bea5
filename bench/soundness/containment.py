"""What a state of the verifier means: whether the real registers and memory lie within it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from bench.soundness.cores import DISTANCE, STACK
from casehard.isa.thumb.system import CHECKED_REGISTERS
from casehard.model.ranges import Range, merged
from casehard.verify.riscv.state import State as RiscVState
from casehard.verify.state import WORD, FrameState, Kind, Value
from casehard.verify.thumb.checked_pointers import Pointer
from casehard.verify.thumb.state import State as ThumbState


class Real(NamedTuple):
    """The running program, and how its present function was entered."""

    register: Callable[[int], int]
    word: Callable[[int], int]
    writable: Sequence[Range]
    entry_sp: int
    link: int
    kept: dict[int, int]  # the registers that a function summary can name


def _within(value: Value, actual: int, real: Real, anchor: int) -> bool:
    match value.kind:
        case Kind.NUMBER:
            return value.low <= actual <= value.high
        case Kind.STACK:
            return actual == real.entry_sp + value.low & WORD
        case Kind.ANCHOR:
            return actual == anchor + value.low & WORD
        case Kind.BELOW:
            return value.low <= actual <= real.entry_sp + value.high & WORD
        case Kind.RETURN:
            return actual == real.link
        case Kind.KEPT:
            return actual == real.kept[value.low]
        case Kind.LOW_BITS_CLEAR:
            return actual & 3 == 0
        case Kind.STATUS:
            return not actual & ~value.low and actual & value.high == value.high
    return True  # the other kinds promise nothing, or need tasks or calls of setjmp


def _shown(value: Value) -> str:
    return f"{value.kind.name}({value.low:#x}, {value.high:#x})"


def _in_frame(state: FrameState, real: Real) -> Iterator[str]:
    sp, anchor = state.sp, 0
    if sp and sp.kind is Kind.ANCHOR:
        anchor = real.register(state.SP) - sp.low
        if anchor > real.entry_sp + state.anchor_at_most or anchor + state.anchor_touched < STACK.start:
            yield f"the anchor {anchor:#x} is out of its bounds"
        if state.anchor_recorded and real.word(anchor + DISTANCE) != real.entry_sp:
            yield "the anchor's shadow slot lacks the entry sp"
    if real.entry_sp + state.touched < STACK.start:
        yield f"{real.entry_sp + state.touched:#x} is taken to lie above the guard"
    for register, value in enumerate(state.registers):
        if value and not _within(value, real.register(register), real, anchor):
            yield f"register {register} is {real.register(register):#x}, and not {_shown(value)}"
    for slot, value in state.shadow.items():
        if not _within(value, real.word(real.entry_sp + slot + DISTANCE), real, anchor):
            yield f"the shadow slot {slot} is not {_shown(value)}"


def _is_writable(address: int, offsets: Range, windows: Sequence[Range]) -> bool:
    start = address + offsets.start & WORD
    return offsets.size <= 0 or any(window.covers(Range(start, start + offsets.size)) for window in windows)


def _in_thumb_checks(state: ThumbState, real: Real) -> Iterator[str]:
    def address(pointer: Pointer) -> int:
        index = real.register(pointer.indexer) if pointer.indexer >= 0 else 0
        return real.register(pointer.base) + (index << pointer.shift)

    if state.bounded and real.register(state.bounded[0]) > state.bounded[1]:
        yield f"register {state.bounded[0]} exceeds its bound"
    if state.checked is None:
        return
    for pointer, spans in state.checked.writable.items():
        windows = merged([*real.writable, *CHECKED_REGISTERS])
        if not all(_is_writable(address(pointer), span, windows) for span in spans):
            yield f"{pointer} is taken for writable"
    for register, held in state.checked.sums.items():
        if real.register(register) != (address(held.pointer) + held.amount & WORD) >> held.dropped:
            yield f"register {register} is not {held}"


def _in_riscv_checks(state: RiscVState, real: Real) -> Iterator[str]:
    for register, offsets in state.checked.items():
        if not _is_writable(real.register(register), offsets, real.writable):
            yield f"register {register} is taken to point to writable memory"
    for register, count in state.zeros.items():
        if real.register(register) % (1 << count):
            yield f"register {register} lacks {count} clear bits"
    for register, value in state.ranges.items():
        if not value.low <= real.register(register) <= value.high:
            yield f"register {register} is not {_shown(value)}"


def difference(state: FrameState, real: Real) -> str | None:
    """Returns the first thing that the state says and that is not so."""
    if found := next(_in_frame(state, real), None):
        return found
    if isinstance(state, ThumbState):
        return next(_in_thumb_checks(state, real), None)
    return next(_in_riscv_checks(state, real), None) if isinstance(state, RiscVState) else None
