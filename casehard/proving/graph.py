"""Walks both images from their entries, as a graph whose nodes pair an old block with its new form."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import count

from casehard.isa.instruction import Flow
from casehard.proving.facts import Facts
from casehard.proving.follower import Follower
from casehard.proving.hints import Hints
from casehard.proving.leader import TRAP_RETURN, End, Way
from casehard.proving.lockstep import NO_MODEL, Lockstep, Meeting, Problem
from casehard.proving.machine import Machine
from casehard.proving.path import Path
from casehard.proving.solver import Solver
from casehard.proving.terms import ENTRY_SP, LINK, Term, Value, reads, split


class Start(Enum):
    """What the original does at a node."""

    BLOCK = auto()
    PIN = auto()  # it is at a function's entry, and the hardened image at a pin or vector
    RETURNED = auto()  # its tail call has returned, where the hardened code made a call
    GONE = auto()  # the same, but it left its frame behind, so the callee must not return


@dataclass(eq=False)
class Function:
    """A function's old and new entries, and what its callers need to know of it."""

    old: int
    new: int
    entry: Pair = field(init=False)
    returns: bool = False
    writes: int = 0  # on either side, with its callees that return
    callers: dict[Pair, None] = field(default_factory=dict)
    live_at_exit: int = 0


@dataclass(eq=False)
class Edge:
    """One way out of a pair. `way` is JUMP, CALL, RETURN or STOP, or INDIRECT for any tail call."""

    way: Way
    old: list[Value]
    new: list[Value]
    tests: list[Value]
    doubts: list[tuple[str, Value, Value]]
    uses: int  # the registers that the original's tests and effects depend on
    writes: int
    by_pointer: bool  # in the original, which then keeps to the calling convention
    is_foreign: bool = False  # a direct call of code that is not followed, and may use fewer than all arguments
    has_unknown_target: bool = False  # in the original, whichever function the hardened code has matched it with
    callee: Function | None = None
    place: tuple[Start, int, int] | None = None  # where both go on
    facts: Facts | None = None
    target: Pair | None = None


@dataclass(eq=False)
class Pair:
    """A node of the graph: a block of the original, and the hardened code that stands for it."""

    function: Function
    start: Start
    old: int
    new: int
    facts: Facts
    edges: list[Edge] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    visited: set[int] = field(default_factory=set)
    constants: set[tuple[int, int]] = field(default_factory=set)
    is_queued: bool = False
    live: int = 0


class Graph:
    def __init__(self, machine: Machine, hints: Hints, solver: Solver) -> None:
        self._machine, self._hints, self._lockstep = machine, hints, Lockstep(machine, hints, solver)
        self.functions: dict[tuple[Start, int, int], Function] = {}
        self._pairs: dict[Hashable, Pair] = {}
        self._queue: list[tuple[int, int, int, Pair]] = []
        self._changed: dict[Function, None] = {}
        self._serials = count()

    def function(self, old: int, new: int, start: Start = Start.BLOCK) -> Function:
        """The function with these entries. A new one is queued to be explored."""
        if (start, old, new) not in self.functions:
            function = self.functions[start, old, new] = Function(old, new)
            function.entry = Pair(function, start, old, new, Facts.at_entry(self._machine.sp, self._machine.link))
            self._enqueue(function.entry)
        return self.functions[start, old, new]

    def explore(self, progress: Callable[[int], None]) -> list[Pair]:
        """Returns the pairs that can be reached once the facts hold on every edge."""
        while self._queue or self._changed:
            if self._changed:
                for caller in list(self._changed.popitem()[0].callers):
                    self._link(caller)
                continue
            pair = heapq.heappop(self._queue)[-1]
            pair.is_queued = False
            self._run(pair)
            self._link(pair)
            progress(len(self._pairs))
        reached = {function.entry: None for function in self.functions.values()}
        pending = list(reached)
        while pending:
            for edge in pending.pop().edges:
                if edge.target and edge.target not in reached:
                    reached[edge.target] = None
                    pending.append(edge.target)
        return list(reached)

    def _enqueue(self, pair: Pair) -> None:
        if not pair.is_queued:
            pair.is_queued = True
            heapq.heappush(self._queue, (pair.function.old, pair.old, next(self._serials), pair))

    def _run(self, pair: Pair) -> None:
        """Runs both sides of a pair from its facts, and notes its edges and problems."""
        machine, hints, facts = self._machine, self._hints, pair.facts
        olds, news = facts.values(len(machine.names))
        old = Path(hints, machine.sp, pair.old, olds.copy(), facts.old_slots)
        new = Follower(hints, machine.sp, pair.new, news.copy(), facts.new_slots)
        if pair.start is Start.GONE:
            pair.problems = [Problem("it jumps with a frame of its own to a function that returns", [], False)]
            return
        if pair.start is Start.BLOCK:
            outcome = self._lockstep.block(old, new)
        elif pair.start is Start.PIN:
            outcome = self._lockstep.match(End(old, Way.JUMP, pair.old | machine.code_bit, pair.old), new)
        else:
            outcome = self._lockstep.match(End(old, Way.RETURN, LINK), new)
        pair.problems = outcome.problems
        pair.edges = [self._edge(pair, meeting, olds, news) for meeting in outcome.meetings]
        for edge in pair.edges:
            if split(edge.new[machine.sp])[0] is ENTRY_SP is not split(edge.old[machine.sp])[0]:
                pair.problems.insert(0, Problem(NO_MODEL["sp"], edge.tests, False))
        pair.visited = {address for path in outcome.paths for address in path.visited}
        pair.constants = {span for path in outcome.paths for span in path.constants}

    def _edge(self, pair: Pair, meeting: Meeting, olds: list[Value], news: list[Value]) -> Edge:
        """The edge for one meeting of the two sides. `olds` and `news` are the registers at the pair's start."""
        (old, way, target, address), new, callee = meeting
        machine = self._machine
        operands = (operand for event in old.events if not event.is_optional for operand in event.operands)
        uses = reads([target, *old.known, *operands])
        changes = enumerate(zip(olds, old.registers, news, new.registers, strict=True))
        writes = sum(1 << number for number, (a, b, c, d) in changes if a != b or c != d)
        by_pointer = address is None or pair.start is Start.PIN or self._is_by_register(old)
        edge = Edge(way, old.registers, new.registers, new.tests, new.doubts, uses, writes, by_pointer)
        edge.is_foreign = address is None and isinstance(target, int) and way is not Way.STOP
        edge.has_unknown_target = address is None
        old_link, new_link = old.registers[machine.link], new.registers[machine.link]
        is_level = old.registers[machine.sp] is ENTRY_SP
        is_balanced, site = is_level and old_link is LINK, _site(new_link)
        if way is Way.CALL and site is not None and (back := _site(old_link)) is not None:
            edge.place = Start.BLOCK, back, site
        elif way in (Way.JUMP, Way.INDIRECT):
            leaves = way is Way.INDIRECT or callee is not None or new.pc in self._hints.routines
            if leaves and site is not None:
                edge.way, edge.place = Way.CALL, (Start.RETURNED if is_balanced else Start.GONE, pair.old, site)
            elif leaves and is_balanced and new_link is LINK:
                edge.way = Way.INDIRECT
            elif address is not None and new.pc not in self._hints.routines:
                edge.place, callee = (Start.BLOCK, address, new.pc), None
            else:
                edge.way = Way.STOP
                pair.problems.append(Problem("it leaves by a pointer with a frame of its own", new.tests, False))
        elif way is Way.RETURN and target is TRAP_RETURN:
            edge.way, edge.uses = Way.STOP, uses | reads(old.registers)
            edge.doubts += [trio for trio in zip(machine.names, edge.old, edge.new, strict=True) if trio[1] != trio[2]]
        elif way is Way.RETURN and not is_level:
            pair.problems.append(Problem("it returns with another sp than it was called with", new.tests, False))
        if callee is not None:
            edge.callee = self.function(self._hints.entries[callee], callee)
        if edge.place:
            edge.facts = Facts.after(old, new, edge.way is Way.CALL)
        return edge

    def _is_by_register(self, old: Path) -> bool:
        """Whether the path ends in a call through a register that holds a constant, other than RISC-V's far call."""
        *before, last = [None, *(self._machine.decode(old.image, address) for address in old.visited[-2:])]
        is_indirect = last is not None and last.flow in (Flow.INDIRECT_CALL, Flow.INDIRECT_JUMP)
        return is_indirect and not any(other and other.name == "auipc" for other in before)

    def _link(self, pair: Pair) -> None:
        """Leads a pair's edges to their targets. If its function's summary changes, the callers are linked again."""
        function, machine = pair.function, self._machine
        returns, writes = function.returns, function.writes
        for edge in pair.edges:
            callee, facts = edge.callee, edge.facts
            is_call = edge.way in (Way.CALL, Way.INDIRECT)
            clobbered = (callee.writes if callee else ~0) if is_call else 0
            if callee:
                callee.callers[pair] = None
                if not callee.returns:
                    continue
            writes |= edge.writes | clobbered
            returns |= edge.way in (Way.RETURN, Way.INDIRECT)
            # A call by pointer does not come back if the original's own frame shows that it expects no return.
            if edge.place and facts and (callee or not is_call or edge.place[0] is not Start.GONE):
                if is_call:
                    facts = facts.across_call(machine.preserved, ~clobbered & ~(1 << machine.link))
                edge.target = self._reach(function, edge.place, facts)
        if (returns, writes) != (function.returns, function.writes):
            function.returns, function.writes = returns, writes
            self._changed[function] = None

    def _reach(self, function: Function, place: tuple[Start, int, int], facts: Facts) -> Pair:
        """The pair at a place. It is queued again if the new facts weaken those that it had."""
        key = function, place, facts.sites
        if (pair := self._pairs.get(key)) is None:
            pair = self._pairs[key] = Pair(function, *place, facts)
            self._enqueue(pair)
        elif (joined := pair.facts.joined(facts)) != pair.facts:
            pair.facts = joined
            self._enqueue(pair)
        return pair


def _site(value: Value) -> int | None:
    """The address that a value returns to, if it is the return address of a known call."""
    return value.args[0] & ~1 if isinstance(value, Term) and value.op == "site" else None
