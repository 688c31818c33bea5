"""How one instruction changes what the lifter knows."""

from __future__ import annotations

from casehard.isa.instruction import NO_REGISTER, Access, Instruction, bits
from casehard.isa.riscv.arithmetic import FOLDED, fold, moved_register, signed
from casehard.isa.riscv.machine import MEPC, written_csr
from casehard.isa.riscv.registers import CALLEE_SAVED, GP, RA, SP, ZERO
from casehard.rewriter.frames import Frames
from casehard.rewriter.program import Node, StackChange
from casehard.rewriter.riscv.fetch import CONSTANT
from casehard.rewriter.values import DYNAMIC, Kind, State, Value, near, number_of, on_stack, unproven

TRAP_RETURN = 32  # mepc, as one more register


def frames_for(xlen: int, gp: int | None) -> Frames:
    fixed = {ZERO: 0} | ({} if gp is None else {GP: gp})
    return Frames(
        SP, RA, CALLEE_SAVED, (1 << xlen) - 1, {number: Value(Kind.CONSTANT, n) for number, n in fixed.items()}
    )


def entry_state(frames: Frames) -> State:
    values = {SP: Value(Kind.STACK), **frames.fixed}
    return State((*(values.get(number) or Value(Kind.ENTRY, number) for number in range(32)), None))


def _sum_on_stack(frames: Frames, instruction: Instruction, registers: tuple[Value | None, ...]) -> Value | None:
    """Returns a stack address plus or minus a constant in a register, as large frames are made and reached."""
    n, m = instruction.n, instruction.m
    orders = [(n, m), (m, n)] if instruction.name == "add" else [(n, m)]
    for base, amount in ((registers[first], registers[second]) for first, second in orders):
        if base and amount and (base.kind, amount.kind) == (Kind.STACK, Kind.CONSTANT):
            distance = signed(amount.number, frames.mask.bit_length()) * (1 if instruction.name == "add" else -1)
            return Value(Kind.STACK, base.number + distance, base.proven and amount.proven)
    return None


def _result(frames: Frames, instruction: Instruction, registers: tuple[Value | None, ...]) -> Value | None:
    """Returns what is known of the result of an instruction that accesses no memory."""
    name = instruction.name
    if name == CONSTANT:
        return Value(Kind.CONSTANT, instruction.imm or 0)
    if name not in FOLDED:
        return None
    if (source := moved_register(instruction)) is not None:
        return registers[source]
    if name == "addi":
        return frames.moved(registers[instruction.n], instruction.imm or 0)
    sources = [registers[number] for number in (instruction.n, instruction.m) if number != NO_REGISTER]
    xlen = frames.mask.bit_length()
    constant = fold(instruction, 0, xlen, lambda number: number_of(registers[number], Kind.CONSTANT))
    if constant is not None:
        return Value(Kind.CONSTANT, constant, all(value is not None and value.proven for value in sources))
    if any(map(on_stack, sources)):
        return (_sum_on_stack(frames, instruction, registers) if name in ("add", "sub") else None) or DYNAMIC
    return near(*sources) if name in ("add", "sub", "andi") else None


def new_sp(frames: Frames, node: Node) -> Value | None:
    """Returns what a node that switches stacks puts in sp."""
    return _result(frames, node.instruction, node.before.registers) if node.instruction else None


def is_in_frame(frames: Frames, access: Access, state: State) -> bool:
    """Returns whether the access goes through sp, or saves or restores a register through a copy of sp.

    clang -Oz does the latter in a large frame.
    """
    if access.base == SP:
        return True
    base = state.registers[access.base]
    if base is None or base.kind is not Kind.STACK or not base.proven or CALLEE_SAVED >> access.base & 1:
        return False
    if access.floating or frames.depth(state) is None:
        return False
    moved = state.registers[access.registers[0]] if access.store else state.slots.get(base.number + access.offset)
    return bool((CALLEE_SAVED | 1 << RA) >> (number_of(moved, Kind.ENTRY) or ZERO) & 1)


def _through_stack(frames: Frames, access: Access, state: State, registers: list[Value | None]) -> dict[int, Value]:
    """Returns the frame's slots after an access to it. A load also fills in `registers`."""
    start, width = number_of(frames.address_of(access, state), Kind.STACK), frames.width
    if start is None:
        return state.slots
    whole, register = access.size == width and not access.floating, access.registers[0]
    if access.store:
        slots = {at: value for at, value in state.slots.items() if not start - width < at < start + access.size}
        if whole and (kept := unproven(state.registers[register])):
            slots[start] = kept
        return state.slots if slots == state.slots else slots
    if whole and register != ZERO:
        value = state.slots.get(start)
        registers[register] = DYNAMIC if on_stack(value) else value  # it may have changed through its address
    return state.slots


def _new_stack(
    frames: Frames, instruction: Instruction, state: State, value: Value | None
) -> tuple[StackChange | None, Value]:
    """Returns how an instruction that puts `value` in sp changes the stack, and what sp is then taken to be."""
    if value is not None and value.kind is Kind.STACK:
        by_constant = instruction.name == "addi" and instruction.n == SP
        return None if by_constant else StackChange.RESTORE, Value(Kind.STACK, value.number)
    elsewhere = instruction.name.startswith("csr") or (value is not None and value.kind in (Kind.CONSTANT, Kind.NEAR))
    elsewhere |= instruction.access is not None and not on_stack(state.registers[instruction.n])
    if not elsewhere and (on_stack(value) or frames.return_slots(state)):
        return StackChange.DYNAMIC, DYNAMIC
    return StackChange.SWITCH, Value(Kind.STACK)


def step(frames: Frames, instruction: Instruction, state: State) -> tuple[State, StackChange | None]:
    """Returns the state after the instruction, and how it changes the stack."""
    access, written, sets_mepc = instruction.access, instruction.writes, written_csr(instruction) == MEPC
    in_frame = access is not None and is_in_frame(frames, access, state)
    if not written and not sets_mepc and not in_frame:
        return state, None
    registers, slots = list(state.registers), state.slots
    for number in (written.bit_length() - 1,) if written.bit_count() == 1 else bits(written):  # `bits` is slow
        registers[number] = None
    if sets_mepc:
        registers[TRAP_RETURN] = state.registers[instruction.n] if instruction.name == "csrrw" else None
    elif access is not None:
        slots = _through_stack(frames, access, state, registers) if in_frame else slots
    elif instruction.d > ZERO:
        registers[instruction.d] = _result(frames, instruction, state.registers)
    if written >> SP & 1:
        change, sp = _new_stack(frames, instruction, state, registers[SP])
        if change is StackChange.SWITCH:
            return frames.after_switch(state, registers), change
        return frames.with_sp(state, registers, slots, sp), change
    return State(tuple(registers), slots, state.switched), None
