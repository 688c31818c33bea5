"""The steps of a walk through RISC-V code."""

from __future__ import annotations

from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, cast

from casehard.isa.instruction import Flow, Instruction
from casehard.isa.riscv.registers import RA, SP, ZERO
from casehard.model.ranges import ADDRESS_SPACE, Range
from casehard.rewriter.lifting.walk import DEEPEST_INLINING, LONGEST_FUNCTION, Key, Step, Walk
from casehard.rewriter.program import Role, Table
from casehard.rewriter.riscv import transfer
from casehard.rewriter.riscv.fetch import CONSTANT
from casehard.rewriter.riscv.tables import find_lookup, read_targets
from casehard.rewriter.values import Kind, State, Value, number_of

if TYPE_CHECKING:
    from casehard.rewriter.riscv.dialect import RiscV

_LOOK_BACK = 32
_MOST_STUBS, _LONGEST_SET_UP = 256, 64
_REFUSED = ("cm.", "sret", "mnret", "dret", "cbo.", "hlv", "hsv", "mop.")


class RiscVWalk(Walk):
    @property
    def _dialect(self) -> RiscV:
        return cast("RiscV", self._known.dialect)

    def _execute(self, key: Key, state: State) -> Step | int:
        instruction = self._dialect.decode_at(self._known.image, key.address)
        if instruction is None or len(self.steps) > LONGEST_FUNCTION:
            return self._cannot_go_on(key, state, instruction)
        if instruction.name.startswith(_REFUSED):
            extension = " of Zcmp or Zcmt" if instruction.name.startswith("cm.") else ""
            reason = f"the instruction {instruction.name}{extension} ({instruction.code.hex(' ')}) cannot be hardened"
            return self._fail(key, Step(instruction, state), reason)
        after, change = transfer.step(self.frames, instruction, state)
        step = Step(instruction, after, stack_change=change)
        if instruction.writes >> SP & 1 and (self.frames.depth(after) or 0) < 0 and not after.switched:
            return self._fail(key, step, "sp rises above its value at the function's entry", unbalanced=True)
        return self._go_on(key, step) if instruction.flow is Flow.NEXT else self._flow(key, state, step, instruction)

    def _flow(self, key: Key, state: State, step: Step, instruction: Instruction) -> Step | int:
        flow, target = instruction.flow, key.address + (instruction.imm or 0)
        traps = flow in (Flow.TRAP, Flow.SYSTEM_CALL)
        if traps and (self._is_padding(key, instruction) or not self._may_pass(key, instruction)):
            step.role = Role.STOP
            return step
        if flow is Flow.JUMP:
            return self._go_to(key, step, Role.JUMP, [target])
        if flow is Flow.BRANCH:
            self._go_to(key, step, Role.BRANCH, [target])
        elif flow is Flow.CALL and (instruction.d != RA or self._only_sets_stack(target)):
            return self._enter_fragment(key, step, instruction, target)
        elif flow is Flow.CALL:
            step.role = Role.CALL
            return self._call(key, step, target) if target else self._call_by_pointer(key, step, instruction)
        elif flow is Flow.INDIRECT_CALL:
            return self._call_by_pointer(key, step, instruction)
        elif instruction.name == "mret":
            return self._trap_return(key, state, step)
        elif flow is Flow.INDIRECT_JUMP:
            return self._jump(key, state, step, instruction)
        return self._go_on(key, step)

    def _is_padding(self, key: Key, trap: Instruction) -> bool:
        """Returns whether zeros fill the room behind a call here, and are no `unimp` to step over."""
        follower = key.address + trap.size
        return not any(trap.code) and (follower in self._known.entries or not self._known.image.number(follower, 2))

    def _call_by_pointer(self, key: Key, step: Step, call: Instruction) -> Step:
        """Completes an indirect call, or one to address 0, where a weak function was not linked."""
        if call.d != RA:
            return self._enter_row_of_stubs(key, step, call)
        step.role, step.after = Role.INDIRECT_CALL, self.frames.after_call(step.after, self.frames.callee_saved)
        return self._go_on(key, step) if self._may_pass(key, call) else step

    def _only_sets_stack(self, address: int) -> bool:
        """Returns whether this straight run gives sp a new value and returns, as at start-up."""
        sets_sp = False
        for _ in range(_LONGEST_SET_UP):
            found = self._dialect.decode_at(self._known.image, address)
            if found is None or found.writes >> RA & 1 or found.flow is not Flow.NEXT:
                return sets_sp and found is not None and (found.name, found.d, found.n) == ("jalr", ZERO, RA)
            if found.reads >> SP & 1 and not sets_sp:
                return False
            sets_sp |= bool(found.writes >> SP & 1)
            address += found.size
        return False

    def _enter_row_of_stubs(self, key: Key, step: Step, call: Instruction) -> Step:
        """Goes on in each stub that a call may pick by an offset.

        That is how code chooses a register at run time. Each stub is one instruction and a return.
        """
        path = [instruction for _, instruction, _ in self._path_to(key)[-2:]]
        is_indexed = [(found.name, found.d) for found in path] == [(CONSTANT, call.n), ("add", call.n)]
        stubs, address = list[int](), (path[0].imm or 0) + (call.imm or 0) if is_indexed else 0
        while is_indexed and len(stubs) < _MOST_STUBS:
            work, back = (self._dialect.decode_at(self._known.image, address + offset) for offset in (0, 4))
            if not (work and back and work.size == 4 and work.flow is Flow.NEXT):
                break
            if (back.flow, back.n, back.imm or 0) != (Flow.INDIRECT_JUMP, call.d, 0):
                break
            stubs.append(address)
            address += 4 + back.size
        if not stubs:
            return self._fail(key, step, "an indirect call links another register than ra")
        return self._enter_fragment(key, step, call, *stubs, role=Role.COMPUTED)

    def _enter_fragment(self, key: Key, step: Step, call: Instruction, *targets: int, role: Role = Role.JUMP) -> Step:
        """Goes on in millicode or outlined code, which has another link and its caller's frame."""
        back = key.address + call.size
        if len(key.context) > DEEPEST_INLINING:
            return self._fail(key, step, "calls to outlined code nest too deeply")
        step.role, step.after = role, step.after.with_register(call.d, Value(Kind.LINK, back))
        step.targets = tuple(self._reach(key, Key((*key.context, back), target), step.after) for target in targets)
        return step

    def _trap_return(self, key: Key, state: State, step: Step) -> Step | int:
        """Completes an `mret`. One to a known address starts a function, perhaps in a lower mode."""
        target = state.constant(transfer.TRAP_RETURN)
        if target is not None:
            if (called := self._call(key, Step(None, state), target)) == target:
                return target
            step.role, step.callee = Role.TAIL_CALL if self.frames.balanced(state) else Role.CALL, target
            step.problem = called.problem if isinstance(called, Step) else None
            if isinstance(called, Step) and called.role is Role.JUMP:
                return self._fail(key, step, "an mret goes on in the middle of a function that has a frame")
            return step
        step.role = Role.RESUME if state.switched or self.frames.depth(state) != 0 else Role.RETURN
        return step

    def _jump(self, key: Key, state: State, step: Step, jump: Instruction) -> Step:
        frames, target = self.frames, None if jump.imm else state.registers[jump.n]
        if self._as_return(key, step, target):
            return step
        if not jump.imm and (table := self._table(key, state, jump)):
            step.table = table
            return self._go_to(key, step, Role.COMPUTED, table.targets)
        if self._known.labels.get(key.address):
            return self._go_to(key, step, Role.COMPUTED, self._known.labels[key.address])
        if frames.balanced(state) or (frames.may_leave(state) and number_of(target, Kind.CONSTANT)) or jump.n == ZERO:
            step.role = Role.INDIRECT_TAIL_CALL
            if frames.balanced(state):
                self._exit(state, frames.callee_saved)
            return step
        if state.switched and (frames.depth(state) or 0) < 0 and not jump.imm:  # it has popped a task's first frame
            step.role = Role.RESUME
            return step
        if state.switched and frames.depth(state) == 0:
            step.role = Role.LONG_JUMP
            return step
        return self._fail(key, step, "a jump that is no return, tail call or jump within the function")

    def _path_to(self, key: Key) -> list[tuple[int, Instruction, State]]:
        nearest = list(islice(self._executed_before(key), _LOOK_BACK))
        return [(source.address, instruction, self.states[source]) for source, instruction in reversed(nearest)]

    def start_of_code_at(self, address: int) -> int:
        """Returns where the code that holds `address` starts: the entry, or a place it jumped back to."""
        if self.entry <= address:
            return self.entry
        known = max((entry for entry in self._known.entries if entry <= address), default=0)
        return min(key.address for key in self.states if known <= key.address)

    def _table(self, key: Key, state: State, jump: Instruction) -> Table | None:
        """Returns the table of a switch that the jump goes through. A table of functions is none."""
        image, lookup = self._known.image, find_lookup(self._path_to(key), key.address, jump.n)
        if lookup is None or not image.read(lookup.table, lookup.width):
            return None
        start, end = self.start_of_code_at(key.address), self._known.end_after(key.address)
        is_label = partial(self._dialect.is_label, self._known, start, end)
        bank = key.address & -ADDRESS_SPACE  # a table yields the low 32 bits, and its cases lie near the jump
        lows, is_whole = read_targets(image, lookup, self._dialect.boundaries, lambda low: is_label(bank | low))
        targets = [bank | low for low in lows]
        if self._is_external(image.number(lookup.table + lookup.width * len(targets), lookup.width) or 0):
            is_whole = False  # a table of functions that goes on into ROM
        may_be_call = self.frames.balanced(state) and not lookup.origin
        if may_be_call and image.initial_address(lookup.table) != lookup.table:
            return None  # variables that share a section with copied code can be read too, but they may change
        if not targets or (may_be_call and not (is_whole and all(map(is_label, targets[:1])))):
            return None
        # A case that cannot happen points behind the function.
        cases = [target for target in targets if is_label(target) or (may_be_call and image.read(target, 2))]
        if not cases:
            return None
        valid = set(cases)
        slots = [target if target in valid else cases[0] for target in targets]
        site = lookup.summed_at, lookup.offset_shift
        return Table(
            lookup.offset_register,
            slots,
            Range(lookup.table, lookup.table),
            indexed_at=site,
            may_hold_functions=may_be_call and not lookup.bound,
        )
