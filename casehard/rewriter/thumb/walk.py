"""Follows one function from its entry, decoding it and working out what its registers hold."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import IntEnum
from heapq import heappop, heappush
from typing import NamedTuple

from casehard.image.image import Image
from casehard.isa.instruction import Access, Flow, Instruction
from casehard.isa.thumb.arithmetic import literal_base
from casehard.isa.thumb.decode import decode
from casehard.isa.thumb.effects import stops
from casehard.isa.thumb.registers import CALLEE_SAVED, LR, PC, PSP, SP
from casehard.model.ranges import Range
from casehard.rewriter.program import Role, StackChange
from casehard.rewriter.thumb import transfer
from casehard.rewriter.thumb.predication import split_block
from casehard.rewriter.thumb.tables import Table, find_table, helper_table
from casehard.rewriter.values import NOWHERE, Kind, State, Value, number_of

NOPS = (0xBF00, 0x46C0)
_DEEPEST_INLINING = 2
_LOOK_BACK = 12
_LONGEST_FUNCTION = 100_000  # instructions


class Tag(IntEnum):
    CHOICE = 0
    PREDICATED = 1
    CODE = 2
    TAIL = 3


class Key(NamedTuple):
    context: tuple[int, ...]  # the return addresses of the fragments being inlined
    address: int
    tag: Tag = Tag.CODE


@dataclass(frozen=True)
class Problem:
    address: int
    reason: str
    unbalanced: bool = False  # it would make sense as a part of its caller
    outside: int | None = None  # where control would leave the image


@dataclass(slots=True)
class Step:
    instruction: Instruction | None
    after: State
    role: Role = Role.PLAIN
    next: Key | None = None
    targets: tuple[Key, ...] = ()
    callee: int | None = None
    condition: int | None = None
    literal: Range | None = None
    table: Table | None = None
    stack_change: StackChange | None = None
    problem: Problem | None = None


@dataclass
class Knowledge:
    """What all walks share."""

    image: Image
    entries: set[int] = field(default_factory=set)
    walks: dict[int, Walk] = field(default_factory=dict)
    literals: set[int] = field(default_factory=set)  # halfwords that some instruction loads
    labels: dict[int, list[int]] = field(default_factory=dict)  # the targets of each computed jump
    to_wake: list[tuple[Walk, Key]] = field(default_factory=list)


class Walk:
    """Control does not pass the calls and traps in `dead_ends`. Jumps to functions in `inlined` are no tail calls."""

    def __init__(
        self, known: Knowledge, entry: int, dead_ends: frozenset[int], inlined: frozenset[int] = frozenset()
    ) -> None:
        self.entry, self.dead_ends = entry, dead_ends
        self.start = Key((), entry)
        self.states: dict[Key, State] = {self.start: transfer.ENTRY_STATE}
        self.steps: dict[Key, Step] = {}
        self.returns = self.returns_by_link = self.is_fragment = self.settled = False
        self.preserved = -1
        self.waiting: list[tuple[Walk, Key]] = []  # calls that go on if this function turns out to return
        self._known, self._inlined = known, inlined
        self._pending, self._queued = [self.start], {self.start}
        self._came_from: dict[Key, Key] = {}
        self._follows: dict[Key, Key] = {}
        self._choices: dict[Key, tuple[int, Key, Key]] = {}

    def requeue(self, key: Key) -> None:
        if key not in self._queued:
            self._queued.add(key)
            heappush(self._pending, key)

    def run(self) -> int | None:
        """Goes on until it is done, or returns the address of a callee that must be walked first."""
        while self._pending:
            key = heappop(self._pending)
            self._queued.remove(key)
            step = self._visit(key, self.states[key])
            if isinstance(step, int):
                self.requeue(key)
                return step
            self.steps[key] = step
        return None

    def reachable(self) -> dict[Key, Step]:
        """Leaves out the steps that only an earlier, less informed visit led to."""
        found, pending = {}, [self.start]
        while pending:
            key = pending.pop()
            if key not in found and key in self.steps:
                step = found[key] = self.steps[key]
                pending += (*step.targets, step.next) if step.next else step.targets
        return found

    def earlier(self, key: Key) -> list[tuple[int, Instruction]]:
        """The instructions on one path to `key`, nearest first."""
        found: list[tuple[int, Instruction]] = []
        while len(found) < _LOOK_BACK and key in self._came_from:
            key = self._came_from[key]
            if instruction := self.steps[key].instruction:
                found.append((key.address, instruction))
        return found

    def _reach(self, source: Key, key: Key, state: State) -> Key:
        if key.tag is Tag.CODE and key.address in self._known.entries and key.address != self.entry:
            callee = self._known.walks.get(key.address)
            if transfer.may_leave(state) and key.address not in self._inlined and not (callee and callee.is_fragment):
                key = Key(key.context, key.address, Tag.TAIL)
        old = self.states.get(key)
        if old is None and key != self.start:
            self._came_from[key] = source
        if (joined := state if old is None else old.join(state)) is not old:
            self.states[key] = joined
            self.requeue(key)
        return key

    def _go_on(self, key: Key, step: Step) -> Step:
        size = step.instruction.size if step.instruction else 0
        step.next = self._reach(key, self._follows.get(key) or Key(key.context, key.address + size), step.after)
        return step

    def _go_to(self, key: Key, step: Step, role: Role, addresses: list[int]) -> Step:
        step.role = role
        step.targets = tuple(self._reach(key, Key(key.context, address), step.after) for address in addresses)
        return step

    def _exit(self, state: State, preserved: int = -1) -> None:
        self.returns_by_link = True
        self.preserved &= transfer.preserved_in(state) & preserved
        if not self.returns:
            self.returns = True
            self._known.to_wake += self.waiting

    def _visit(self, key: Key, state: State) -> Step | int:
        if key.tag is Tag.TAIL:
            return self._call(key, Step(None, state, Role.TAIL_CALL), key.address)
        if key.tag is Tag.CHOICE:
            condition, taken, otherwise = self._choices[key]
            targets = (self._reach(key, taken, state),)
            return Step(None, state, Role.CONDITION, self._reach(key, otherwise, state), targets, condition=condition)
        code = self._known.image.read(key.address, 4)
        instruction = decode(code, key.tag is Tag.PREDICATED)
        if instruction is None or len(self.steps) > _LONGEST_FUNCTION:
            reason = "the function is too long" if instruction else f"unknown instruction {code.hex(' ')}"
            source = key if code else self._came_from.get(key, key)
            problem = Problem(source.address, reason, outside=None if code else key.address)
            return Step(None, state, Role.STOP, problem=problem)
        literal = self._literal(key, instruction.access, state) if instruction.access else None
        value = self._known.image.read(literal.start, literal.size) if literal else None
        if literal and len(value or b"") < literal.size:
            return self._fail(key, Step(instruction, state), "a literal lies outside the image")
        after, change = transfer.step(instruction, key.address, state, value)
        step = Step(instruction, after, literal=literal, stack_change=change)
        if instruction.writes >> SP & 1 and (transfer.depth(after) or 0) < 0:
            return self._fail(key, step, "sp rises above its value at the function's entry", unbalanced=True)
        return self._flow(key, state, step, instruction)

    def _literal(self, key: Key, access: Access, state: State) -> Range | None:
        start = literal_base(key.address) if access.base == PC else None
        if access.size == 8 and not (access.store or access.floating) and access.base in access.registers:
            source = self.steps[self._came_from[key]].instruction if key in self._came_from else None
            if source and source.n == PC and source.d == access.base:  # adr, then ldrd over its result
                start = number_of(state.registers[access.base], Kind.CONSTANT)
        return None if start is None else Range(start, start + access.size).shifted(access.offset)

    def _fail(self, key: Key, step: Step, reason: str, unbalanced: bool = False) -> Step:
        step.role, step.problem = Role.STOP, Problem(key.address, reason, unbalanced)
        return step

    def _flow(self, key: Key, state: State, step: Step, instruction: Instruction) -> Step | int:
        flow, target = instruction.flow, key.address + (instruction.imm or 0)
        if instruction.name in ("bxns", "blxns", "sg"):
            return self._fail(key, step, "a TrustZone transition")
        if instruction.name == "it":
            return self._predicate(key, step, instruction)
        if flow in (Flow.TRAP, Flow.SYSTEM_CALL) and (stops(instruction) or not self._may_pass(key, instruction)):
            step.role = Role.STOP
            return step
        if flow is Flow.JUMP:
            return self._go_to(key, step, Role.JUMP, [target])
        if flow is Flow.BRANCH:
            self._go_to(key, step, Role.BRANCH, [target])
        elif flow is Flow.CALL:
            if table := helper_table(self._known.image, key.address, target, self.earlier(key)):
                step.table = table
                return self._go_to(key, step, Role.SWITCH, table.targets)
            step.role = Role.CALL
            return self._call(key, step, target)
        elif flow is Flow.INDIRECT_CALL:
            step.role, step.after = Role.INDIRECT_CALL, transfer.after_call(state, CALLEE_SAVED)
            if not self._may_pass(key, instruction):
                return step
        elif flow in (Flow.INDIRECT_JUMP, Flow.TABLE):
            return self._indirect_jump(key, state, step, instruction)
        return self._go_on(key, step)

    def _may_pass(self, key: Key, instruction: Instruction) -> bool:
        follower = key.address + instruction.size
        if self._known.image.number(follower, 2) in NOPS:  # padding
            follower += 2
        return key.address not in self.dead_ends and follower not in self._known.literals

    def _predicate(self, key: Key, step: Step, it: Instruction) -> Step:
        block = split_block(self._known.image, key.address, it)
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

    def _call(self, key: Key, step: Step, target: int) -> Step | int:
        if not self._known.image.read(target, 2):
            step.role, step.problem = Role.STOP, Problem(key.address, "a call leaves the image", outside=target)
            return step
        callee = self._known.walks.get(target)
        if callee is None:
            return target
        if callee.is_fragment:
            return self._inline(key, step, callee)
        step.callee = target
        if not callee.returns:
            callee.waiting.append((self, key))
            return step
        preserved = callee.preserved if callee.settled else CALLEE_SAVED
        if step.instruction is None:
            if transfer.balanced(step.after):
                self._exit(step.after, preserved)
            return step
        step.after = transfer.after_call(step.after, preserved)
        return self._go_on(key, step) if self._may_pass(key, step.instruction) else step

    def _inline(self, key: Key, step: Step, fragment: Walk) -> Step:
        """A callee that unwinds its caller's frame is a part of that caller."""
        context = key.context
        if step.instruction is not None:
            registers = list(step.after.registers)
            registers[LR] = Value(Kind.LINK, key.address + 4) if fragment.returns_by_link else None
            step.after = State(tuple(registers), step.after.slots, step.after.switched)
            context += (key.address + 4,) if fragment.returns_by_link else ()
        if len(context) > _DEEPEST_INLINING:
            return self._fail(key, step, "calls to code that unwinds its caller's frame nest too deeply")
        step.role, step.targets = Role.JUMP, (self._reach(key, Key(context, fragment.entry), step.after),)
        return step

    def _indirect_jump(self, key: Key, state: State, step: Step, jump: Instruction) -> Step:
        target = state.registers[jump.m] if jump.name == "bx" else step.after.registers[PC]
        step.after = State((*step.after.registers[:PC], None), step.after.slots, step.after.switched)
        if transfer.is_return_address(target):
            self.returns_by_link = True
            if transfer.depth(step.after) != 0:
                return self._fail(key, step, "sp is not back at its entry value on return", unbalanced=True)
            step.role = Role.RETURN
            self._exit(step.after)
            return step
        if target == NOWHERE:  # `bl main; bx lr`
            step.role = Role.HALT
            return step
        if key.context and number_of(target, Kind.LINK) == key.context[-1]:
            step.role = Role.JUMP
            step.targets = (self._reach(key, Key(key.context[:-1], key.context[-1]), step.after),)
            return step
        previous = self.states[self._came_from[key]] if key in self._came_from else None
        if table := find_table(self._known.image, key.address, jump, state, self.earlier(key), previous):
            step.table = table
            return self._go_to(key, step, Role.SWITCH, table.targets)
        if jump.flow is Flow.TABLE or jump.name == "add":
            return self._fail(key, step, "a jump table of an unknown form")
        if self._known.labels.get(key.address) == []:
            return self._fail(key, step, "a computed jump whose targets cannot be told")
        if key.address in self._known.labels:
            return self._go_to(key, step, Role.COMPUTED, self._known.labels[key.address])
        if transfer.may_leave(step.after) and (transfer.balanced(step.after) or number_of(target, Kind.CONSTANT)):
            step.role = Role.INDIRECT_TAIL_CALL
            if transfer.balanced(step.after):
                self._exit(step.after, CALLEE_SAVED)
            return step
        if state.switched and not jump.access:
            step.role = Role.LONG_JUMP
            return step
        if any(earlier.name == "msr" and earlier.operands.get("k") == PSP for _, earlier in self.earlier(key)):
            return self._fail(key, step, "a context switch, as an RTOS makes")
        return self._fail(key, step, "a jump that is no return, tail call or jump within the function")
