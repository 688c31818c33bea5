"""Follows the addresses of functions and of constant data through each function's registers.

A value *escapes* wherever it cannot be followed: it is stored, passed on, returned, or goes into an instruction that
is not understood here. Whatever has escaped may end up in any call.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from heapq import heappop, heappush
from typing import NamedTuple

from casehard.isa.instruction import NO_REGISTER, Access, Instruction, bits
from casehard.isa.riscv.arithmetic import moved_register
from casehard.isa.thumb.arithmetic import is_move
from casehard.rewriter.frames import Frames
from casehard.rewriter.pointers.constant_data import ConstantData
from casehard.rewriter.pointers.indices import Condition, condition_at, result_of, tidied
from casehard.rewriter.pointers.inputs import Inputs, traps
from casehard.rewriter.pointers.numbers import ANY, Extent, Numbers, just
from casehard.rewriter.program import POINTER_CALLS, Function, Node, Program, Role

Registers = dict[int, Numbers]

_ROUNDS_FOR_NUMBERS = 2
_ROUNDS_FOR_ROWS = 40  # enough to get to the null pointer behind the longest table that a call searches
_COMPARISONS = ("cmp", "slt", "sltu", "slti", "sltiu")


class PointerCall(NamedTuple):
    node: Node
    target: Numbers | None
    registers: Registers  # whether these escape depends on the functions that it can reach


class PointerFlow:
    """What becomes of the pointers in the whole program."""

    def __init__(self, program: Program, frames: Frames, data: ConstantData) -> None:
        self._program, self._frames, self._data = program, frames, data
        self.inputs = Inputs(program, frames)
        self.escaped: set[Numbers] = set()
        self.formed: set[int] = set()  # the constants that were followed
        self.calls: list[PointerCall] = []
        self.loads: dict[int, Numbers] = {}  # by the address of a load from constant data, what it may read
        self._is_settled = False  # states that are still growing say nothing about calls
        for function in program.all_functions():
            self._function = function
            self._follow(function)

    def _escape(self, registers: Registers, mask: int) -> None:
        self.escaped.update(value for register, value in registers.items() if mask >> register & 1)

    def _follow(self, function: Function) -> None:
        order = {node: position for position, node in enumerate(function.nodes)}
        predecessors, rounds = function.predecessors(), Counter[Node]()
        states: dict[Node, Registers] = {function.nodes[0]: {}}
        pending, self._is_settled = [0], False
        while pending:
            node = function.nodes[position := heappop(pending)]
            if pending and pending[0] == position:
                continue
            after = self._step(node, states[node])
            shown = condition_at(node, predecessors) if node.role in (Role.BRANCH, Role.CONDITION) else None
            for way, successor in enumerate(node.successors):
                state = self._assuming(shown, after) if shown and shown.is_taken == (way == 0) else after
                state = {register: value for register, value in state.items() if successor.live_in >> register & 1}
                known = states.get(successor)
                if known is not None and (len(predecessors[successor]) > 1 or not order[successor]):
                    state = self._join(known, state, rounds[successor])
                    rounds[successor] += state != known
                if state != known:
                    states[successor] = state
                    heappush(pending, order[successor])
        self._is_settled = True
        for node in function.with_role(*POINTER_CALLS):
            self._step(node, states.get(node, {}))

    def _assuming(self, shown: Condition, registers: Registers) -> Registers:
        """Returns the registers on the way on which a branch has shown this."""
        tested = registers.get(shown.register, ANY)
        if shown.highest is not None:
            is_news = not tested.is_address and tested.extent is not Extent.EXACT and shown.highest >= 0
            return registers | {shown.register: Numbers(0, shown.highest, 1)} if is_news else registers
        is_column = tested.is_loaded and tested.extent is Extent.EXACT and tested.high > tested.low
        if not is_column or self._program.image.number(tested.high, self._frames.width) != 0:
            return registers
        # The last row holds the null pointer, so whatever moves along with this column is not at that row.
        return registers | {
            register: value._replace(high=value.high - value.step)
            for register, value in registers.items()
            if value.is_address and abs(value.low - tested.low) <= tested.step
            if (value.step, value.high - value.low, value.extent)
            == (tested.step, tested.high - tested.low, tested.extent)
        }

    def _join(self, known: Registers, other: Registers, rounds: int) -> Registers:
        """Returns what holds where paths meet. A set that has grown for many `rounds` is given no end."""
        joined: Registers = {}
        for register in known.keys() | other.keys():
            old, new = known.get(register), other.get(register)
            if old is not None and old == new:
                joined[register] = old
                continue
            alike = old and new and (old.is_address, old.is_loaded) == (new.is_address, new.is_loaded)
            both = old.joined(new) if old and new and alike else None
            walks_rows = both and both.is_address and both.step >= self._frames.width
            widens = rounds >= (_ROUNDS_FOR_ROWS if walks_rows else _ROUNDS_FOR_NUMBERS)
            if old and both and widens and both.high > old.high:
                both = both._replace(high=old.high, extent=max(both.extent, Extent.ONWARD))
            if old and both and widens and both.low < old.low:
                both = None
            if both is None or not both.is_address:
                self.escaped.update(value for value in (old, new) if value)
            if both:
                joined[register] = both
        return joined

    def _step(self, node: Node, before: Registers) -> Registers:
        """Returns the registers after a node, and notes what escapes there."""
        if node.callee is not None or node.role in POINTER_CALLS:
            return self._call(node, before)
        after = {register: value for register, value in before.items() if not node.writes >> register & 1}
        if (instruction := node.instruction) is not None and node.role is not Role.BRANCH:
            if instruction.access and node.role is Role.PLAIN:
                self._access(node, instruction.access, before, after)
            elif instruction.name not in _COMPARISONS and not self._compute(node, instruction, before, after):
                self._escape(before, node.reads | (self._program.convention.arguments if traps(node) else 0))
        if node.role is Role.RETURN:
            # For a function that a pointer may call, liveness takes every argument register for a result.
            no_results = sum(1 << register for register in bits(self._program.convention.arguments)[2:])
            self._escape(after, node.live_out & ~no_results if self._function.address_taken else node.live_out)
        elif node.role in (Role.LONG_JUMP, Role.RESUME, Role.COMPUTED):
            self._escape(after, -1)
        return after

    def _call(self, node: Node, before: Registers) -> Registers:
        kept = self._program.convention.callee_saved & ~self.inputs.changed_by(node.callee)
        if node.callee is not None:
            first_argument = self._program.convention.arguments & -self._program.convention.arguments
            passes_through = 0 if node.next else first_argument
            self._escape(before, node.reads | self.inputs.used_by(node.callee) | passes_through)
        elif node.register == NO_REGISTER:  # it loads pc
            self._escape(before, node.reads | self.inputs.used_by(None))
            self.escaped.update(map(just, _words(node.literal or b"")))
        elif self._is_settled:
            self.calls.append(PointerCall(node, before.get(node.register), before))
        if node.next:  # a caller may rely on what a callee happens to leave alone
            is_known = node.callee is not None
            results = sum(1 << register for register in bits(self._program.convention.arguments)[:1])
            self._escape(before, node.live_out & ~kept if is_known else node.live_out & results & ~(1 << node.register))
        return {register: value for register, value in before.items() if kept >> register & 1}

    def _constant(self, number: int, sources: Iterable[Numbers] = ()) -> Numbers:
        self.formed.add(number)
        is_named = number in self._program.used_by_code and number in self._data
        return Numbers(number, number, is_address=is_named or any(source.is_address for source in sources))

    def _operand(self, registers: Registers, register: int) -> Numbers:
        value = registers.get(register, ANY)
        return ANY if value.is_loaded else value

    def _compute(self, node: Node, instruction: Instruction, before: Registers, after: Registers) -> bool:
        """Puts an instruction's result in `after`. Returns whether its operands are accounted for."""
        result, is_thumb = instruction.d, bool(self._program.code_bit)
        sources = [value for register, value in before.items() if node.reads >> register & 1]
        if node.role is not Role.PLAIN or result == NO_REGISTER or result == self._frames.sp:
            return False
        copied = (instruction.m if is_move(instruction) else None) if is_thumb else moved_register(instruction)
        if copied in before:
            after[result] = before[copied]
            return True
        if (number := node.after.constant(result)) is not None:
            after[result] = self._constant(number, sources)
            return not any(source.low - self._program.code_bit in self._program.functions for source in sources)
        if instruction.name == "movt":  # paths have met since its lower half
            lows = (other.instruction for other in self._function.nodes)
            upper = (instruction.imm or 0) << 16
            self.escaped.update(just(upper | (low.imm or 0)) for low in lows if low and low.name == "movw")
        found = result_of(instruction, lambda register: self._operand(before, register), self._frames.mask)
        if found is None or (found := tidied(found, self._frames.mask)) == ANY:
            return False
        after[result] = found
        self.escaped.update(source for source in sources if source.is_loaded or not source.is_address)
        return found.is_address

    def _access(self, node: Node, access: Access, before: Registers, after: Registers) -> None:
        if node.literal is not None:
            for register, number in zip(access.registers, _words(node.literal), strict=False):
                if access.floating:
                    self.escaped.add(just(number))
                else:
                    after[register] = self._constant(number)
            return
        base = self._operand(before, access.base)
        index = just(0) if access.index == NO_REGISTER else self._operand(before, access.index)
        place = base.plus(index.times(1 << access.shift) if access.shift else index).plus(just(access.offset))
        is_followed = base.is_address != index.is_address and not (index.is_address and access.shift)
        if not place.step and place.low in self._data:  # RISC-V adds an address's lower half here
            place, is_followed = place._replace(is_address=True), True
        if access.store or access.floating or not is_followed:
            # What a pointer from a table points to says nothing of that pointer: a function's code is not read.
            self._escape({r: value for r, value in before.items() if not value.is_loaded or access.store}, node.reads)
            return
        if access.writeback:
            after[access.base] = base.plus(just(access.writeback))
        whole = place._replace(high=place.high + access.size - access.width)
        self.loads[node.address] = whole.joined(self.loads.get(node.address, whole))
        for position, register in enumerate(access.registers):
            loaded = place.plus(just(position * access.width))._replace(is_loaded=True)
            if access.width == self._frames.width:
                after[register] = loaded
            else:  # it may be copying the bytes, and then starts at the first
                self.escaped.add(loaded._replace(extent=min(loaded.extent, Extent.ONWARD)))


def _words(data: bytes) -> list[int]:
    return [int.from_bytes(data[at : at + 4], "little") for at in range(0, len(data) - 3, 4)]
