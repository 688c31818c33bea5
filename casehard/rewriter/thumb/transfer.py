"""How one instruction changes what the lifter knows."""

from __future__ import annotations

from casehard.isa.instruction import NO_REGISTER, Access, Instruction, bits
from casehard.isa.thumb.arithmetic import FOLDED, displacement, fold, is_move
from casehard.isa.thumb.operands import WORD
from casehard.isa.thumb.registers import CALLEE_SAVED, LR, MSP, PC, SP
from casehard.isa.thumb.system import PRIVATE_BUS
from casehard.rewriter.frames import Frames
from casehard.rewriter.program import StackChange
from casehard.rewriter.values import DYNAMIC, Kind, State, Value, near, number_of, on_stack, unproven

ENTRY_STATE = State((*(Value(Kind.STACK) if number == SP else Value(Kind.ENTRY, number) for number in range(15)), None))
_ADDRESS_ARITHMETIC = frozenset({"add", "addw", "sub", "subw", "and", "bic", "orr", "bfc", "lsl", "lsr"})
_WRITTEN = {mask: bits(mask) for mask in (0, *(1 << number for number in range(16)))}


FRAMES = Frames(SP, LR, CALLEE_SAVED, WORD)
is_return_address, return_slots, depth = FRAMES.is_return_address, FRAMES.return_slots, FRAMES.depth
balanced, may_leave, moved, address_of = FRAMES.balanced, FRAMES.may_leave, FRAMES.moved, FRAMES.address_of
constant_address = FRAMES.constant_address


def _plus_constant(value: Value | None, distance: int) -> Value | None:
    """Returns the value plus a constant.

    The start of the system registers survives as a hint: compilers add it to an index, and then add an offset.
    """
    hint = number_of(value, Kind.NEAR)
    if hint == PRIVATE_BUS.start:
        return Value(Kind.NEAR, hint + max(0, distance), False)
    result = moved(value, distance)
    is_indexed = result is None and distance & WORD == PRIVATE_BUS.start
    return Value(Kind.NEAR, PRIVATE_BUS.start, False) if is_indexed else result


def _result(instruction: Instruction, address: int, registers: tuple[Value | None, ...]) -> Value | None:
    """Returns what is known of the result of an instruction that accesses no memory."""
    name = instruction.name
    if is_move(instruction) and instruction.m != PC:
        return registers[instruction.m]
    if name not in FOLDED and name != "bfc":
        return None
    sources = [registers[number] for number in bits(instruction.reads & 0x7FFF)]
    constant = fold(instruction, address, lambda number: number_of(registers[number], Kind.CONSTANT))
    if constant is not None:
        return Value(Kind.CONSTANT, constant, all(source is not None and source.proven for source in sources))
    if (distance := displacement(instruction)) is not None:
        return _plus_constant(registers[instruction.n], distance)
    if name not in _ADDRESS_ARITHMETIC:
        return None
    if name == "bic" and instruction.imm == 7 and number_of(sources[0], Kind.STACK) == 0:
        return unproven(sources[0])  # an interrupt handler aligning a stack that the core has aligned
    if name == "add" and instruction.d == instruction.n == SP and not instruction.operands.get("s"):
        known = number_of(registers[instruction.m], Kind.CONSTANT)  # Thumb-1 makes large frames this way
        if known is not None:
            return unproven(moved(registers[SP], known - (known >> 31 << 32)))
    return DYNAMIC if any(map(on_stack, sources)) else near(*sources)


def _through_stack(access: Access, state: State, registers: list[Value | None]) -> dict[int, Value]:
    """Returns the frame's slots after an access through sp. A load also fills in `registers`."""
    start = number_of(address_of(access, state), Kind.STACK)
    if start is None:
        return state.slots
    whole_words = access.width == 4 and not access.floating
    if access.store:
        slots = {offset: value for offset, value in state.slots.items() if not start - 4 < offset < start + access.size}
        for position, register in enumerate(access.registers if whole_words else ()):
            value = state.registers[register]
            if value is not None and (kept := near(value) if value.kind is Kind.CONSTANT else unproven(value)):
                slots[start + 4 * position] = kept
        return state.slots if slots == state.slots else slots
    for position, register in enumerate(access.registers if whole_words else ()):
        value = state.slots.get(start + 4 * position)
        # A local pointer may have changed through its address; what is popped was only parked.
        registers[register] = DYNAMIC if on_stack(value) and not access.writeback else value
    return state.slots


def _new_stack(
    instruction: Instruction, state: State, value: Value | None, leaves_frame: bool
) -> tuple[StackChange | None, Value]:
    """Returns how an instruction that puts `value` in sp changes the stack, and what sp is then taken to be."""
    if value is not None and value.kind is Kind.STACK:
        by_constant = instruction.d == NO_REGISTER or (instruction.n == SP and instruction.imm is not None)
        return None if by_constant else StackChange.RESTORE, Value(Kind.STACK, value.number)
    elsewhere = instruction.name == "msr" or (value is not None and value.kind in (Kind.CONSTANT, Kind.NEAR))
    if not elsewhere and (on_stack(value) or (return_slots(state) and not leaves_frame)):
        return StackChange.DYNAMIC, DYNAMIC
    return StackChange.SWITCH, Value(Kind.STACK)


def step(
    instruction: Instruction, address: int, state: State, literal: bytes | None, leaves_frame: bool = False
) -> tuple[State, StackChange | None]:
    """Returns the state after the instruction, and how it changes the stack.

    A value that goes to pc is left in that register, for the caller to judge. An unknown value in sp is taken for a
    saved sp of this frame, unless the code `leaves_frame` without popping it.
    """
    access, written = instruction.access, instruction.writes & 0xFFFF
    sets_msp = instruction.name == "msr" and instruction.operands.get("k") == MSP
    if not written and not sets_msp and not (access and access.base == SP):
        return state, None
    registers, slots = list(state.registers), state.slots
    for number in _WRITTEN.get(written) or bits(written):
        registers[number] = None
    if access is None:
        if instruction.d != NO_REGISTER:
            registers[instruction.d] = _result(instruction, address, state.registers)
    else:
        if literal is not None and access.width == 4 and not access.floating:
            for position, register in enumerate(access.registers):
                registers[register] = Value(Kind.CONSTANT, int.from_bytes(literal[4 * position :][:4], "little"))
        elif access.base == SP:
            slots = _through_stack(access, state, registers)
        if access.writeback:
            registers[access.base] = moved(state.registers[access.base], access.writeback)
    if written >> SP & 1 or sets_msp:
        change, sp = _new_stack(instruction, state, registers[SP] if not sets_msp else None, leaves_frame)
        if change is StackChange.SWITCH:
            return FRAMES.after_switch(state, registers), change
        return FRAMES.with_sp(state, registers, slots, sp), change
    if slots is state.slots and tuple(registers) == state.registers:
        return state, None
    return State(tuple(registers), slots, state.switched), None
