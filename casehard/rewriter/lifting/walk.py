"""Follows one function from its entry, decoding it and working out what its registers hold."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from heapq import heappop, heappush
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from casehard.image.image import Image
from casehard.isa.instruction import Access, Flow, Instruction
from casehard.model.evidence import Evidence
from casehard.model.exempt import ExemptCode
from casehard.model.ranges import Range
from casehard.rewriter.program import Role, StackChange, Table
from casehard.rewriter.values import NOWHERE, Kind, State, Value, number_of

if TYPE_CHECKING:
    from casehard.rewriter.lifting.dialect import Dialect

DEEPEST_INLINING = 2
_LOOK_BACK = 12
FIRST_CODE = 0x40  # behind the shortest vector table; a smaller pointer is a null with an offset, or a flag
LONGEST_FUNCTION = 250_000  # instructions
MOST_CASES = 4096  # of a switch
LABEL_REACH = 1 << 10  # how far behind the known code a constant may still be one of the function's labels
_FUNCTION_REACH = 1 << 17


class Tag(IntEnum):
    """Tells apart the steps at one address."""

    CHOICE = 0  # the test of an IT block's condition
    PREDICATED = 1  # a member of an IT block
    CODE = 2
    TAIL = 3  # a tail call to the function at that address


class Key(NamedTuple):
    """Names a step of a walk."""

    context: tuple[int, ...]  # the return addresses of the fragments being inlined
    address: int
    tag: Tag = Tag.CODE


@dataclass(frozen=True)
class Problem:
    """Why a walk could not go on."""

    address: int
    reason: str
    unbalanced: bool = False  # it would make sense as a part of its caller
    outside: int | None = None  # where control would leave the image


class Substitute(NamedTuple):
    """What the rewritten function runs in place of an instruction: another, or none."""

    instruction: Instruction | None
    literal: bytes | None = None  # what that one loads


@dataclass(slots=True)
class Step:
    """What a walk has found out about one instruction. It becomes a `Node` of the program."""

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
    substitute: Substitute | None = None
    known_target: int | None = None  # of a call through a register that holds a constant

    @property
    def access(self) -> Access | None:
        return self.instruction.access if self.instruction else None


@dataclass
class Knowledge:
    """What all walks share."""

    image: Image
    dialect: Dialect
    entries: set[int] = field(default_factory=set)
    walks: dict[int, Walk] = field(default_factory=dict)
    literals: set[int] = field(default_factory=set)  # halfwords that some instruction loads
    data_in_code: set[int] = field(default_factory=set)  # halfwords of strings and such, which stay where they are
    labels: dict[int, list[int]] = field(default_factory=dict)  # the targets of each computed jump
    to_wake: list[tuple[Walk, Key]] = field(default_factory=list)
    exempt: ExemptCode = field(default_factory=ExemptCode)
    evidence: Evidence = field(default_factory=Evidence)

    def is_function(self, address: int) -> bool:
        """Returns whether a function starts here, as opposed to a fragment that is copied into its callers."""
        return address in self.entries and not (address in self.walks and self.walks[address].is_fragment)

    def end_after(self, address: int) -> int:
        """Returns the furthest that the function which holds this address can extend."""
        return min((entry for entry in self.entries if entry > address), default=address + _FUNCTION_REACH)


class Walk(ABC):
    """Follows the code of one function. An instruction set supplies `_execute`.

    Control does not pass the calls and traps in `dead_ends`. Jumps to functions in `inlined` are no tail calls.
    """

    def __init__(
        self, known: Knowledge, entry: int, dead_ends: frozenset[int], inlined: frozenset[int] = frozenset()
    ) -> None:
        self.entry, self.dead_ends = entry, dead_ends
        self.start = Key((), entry)
        self.states: dict[Key, State] = {self.start: known.dialect.entry_state}
        self.steps: dict[Key, Step] = {}
        self.returns = self.returns_by_link = self.is_fragment = self.settled = False
        self.preserved = -1
        self.results: dict[int, int] | None = None  # by register, the constants that it returns on every path
        self.returns_on_new_stack = False
        self.stack_areas: list[Range] = []
        self.waiting: list[tuple[Walk, Key]] = []  # calls that go on if this function turns out to return
        self._known, self._inlined, self.frames = known, inlined, known.dialect.frames
        self._pending, self._queued = [self.start], {self.start}
        self._came_from: dict[Key, Key] = {}
        self._follows: dict[Key, Key] = {}
        self._wants_results = False  # only start-up code does, which is told by a callee where its stack lies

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
        """Returns the steps, without those that only an earlier, less informed visit led to."""
        found, pending = {}, [self.start]
        while pending:
            key = pending.pop()
            if key not in found and key in self.steps:
                step = found[key] = self.steps[key]
                pending += (*step.targets, step.next) if step.next else step.targets
        return found

    def earlier(self, key: Key, most: int = _LOOK_BACK) -> list[tuple[int, Instruction]]:
        """Returns the instructions on one path to `key` with their addresses, nearest first."""
        return [(source.address, instruction) for source, instruction in islice(self._executed_before(key), most)]

    def _executed_before(self, key: Key) -> Iterator[tuple[Key, Instruction]]:
        return ((source, found) for source in self.earlier_keys(key) if (found := self.steps[source].instruction))

    def earlier_keys(self, key: Key) -> Iterator[Key]:
        """Yields the steps on one path to `key`, nearest first."""
        while key in self._came_from:
            yield (key := self._came_from[key])

    def _is_external(self, address: int) -> bool:
        return bool(self._known.exempt.external) and self._known.exempt.is_external(address)

    def _reach(self, source: Key, key: Key, state: State) -> Key:
        """Notes that control comes to `key` in this state. Returns the key, or that of the tail call it makes."""
        is_entry = key.address in self._known.entries or self._is_external(key.address)
        if is_entry and key.tag is Tag.CODE and key.address != self.entry:
            callee = self._known.walks.get(key.address)
            is_inlined = key.address in self._inlined or (callee and callee.is_fragment)
            if self.frames.may_leave(state) and not is_inlined:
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
        """Notes that the function returns. `preserved` holds the registers that a tail-called one leaves alone."""
        constants = {
            register: value.number
            for register, value in enumerate(state.registers)
            if value is not None and value.kind is Kind.CONSTANT and preserved >> register & 1
        }
        self.results = constants if self.results is None else dict(constants.items() & self.results.items())
        self.returns_by_link = True
        self.preserved &= self.frames.preserved_in(state) & preserved
        if not self.returns:
            self.returns = True
            self._known.to_wake += self.waiting

    def _as_return(self, key: Key, step: Step, target: Value | None) -> Step | None:
        """Completes an indirect jump that returns from the function or from a fragment. Returns None for any other."""
        if self.frames.is_return_address(target):
            self.returns_by_link = True
            if self.frames.depth(step.after) != 0:
                return self._fail(key, step, "sp is not back at its entry value on return", unbalanced=True)
            step.role = Role.RETURN
            self._exit(step.after)
        elif target == NOWHERE:  # `bl main; bx lr`
            step.role = Role.HALT
        elif key.context and number_of(target, Kind.LINK) == key.context[-1]:
            step.role = Role.JUMP
            step.targets = (self._reach(key, Key(key.context[:-1], key.context[-1]), step.after),)
        else:
            return None
        return step

    def _visit(self, key: Key, state: State) -> Step | int:
        if key.tag is Tag.TAIL:
            return self._call(key, Step(None, state, Role.TAIL_CALL), key.address)
        if key == self.start and self._is_external(key.address):  # as unknown as the target of a pointer
            self._exit(state, self.frames.callee_saved)
            return Step(None, state, Role.INDIRECT_TAIL_CALL)
        return self._execute(key, state)

    @abstractmethod
    def _execute(self, key: Key, state: State) -> Step | int:
        """Returns the step at `key`, or the address of a callee that must be walked first."""

    def _cannot_go_on(self, key: Key, state: State, instruction: Instruction | None) -> Step:
        code = self._known.image.read(key.address, 4)
        too_long = f"the function has more than {LONGEST_FUNCTION:,} instructions"
        reason = too_long if instruction else f"unknown instruction {code.hex(' ')}"
        source = key if code else self._came_from.get(key, key)
        problem = Problem(source.address, reason, outside=None if code else key.address)
        return Step(None, state, Role.STOP, problem=problem)

    def _fail(self, key: Key, step: Step, reason: str, unbalanced: bool = False) -> Step:
        step.role, step.problem = Role.STOP, Problem(key.address, reason, unbalanced)
        return step

    def _may_pass(self, key: Key, instruction: Instruction) -> bool:
        """Returns whether control may go on behind this call or trap."""
        follower = key.address + instruction.size
        if self._known.image.number(follower, 2) in self._known.dialect.nops:  # padding
            follower += 2
        return key.address not in self.dead_ends and follower not in self._known.literals

    def _call(self, key: Key, step: Step, target: int) -> Step | int:
        """Completes a direct call or tail call, or returns the callee's address if that must be walked first."""
        if not self._known.image.read(target, 2) and not self._is_external(target):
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
        preserved = callee.preserved if callee.settled else self.frames.callee_saved
        if step.instruction is None:
            if self.frames.balanced(step.after):
                self._exit(step.after, preserved)
            return step
        step.after = self.frames.after_call(step.after, preserved)
        if self._wants_results and callee.settled and callee.results:
            for register, number in callee.results.items():
                step.after = step.after.with_register(register, Value(Kind.CONSTANT, number, False))
        return self._go_on(key, step) if self._may_pass(key, step.instruction) else step

    def _function_at(self, pointer: Value | None) -> int | None:
        """Returns where a pointer leads, if it is a constant and that lies in the image."""
        code_bit = self._known.dialect.code_bit
        if pointer is None or pointer.kind is not Kind.CONSTANT or pointer.number & 1 != code_bit:
            return None
        target = pointer.number - code_bit
        return target if target >= FIRST_CODE and self._known.image.read(target, 2) else None

    def _may_come_back(self, key: Key, step: Step, target: int | None) -> bool:
        """Returns whether a call through a pointer may return. A known target has been walked already."""
        if target is None or (callee := self._known.walks[target]).is_fragment:
            return True
        step.known_target = target
        if not callee.returns:
            callee.waiting.append((self, key))
        return callee.returns

    def _inline(self, key: Key, step: Step, fragment: Walk) -> Step:
        """Goes on in a callee that unwinds its caller's frame, as a part of that caller."""
        context = key.context
        if step.instruction is not None:
            back = key.address + step.instruction.size
            link = Value(Kind.LINK, back) if fragment.returns_by_link else None
            step.after = step.after.with_register(self.frames.link, link)
            context += (back,) if link else ()
        if len(context) > DEEPEST_INLINING:
            return self._fail(key, step, "calls to code that unwinds its caller's frame nest too deeply")
        step.role, step.targets = Role.JUMP, (self._reach(key, Key(context, fragment.entry), step.after),)
        return step


@dataclass
class Body:
    """A finished walk."""

    walk: Walk
    steps: dict[Key, Step]
    problems: list[Problem]

    def callees(self) -> set[int]:
        return {step.callee for step in self.steps.values() if step.callee is not None} | self.known_targets()

    def tail_callees(self) -> set[int]:
        return {step.callee for step in self.steps.values() if step.role is Role.TAIL_CALL and step.callee is not None}

    def known_targets(self) -> set[int]:
        return {step.known_target for step in self.steps.values() if step.known_target is not None}

    def switch_helpers(self) -> set[int]:
        """Returns the functions that it calls to jump through a table. The new jump does without them."""
        calls = ((key, step.instruction) for key, step in self.steps.items() if step.table and step.instruction)
        return {key.address + (call.imm or 0) for key, call in calls if call.flow is Flow.CALL}

    def instructions(self) -> Iterator[tuple[int, int, int | None]]:
        """Yields each instruction's address and size, and the frame's depth before it."""
        for key, step in self.steps.items():
            if step.instruction:
                yield key.address, step.instruction.size, self.walk.frames.depth(self.walk.states[key])
