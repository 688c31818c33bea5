"""The steps of a walk through Thumb code."""

from __future__ import annotations

import struct
from functools import partial
from itertools import islice

from casehard.image.image import Image
from casehard.isa.instruction import Access, Flow, Instruction
from casehard.isa.layout import word
from casehard.isa.thumb.arithmetic import is_move, literal_base
from casehard.isa.thumb.decode import decode
from casehard.isa.thumb.effects import TRAPS, stops
from casehard.isa.thumb.encode import encode, render
from casehard.isa.thumb.registers import CALLEE_SAVED, IP, LR, NAMES, PC, PSP, SP
from casehard.model.ranges import Range
from casehard.rewriter.lifting.walk import (
    DEEPEST_INLINING,
    LONGEST_FUNCTION,
    Key,
    Knowledge,
    Step,
    Substitute,
    Tag,
    Walk,
)
from casehard.rewriter.program import Role, StackChange, Table
from casehard.rewriter.thumb import transfer
from casehard.rewriter.thumb.armv6m_idioms import ignores_link, reloaded
from casehard.rewriter.thumb.evaluated_tables import add_pc_table, helper_table
from casehard.rewriter.thumb.inline_arguments import arguments_behind, slots_at
from casehard.rewriter.thumb.predication import split_block, unconditional_block
from casehard.rewriter.thumb.stack_changes import before_return, stack_setup
from casehard.rewriter.thumb.tables import before_pool, find_table
from casehard.rewriter.values import Kind, State, Value, number_of

_LONG_LOOK_BACK = 48  # clang schedules much between a comparison and its `add pc`
_LONGEST_WAY_BACK, _TIMES_FOUR = 4, 2 << 2  # instructions; the operand `lsl #2`
_TRAP = Substitute(encode(f"udf #{TRAPS[0]}"))
_LOWEST_EXC_RETURN = 0xFFFF_FF80
_NEAR = 1024  # compilers estimate distances, so a far jump may be well within the reach of `b`


def _with_sp_first(code: bytes) -> Instruction | None:
    """Decodes `add.w rd, rn, sp` as `add.w rd, sp, rn`.

    TI's compiler writes the former. It is UNPREDICTABLE, but cores run it so.
    """
    first, second = int.from_bytes(code[:2], "little"), int.from_bytes(code[2:], "little")
    if len(code) < 4 or first & 0xFFE0 != 0xEB00 or second & 0xF0FF != SP:
        return None
    return decode(struct.pack("<2H", first & ~15 | SP, second & ~15 | first & 15))


def _loads_its_own_jump(image: Image, address: int, load: Instruction, literal: Range) -> bool:
    """Returns whether this is a misplaced `ldr r2, [pc]; bx r2; .word f`, which always faults.

    A fault handler that is widely copied has those. They only work at a multiple of 4: anywhere else the literal starts
    with the `bx`, which is even.
    """
    jump = decode(image.read(address + load.size, 2))
    is_jump = jump is not None and jump.name == "bx" and load.writes == 1 << jump.m
    return is_jump and literal.start == address + load.size


class ThumbWalk(Walk):
    def __init__(
        self, known: Knowledge, entry: int, dead_ends: frozenset[int], inlined: frozenset[int] = frozenset()
    ) -> None:
        super().__init__(known, entry, dead_ends, inlined)
        self._choices: dict[Key, tuple[int, Key, Key]] = {}  # in IT blocks: a condition, and where each outcome goes
        self._substitutes: dict[int, Substitute] = {}
        self._with_arguments: set[int] = set()  # the return addresses of calls that are followed by their arguments

    def _execute(self, key: Key, state: State) -> Step | int:
        if key.tag is Tag.CHOICE:
            condition, taken, otherwise = self._choices[key]
            targets = (self._reach(key, taken, state),)
            return Step(None, state, Role.CONDITION, self._reach(key, otherwise, state), targets, condition=condition)
        code = self._known.image.read(key.address, 4)
        instruction = decode(code, key.tag is Tag.PREDICATED) or self._unusual_instruction(key.address, code)
        if instruction is None or len(self.steps) > LONGEST_FUNCTION:
            return self._cannot_go_on(key, state, instruction)
        literal = self._literal(key, instruction.access, state) if instruction.access else None
        value = self._known.image.read(literal.start, literal.size) if literal else None
        if literal and len(value or b"") < literal.size:
            return self._fail(key, Step(instruction, state), "a literal lies outside the image")
        if literal and _loads_its_own_jump(self._known.image, key.address, instruction, literal):
            return Step(instruction, state, Role.STOP, substitute=_TRAP)
        after, change = transfer.step(instruction, key.address, state, value)
        if change is not None and key.tag is Tag.CODE and key.address not in self._substitutes:
            after, change = self._change_stack(key, instruction, state, value, change)
        if substitute := self._substitutes.get(key.address):
            after, change = state, None
            if substitute.instruction:
                after, change = transfer.step(substitute.instruction, key.address, state, substitute.literal)
        if instruction.name == "ldm":
            after = reloaded(self._known.image, self.entry, instruction, after)
        step = Step(instruction, after, literal=literal, stack_change=change, substitute=substitute)
        if instruction.writes >> SP & 1 and (transfer.depth(after) or 0) < 0:
            return self._fail(key, step, "sp rises above its value at the function's entry", unbalanced=True)
        return self._flow(key, state, step, instruction)

    def _unusual_instruction(self, address: int, code: bytes) -> Instruction | None:
        """Returns a stand-in for what other toolchains write, and the decoder does not take."""
        if (members := unconditional_block(self._known.image, address)) is None:
            return _with_sp_first(code)
        self._substitutes[address] = Substitute(None)
        self._substitutes.update({at: Substitute(encode(render(member))) for at, member in members.items()})
        return encode("nop")

    def _change_stack(
        self, key: Key, instruction: Instruction, state: State, literal: bytes | None, change: StackChange
    ) -> tuple[State, StackChange | None]:
        """Takes the step again, with what the following instructions show about it."""
        image = self._known.image
        if change is StackChange.SWITCH and (setup := stack_setup(image, key.address, state)):
            self._substitutes.update(setup.substitutes)
            self.stack_areas += [setup.area] if setup.area else []
            self._wants_results = True
            return state, None
        rest = before_return(image, key.address + instruction.size)
        overwrites_link = any(other.writes >> LR & 1 for other in rest or ())
        keeps_link = transfer.is_return_address(state.registers[LR]) and not overwrites_link
        source = state.registers[instruction.m] if is_move(instruction) else None
        is_constant = literal is not None or number_of(source, Kind.CONSTANT) is not None
        if rest is not None and keeps_link and is_constant:  # its callers go on, on the new stack
            self.returns_on_new_stack = self.returns_by_link = True
        return transfer.step(instruction, key.address, state, literal, leaves_frame=rest is not None and not keeps_link)

    def _literal(self, key: Key, access: Access, state: State) -> Range | None:
        """Returns the bytes that a pc-relative load reads."""
        start = literal_base(key.address) if access.base == PC else None
        if access.size == 8 and not (access.store or access.floating) and access.base in access.registers:
            source = self.steps[self._came_from[key]].instruction if key in self._came_from else None
            if source and source.n == PC and source.d == access.base:  # adr, then ldrd over its result
                start = state.constant(access.base)
        return None if start is None else Range(start, start + access.size).shifted(access.offset)

    def _is_far_jump(self, key: Key, state: State, target: int) -> bool:
        """Returns whether a `bl` is only a jump. A large Thumb-1 function uses one where `b` falls short."""
        image = self._known.image
        may_be = image.arch == "armv6m" or (image.arch is None and bool(self.frames.return_slots(state)))
        return may_be and abs(target - key.address) > _NEAR and ignores_link(image, target)

    def _is_a_function_at(self, address: int) -> bool:
        known = self._known
        if known.image.number(address, 2) in known.dialect.padding:
            address += 2
        return known.is_function(address) or known.dialect.has_prologue(known.image, address)

    def _is_in_a_frame(self, address: int) -> bool:
        """Returns whether a known function has its return address spilled at this address."""
        key, walks = Key((), address), self._known.walks.values()
        return any(walk.settled and key in walk.states and self.frames.return_slots(walk.states[key]) for walk in walks)

    def _flow(self, key: Key, state: State, step: Step, instruction: Instruction) -> Step | int:
        flow, target = instruction.flow, key.address + (instruction.imm or 0)
        if instruction.name in ("bxns", "blxns", "sg"):
            return self._fail(key, step, "a TrustZone transition")
        if instruction.name == "it" and key.tag is not Tag.PREDICATED:
            return self._predicate(key, step, instruction)
        if flow in (Flow.TRAP, Flow.SYSTEM_CALL) and (stops(instruction) or not self._may_pass(key, instruction)):
            step.role = Role.STOP
            return step
        if flow is Flow.SYSTEM_CALL and state.switched and self._is_a_function_at(key.address + instruction.size):
            step.role = Role.STOP  # a kernel starts its first task, and its port has nothing behind that
            return step
        if flow is Flow.NEXT and key.address in self.dead_ends:  # it waits here for the exception that it has pended
            step.next = self._reach(key, key, step.after)
            return step
        if flow is Flow.JUMP:
            return self._go_to(key, step, Role.JUMP, [target])
        if flow is Flow.BRANCH:
            self._go_to(key, step, Role.BRANCH, [target])
        elif flow is Flow.CALL:
            return self._direct_call(key, state, step, target)
        elif flow is Flow.INDIRECT_CALL:
            callee = self._function_at(state.registers[instruction.m])
            if callee is not None and callee not in self._known.walks:
                return callee
            step.role, step.after = Role.INDIRECT_CALL, self.frames.after_call(state, CALLEE_SAVED)
            if not self._may_come_back(key, step, callee) or not self._may_pass(key, instruction):
                return step
        elif flow in (Flow.INDIRECT_JUMP, Flow.TABLE):
            return self._indirect_jump(key, state, step, instruction)
        return self._go_on(key, step)

    def _direct_call(self, key: Key, state: State, step: Step, target: int) -> Step | int:
        if table := helper_table(self._known.image, key.address, target, partial(self.earlier, key)):
            step.table = table
            return self._go_to(key, step, Role.SWITCH, table.targets)
        if self._known.image.arch != "armv6m" and arguments_behind(self._known.image, key.address + 4, target):
            return self._enter_with_arguments(key, state, step, target)
        if self._is_far_jump(key, state, target):
            if not self.frames.return_slots(state) and self._is_in_a_frame(target):  # a guess at dead code
                return self._fail(key, step, "a jump into the middle of another function")
            return self._go_to(key, step, Role.JUMP, [target])
        step.role = Role.CALL
        callee = self._known.walks.get(target)
        if callee and transfer.is_return_address(state.registers[IP]) and not transfer.return_slots(state):
            return self._inline(key, step, callee)  # IAR's division does this; no real call could be trusted with ip
        return self._call(key, step, target)

    def _enter_with_arguments(self, key: Key, state: State, step: Step, helper: int) -> Step:
        """Goes on in a helper that reads its arguments from behind the call."""
        back = key.address + 4
        if len(key.context) >= DEEPEST_INLINING:
            return self._fail(key, step, "calls that are followed by their arguments nest too deeply")
        load = encode("ldr lr, [pc, #0]")
        step.substitute = Substitute(load, word(back + 1))
        step.after, _ = transfer.step(load, key.address, state, word(back + 1))
        step.next = self._reach(key, Key((*key.context, back), helper), step.after)
        self._with_arguments.add(back)
        return step

    def _back_behind_arguments(self, key: Key, step: Step, jump: Instruction, target: Value | None) -> Step | None:
        """Completes the jump by which such a helper goes on in its caller, if this is one.

        It goes to a fixed place, or to one of a few slots.
        """
        if not key.context or key.context[-1] not in self._with_arguments:
            return None
        places = [target.number & ~1] if target and target.kind is Kind.CONSTANT else None
        for source in islice(self.earlier_keys(key), _LONGEST_WAY_BACK) if places is None else ():
            add = self.steps[source].instruction
            is_indexed = add is not None and (add.name, add.d, add.operands.get("s")) == ("add", jump.m, _TIMES_FOUR)
            if add and is_indexed and (start := self.states[source].constant(add.n)):
                places = slots_at(self._known.image, start & ~1)
        if places is None or jump.access:
            return None
        if not places:
            step.role, step.substitute = Role.STOP, _TRAP
            return step
        step.role, step.table = Role.COMPUTED, Table(jump.m, places, Range(places[0], places[0]))
        step.targets = tuple(self._reach(key, Key(key.context[:-1], place), step.after) for place in places)
        return step

    def _predicate(self, key: Key, step: Step, it: Instruction) -> Step:
        """Goes on through an IT block, as a series of two-way choices."""
        block = split_block(self._known.image, key.address, it, [])
        if block is None:
            return self._fail(key, step, "an IT block holds an unknown or unpredictable instruction")
        rest = Key(key.context, block[1])
        for choice in reversed(block[0]):
            arms = []
            for arm in (choice.taken, choice.otherwise):
                head = rest
                for address in reversed(arm):
                    self._follows[Key(key.context, address, Tag.PREDICATED)] = head
                    head = Key(key.context, address, Tag.PREDICATED)
                arms.append(head)
            rest = Key(key.context, choice.taken[0], Tag.CHOICE)
            self._choices[rest] = (choice.condition, arms[0], arms[1])
        self._follows[key] = rest
        return self._go_on(key, step)

    def _ends_exception(self, target: int | None) -> bool:
        """Returns whether a jump goes to an EXC_RETURN.

        Where a function has set PSP, an unknown address is taken for one of the kernel's choice.
        """
        if target is not None:
            return target >= _LOWEST_EXC_RETURN
        found = (step.instruction for step in self.steps.values())
        return any(write and write.name == "msr" and write.operands.get("k") == PSP for write in found)

    def _indirect_jump(self, key: Key, state: State, step: Step, jump: Instruction) -> Step | int:
        target = state.registers[jump.m] if jump.name == "bx" else step.after.registers[PC]
        step.after = step.after.with_register(PC, None)
        if found := self._as_return(key, step, target) or self._back_behind_arguments(key, step, jump, target):
            return found
        if (back := self._way_back(key, state, jump)) is not None:
            step.substitute = Substitute(encode(f"blx {NAMES[jump.m]}"))
            step.role, step.after = Role.INDIRECT_CALL, self.frames.after_call(state, CALLEE_SAVED)
            step.next = self._reach(key, Key(key.context, back), step.after)
            return step
        if table := self._table(key, state, jump):
            literals = (other.literal for other in self.steps.values())
            step.table = table = before_pool(self._known.image, table, literals, jump.flow is not Flow.TABLE)
            return self._go_to(key, step, Role.SWITCH, table.targets)
        if jump.flow is Flow.TABLE or jump.name == "add":
            return self._fail(key, step, "a jump table of an unknown form")
        if self._known.labels.get(key.address) == []:
            return self._fail(key, step, "a computed jump whose targets cannot be told")
        if key.address in self._known.labels:
            return self._go_to(key, step, Role.COMPUTED, self._known.labels[key.address])
        return self._leave(key, state, step, jump, target)

    def _leave(self, key: Key, state: State, step: Step, jump: Instruction, target: Value | None) -> Step | int:
        """Completes an indirect jump that is no return, and does not stay within the function."""
        if self._ends_exception(number_of(target, Kind.CONSTANT)):
            step.role = Role.RESUME
            return step
        callee = self._function_at(target)
        if callee is not None and callee not in self._known.walks:
            return callee
        if callee is not None and self._known.walks[callee].is_fragment and not step.literal:
            return self._go_to(key, step, Role.JUMP, [callee])
        if transfer.may_leave(step.after) and (transfer.balanced(step.after) or number_of(target, Kind.CONSTANT)):
            step.role = Role.INDIRECT_TAIL_CALL
            if self._may_come_back(key, step, callee) and transfer.balanced(step.after):
                self._exit(step.after, CALLEE_SAVED)
            return step
        if state.switched and not jump.access:
            step.role = Role.LONG_JUMP
            return step
        return self._fail(key, step, self._kind_of_stray_jump(state, jump))

    def _way_back(self, key: Key, state: State, jump: Instruction) -> int | None:
        """Returns where a `bx` comes back to, if it is a call because lr was pointed to code nearby."""
        back = self._function_at(state.registers[LR])
        is_call = jump.name == "bx" and jump.m not in (SP, LR, PC) and back is not None
        return back if is_call and abs((back or 0) - key.address) < _NEAR else None

    def _table(self, key: Key, state: State, jump: Instruction) -> Table | None:
        image = self._known.image
        if jump.name == "add":
            earlier = self.earlier(key, _LONG_LOOK_BACK)
            return add_pc_table(image, key.address, jump, earlier, lambda at: self.states.get(Key(key.context, at)))
        previous = self.states[self._came_from[key]] if key in self._came_from else None
        return find_table(image, key.address, jump, state, self.earlier(key), previous)

    def _kind_of_stray_jump(self, state: State, jump: Instruction) -> str:
        if self._ends_exception(None):
            return "thread code sets the process stack and jumps to a task, with no exception"
        if transfer.depth(state) is None and not jump.access and not transfer.is_return_address(state.registers[LR]):
            return "a jump with an sp that cannot be told, as when a bootloader starts an image"
        return "a jump that is no return, tail call or jump within the function"
