"""What a Cortex-M pushes when it takes an exception, and pops when it returns.

This follows PushStack and PopStack in DDI 0403, B1.5.6 and B1.5.8, and PushCalleeStack in DDI 0553, E2.1.
"""

from __future__ import annotations

from dataclasses import dataclass

from bench.explorer.state import State
from bench.explorer.thumb import PSP
from bench.explorer.values import Value, add, apply, bits, either

CCR, CFSR, FPCCR = 0xE000_ED14, 0xE000_ED28, 0xE000_EF34
STKALIGN, TS = 1 << 9, 1 << 26
MSTKERR, STKERR, STKOF = 1 << 4, 1 << 12, 1 << 20
STACKED = ("r0", "r1", "r2", "r3", "ip", "lr", "pc", "xpsr")
CALLEE_SAVED = tuple(f"r{number}" for number in range(4, 12))
# The bits of EXC_RETURN.
SECURE_HANDLER, PROCESS_STACK, THREAD_MODE, BASIC_FRAME, DEFAULT_STACKING, SECURE_STACK = 1, 4, 8, 0x10, 0x20, 0x40
_PADDED = 9  # the bit of the stacked xPSR
_BASIC_SIZE, _EXTENDED_SIZE, _CALLEE_SIZE, _SECURE_FLOATING_POINT_SIZE = 0x20, 0x68, 0x28, 0x40
_INTEGRITY_SIGNATURE = 0xFEFA_125A


@dataclass(frozen=True)
class Stacking:
    """The security states between which an exception goes."""

    is_non_secure: bool = False  # the firmware runs in Non-secure state
    adds_callee_saved: bool = False  # the exception was on its way from Secure to Non-secure state
    uses_other_stack: bool = False  # it interrupts code of the other state


def _size(state: State, is_extended: bool) -> int:
    if not is_extended:
        return _BASIC_SIZE
    return _EXTENDED_SIZE + (_SECURE_FLOATING_POINT_SIZE if known(state.memory[FPCCR]) & TS else 0)


def _aligns(state: State, is_extended: bool) -> bool:
    return is_extended or bool(known(state.memory[CCR]) & STKALIGN)


def known(value: Value) -> int:
    if not isinstance(value, int):
        raise NotImplementedError("the model needs a known value here")
    return value


def push(state: State, stacking: Stacking) -> dict[int, Value]:
    """Moves sp and sets lr as the core does. Returns the words that it stores, without the floating-point data."""
    registers = state.registers
    on_process_stack, is_extended = registers["spsel"], bool(registers["fpca"])
    sp = known(state.memory[PSP] if on_process_stack else registers["sp"])
    padding = sp & 4 if _aligns(state, is_extended) else 0
    frame = sp - padding - _size(state, is_extended)
    stacked = {**registers, "pc": state.pc, "xpsr": either(registers["xpsr"], padding >> 2 << _PADDED)}
    words = {frame + 4 * at: stacked[name] for at, name in enumerate(STACKED)}
    cleared = (
        (0 if on_process_stack else PROCESS_STACK)
        | (THREAD_MODE if state.active else 0)
        | (BASIC_FRAME if is_extended else 0)
    )
    if stacking.is_non_secure:
        cleared |= SECURE_HANDLER | SECURE_STACK
    if stacking.adds_callee_saved:
        frame -= _CALLEE_SIZE
        cleared |= DEFAULT_STACKING
        words[frame] = _INTEGRITY_SIGNATURE | int(not is_extended)
        words |= {frame + 8 + 4 * at: registers[name] for at, name in enumerate(CALLEE_SAVED)}
    if stacking.uses_other_stack:
        frame, words, cleared = sp, {}, cleared ^ SECURE_STACK
    registers.update(lr=0xFFFF_FFFD & ~cleared, fpca=0, spsel=0)
    if on_process_stack:
        return {**words, PSP: frame}
    registers["sp"] = frame
    return words


def pop(state: State, exc_return: int) -> dict[str, Value]:
    """Returns the registers with which the core resumes. The attacker is taken to keep the integrity signature."""
    popped = {name: state.registers[name] for name in CALLEE_SAVED}
    frame = state.memory[PSP] if exc_return & PROCESS_STACK else state.registers["sp"]
    if bool(exc_return & SECURE_STACK) != bool(exc_return & SECURE_HANDLER):
        frame = state.chosen("the other state's sp")
    if not exc_return & DEFAULT_STACKING:
        popped = {name: state.load(add(frame, 8 + 4 * at)) for at, name in enumerate(CALLEE_SAVED)}
        frame = add(frame, _CALLEE_SIZE)
    popped |= {name: state.load(add(frame, 4 * at)) for at, name in enumerate(STACKED)}
    is_extended = not exc_return & BASIC_FRAME
    padding = apply("shl", bits(popped["xpsr"], _PADDED), 2) if _aligns(state, is_extended) else 0
    popped["sp"] = either(add(frame, _size(state, is_extended)), padding)
    popped["xpsr"] = apply("and", popped["xpsr"], 0xFFFF_FFFF ^ 1 << _PADDED)
    return popped
