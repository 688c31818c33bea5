"""Follows each path through an old block with the hardened code, until the two are at corresponding places again."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from casehard.isa.instruction import Flow
from casehard.isa.thumb.system import VTOR
from casehard.proving.follower import Follower
from casehard.proving.hints import Hints
from casehard.proving.leader import MOST_PATHS, TRAP_RETURN, End, Leader, Way, destination
from casehard.proving.machine import RETURN, VIOLATION, Machine
from casehard.proving.path import Path, UnsupportedError
from casehard.proving.solver import Solver
from casehard.proving.switches import cases_of, excuse_helper
from casehard.proving.terms import LINK, WORD, Term, Value, make, split, substitute
from casehard.runtime.listing import VIOLATIONS, Role, role_of

_BLOCK, _FUNCTION, _RAW, _STOP, _LOST = "block", "function", "raw", "stop", "lost"
NO_MODEL: dict[str, str] = {  # changes of stack, by the role of the routine that makes them
    Role.LONGJMP: "there is no model of longjmp",
    **dict.fromkeys((Role.TASK_SWITCH, Role.TASK_START, Role.TRAP_STACK), "there is no model of a task switch"),
    "sp": "the original aligns sp or takes it from memory, where the hardened code counts on the size of the frame",
}
_MOST_EXTENSIONS = 4
_SPARE_STEPS, _SPARE_FORKS = 400, 24


class Arrival(NamedTuple):
    """Where a path through the hardened code has stopped: at a block, a function, a return and so on."""

    path: Follower
    kind: str
    value: Value = 0  # an old address, or a pointer


class Meeting(NamedTuple):
    """Both sides at the end of a block. A call by pointer has no `callee`."""

    end: End
    new: Follower
    callee: int | None = None  # the function's new address


class Problem(NamedTuple):
    """A reason why two blocks may differ. With `refutes`, an example proves that they do."""

    reason: str
    tests: list[Value]  # it counts if these can all hold
    refutes: bool


@dataclass
class Outcome:
    """What became of a block's paths. `has_strayed` says that one found no counterpart."""

    meetings: list[Meeting] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    paths: list[Path] = field(default_factory=list)  # of the original
    has_strayed: bool = False

    def absorb(self, other: Outcome) -> None:
        self.meetings += other.meetings
        self.problems += other.problems
        self.paths += other.paths
        self.has_strayed |= other.has_strayed


def _is_site(value: Value) -> bool:
    return isinstance(value, Term) and value.op == "site"


class Lockstep:
    def __init__(self, machine: Machine, hints: Hints, solver: Solver) -> None:
        self._machine, self._hints, self._solver = machine, hints, solver
        self._leader = Leader(machine, hints)

    def block(self, old: Path, new: Follower, depth: int = 0) -> Outcome:
        """Runs an old block, and matches each of its paths with the hardened code."""
        outcome = Outcome()
        try:
            for end in self._leader.ends(old):
                if end.way is Way.JUMP and not self._hints.moved.issuperset(end.path.visited):
                    excuse_helper(end.path)  # one that bounds the index has gone to the default case
                outcome.absorb(self.match(end, new, depth))
                if depth and outcome.has_strayed:
                    break
        except UnsupportedError as error:
            return Outcome([], [Problem(f"in the original, {error}", [], False)], [old], has_strayed=True)
        except RecursionError:
            return Outcome([], [Problem("its values are nested too deeply", [], False)], [old], has_strayed=True)
        return outcome

    def match(self, end: End, new: Follower, depth: int = 0, is_case: bool = False) -> Outcome:
        """Matches one old path. If that fails, it tries the path as a switch, or goes on into the next block."""
        outcome = self._attempt(end, new, is_case)
        if not outcome.has_strayed:
            return outcome
        if end.way is Way.INDIRECT and not is_case and not new.is_case:
            return self._switch(end, new) or outcome
        if end.address is not None and end.path.visited and depth < _MOST_EXTENSIONS:
            # What follows may be shared with another block, or the callee copied in. Then the two meet further on.
            longer = self.block(end.path.fork(), new.behind(end.path, is_case), depth + 1)
            if not longer.has_strayed:
                return longer
        return outcome

    def _switch(self, end: End, new: Follower) -> Outcome | None:
        """Matches each case of a jump through a table. None if the jump is no such switch."""
        cases = cases_of(end, self._hints, self._solver, is_scaled=not self._machine.code_bit)
        if cases is None:
            return None
        outcome = Outcome()
        for path in cases.paths:
            found = self._leader.end_at(path, end.target)
            if found is None and path.pc in self._hints.moved:
                found = End(path, Way.JUMP, path.pc | self._machine.code_bit, path.pc)
            part = self.match(found, new, is_case=True) if found else self.block(path, new.behind(path, True))
            if cases.rest:  # the index may lie beyond the table
                part.problems = [problem._replace(refutes=False) for problem in part.problems]
            if cases.rest is None or part.meetings or part.has_strayed:  # or else the table has ended
                outcome.absorb(part)
        if cases.rest:
            arrivals = self._arrivals(End(cases.rest, Way.STOP, 0), new, False)
            reason = "nothing in this block bounds the index of its switch"
            outcome.problems += [Problem(reason, at.path.tests, False) for at in arrivals if at.kind != VIOLATION]
        outcome.has_strayed |= not outcome.meetings
        return outcome if outcome.meetings or cases.rest is None else None

    def _attempt(self, end: End, start: Follower, is_case: bool) -> Outcome:
        """Follows one old path through the hardened code, and sorts the arrivals into meetings and problems."""
        outcome, arrivals = Outcome(paths=[end.path]), self._arrivals(end, start, is_case)
        survivors = [arrival for arrival in arrivals if arrival.kind != VIOLATION]
        is_null_call = end.way in (Way.CALL, Way.INDIRECT) and end.path.resolve(end.target) in (0, 1)
        is_checked = len(survivors) < len(arrivals) and not is_null_call
        if is_checked and all(self._solver.is_impossible(at.path.tests[len(end.path.known) :]) for at in survivors):
            reason = "a check fails whenever control takes this way"
            outcome.problems.append(Problem(reason, end.path.tests, not self._may_be_forbidden(end.path)))
            return outcome
        for arrival in survivors:
            path = arrival.path
            path.finish()
            meeting = None if arrival.kind == _LOST else self._meeting(end, arrival)
            if meeting and not path.fault:
                outcome.meetings.append(meeting)
            elif len(path.known) == len(end.path.known) or not self._solver.is_impossible(path.tests):
                outcome.has_strayed = True
                outcome.meetings += [meeting] if meeting else []
                outcome.problems.append(self._problem(end, arrival, meeting is not None))
        return outcome

    def _may_be_forbidden(self, path: Path) -> bool:
        """Whether a check may be right to fail: the original uses a system register, a new stack or a null pointer."""
        is_system = any(event.kind.startswith(("msr", "csrr")) for event in path.events)
        if is_system or split(path.registers[path.sp])[0] is not split(path.sps[0][1])[0]:
            return True
        addresses = (event.operands[0] for event in path.events if event.kind.startswith("store"))
        ram = self._hints.manifest.memory.ram
        return any(isinstance(at, int) and not any(at in span for span in ram) for at in addresses)

    def _problem(self, end: End, arrival: Arrival, has_met: bool) -> Problem:
        """Says in words why an arrival does not match the old path."""
        path = arrival.path
        if arrival.kind == _LOST and path.obstacle and (not path.fault or path.obstacle in NO_MODEL.values()):
            return Problem(path.obstacle, path.tests, False)
        if arrival.kind == _STOP and len(path.visited) == 1 and path.visited[0] not in self._hints.labels:
            return Problem("the hardened code traps here, as the call before is taken not to return", path.tests, False)
        if any(event.operands[:1] == (VTOR,) for event in end.path.events) and self._machine.code_bit:
            return Problem("the hardened image keeps the firmware's value of VTOR in memory", path.tests, False)
        if has_met:
            return Problem(path.fault or "", path.tests, True)
        if end.way is Way.INDIRECT:
            return Problem("the targets of its indirect jump are not known", path.tests, False)
        goals = {Way.RETURN: "return", Way.STOP: "stop", Way.CALL: "make the call", Way.JUMP: "go on"}
        place = "" if end.address is None else f" to {end.address:#010x}"
        return Problem(f"it does not {goals[end.way]}{place} as the original does", path.tests, True)

    def _meeting(self, end: End, arrival: Arrival) -> Meeting | None:
        """The meeting of the two sides, if the hardened code has arrived where the original's path ends."""
        (path, kind, value), machine = arrival, self._machine
        if kind == _BLOCK and isinstance(value, int):
            if end.way is Way.INDIRECT:
                path.doubts.append(("the target of the jump", make("and", end.target, WORD - 1), value))
            return Meeting(End(end.path, Way.JUMP, end.target, value), path)
        if kind == _STOP and end.path.events and end.path.events[-1].kind == "ebreak":  # a compiler's trap
            return Meeting(End(end.path, Way.STOP, 0), path)
        if kind in (RETURN, _STOP):
            return Meeting(end, path) if end.way is (Way.RETURN if kind == RETURN else Way.STOP) else None
        is_call = _is_site(path.registers[machine.link])
        if end.way in (Way.RETURN, Way.STOP) or (end.way is Way.CALL and not is_call):
            return None
        if kind == _RAW and "cfi" in self._hints.manifest.passes and not isinstance(path.resolve(value), int):
            return None
        if end.way is Way.JUMP and kind == _FUNCTION and value != end.target:
            return None
        if end.way is Way.INDIRECT and not is_call and path.registers[machine.link] is not LINK:
            return None
        pointers = [make("and", pointer, WORD - 1 + machine.code_bit) for pointer in (end.target, value)]
        if pointers[0] != pointers[1]:
            path.doubts.append(("the function that is called", pointers[0], pointers[1]))
        return Meeting(end, path, path.pc if kind == _FUNCTION else None)

    def _arrivals(self, end: End, start: Follower, is_case: bool) -> list[Arrival]:
        """Follows an old path through the hardened code, with every fork that its added tests cause."""
        first = start.behind(end.path, is_case or start.is_case)
        pending: list[Follower] = first.forks
        found: list[Arrival] = []
        pending.append(first)
        is_by_pointer = end.way is Way.INDIRECT or (end.way is Way.CALL and end.address is None)
        most = MOST_PATHS if is_by_pointer else _SPARE_FORKS + len(end.path.events) * 8
        while pending:
            path = pending.pop()
            try:
                if len(found) > most:
                    return [*found, *(self._give_up(other, "it has too many paths") for other in (path, *pending))]
                found.append(self._follow(end, path))
            except UnsupportedError as error:
                found.append(self._give_up(path, str(error)))
        return found

    def _give_up(self, path: Follower, obstacle: str) -> Arrival:
        path.obstacle = obstacle
        return Arrival(path, _LOST)

    def _follow(self, end: End, path: Follower) -> Arrival:
        """Steps one path through the hardened code until it arrives somewhere, or is lost."""
        machine, hints, faults, states = self._machine, self._hints, 0, set[Hashable]()
        for _ in range(_SPARE_STEPS + 40 * len(end.path.visited) - len(path.visited)):
            if not path.predicates and (arrival := self._has_arrived(end, path)):
                return arrival
            step = self._routine(path) if path.pc in hints.routines else None
            if step is None and machine.decode(hints.hardened, path.pc, bool(path.predicates)) is None:
                path.fault = path.fault or f"it runs into {path.pc:#010x}, where no instruction lies"
                return Arrival(path, _LOST)
            flow, target = step or machine.step(path)
            if isinstance(flow, str):
                return Arrival(path, flow, target)
            if flow is Flow.TRAP:
                return Arrival(path, _STOP)
            if flow is Flow.NEXT and isinstance(target, int):
                path.pc = target & ~1
                continue
            if target in (LINK, TRAP_RETURN) and flow is Flow.JUMP:
                return Arrival(path, RETURN if target is end.target else _LOST)
            address = destination(machine, path, target)
            if address is None or (end.address is None and path.resolve(end.target) == address | machine.code_bit):
                return Arrival(path, _RAW, target)
            if step is None and address <= path.pc:
                if (state := (address, path.cursor, *path.registers, *path.slots.values())) in states:
                    break  # it loops for ever
                states.add(state)
            path.pc, faults = address, faults + bool(path.fault)
            if faults > 8 or len(path.known) > len(end.path.known) + _SPARE_FORKS:
                break
        else:
            path.obstacle = None if path.fault or self._has_left(end, path) else "it is too long"
        return Arrival(path, _LOST)

    def _has_left(self, end: End, path: Follower) -> bool:
        """Whether the hardened path has run code that stands for none of the old path's."""
        return any(old not in end.path.visited for new in path.visited for old in self._hints.labels.get(new, ()))

    def _routine(self, path: Follower) -> tuple[str | Flow, Value] | None:
        """What the added routine at pc stands for. None for one that is run like any other code."""
        name, offset = self._hints.routines[path.pc]
        role = role_of(name)
        if role in VIOLATIONS:
            return VIOLATION, 0
        if role is not None and role in NO_MODEL:
            raise UnsupportedError(NO_MODEL[role])
        if role is Role.BOOT:
            return Flow.JUMP, self._hints.symbols.get("firmware_reset", 0) | self._machine.code_bit
        return self._machine.routine(path, name, offset)

    def _has_arrived(self, end: End, path: Follower) -> Arrival | None:
        """The arrival, if the hardened path is now at a place that may stand for the old path's end."""
        hints, old = self._hints, end.path
        # With no step taken, the original must have gone forward: a loop of such blocks would prove nothing.
        if not path.visited and old.visited and (end.address is None or end.address <= old.visited[0]):
            return None
        if (owner := hints.entries.get(path.pc)) is not None:
            is_called = _is_site(path.registers[self._machine.link]) and bool(path.visited)
            is_guessed = end.way is Way.INDIRECT and len(path.known) > len(old.known)
            if is_called or is_guessed or (end.way is Way.JUMP and owner == end.address):
                return Arrival(path, _FUNCTION, owner | self._machine.code_bit)
        if end.way is Way.JUMP and old.visited and end.address is not None:
            if self._is_at(end.address, old, path):
                return Arrival(path, _BLOCK, end.address)
        elif end.way is Way.INDIRECT and path.pc in hints.labels and len(path.known) > len(old.known):
            return self._computed_target(end, path)
        return None

    def _is_at(self, goal: int, old: Path, path: Follower) -> bool:
        """Whether the hardened path is at the new form of the old address `goal`."""
        hints = self._hints
        if goal in hints.old_entries and (found := self._machine.decode(hints.hardened, path.pc)):
            is_direct = found.flow in (Flow.CALL, Flow.JUMP)
            if is_direct and hints.entries.get(path.pc + (found.imm or 0)) == goal:  # what stands for a tail call
                return False
        if goal in hints.labels.get(path.pc, ()):  # the original may have run through it on its way
            return sum(goal in hints.labels.get(at, ()) for at in path.visited) >= old.visited.count(goal)
        # A handler's first instruction has its place in the map before the code that enters the dispatcher.
        has_looped = goal in hints.old_entries and bool(path.visited) and path.pc <= path.visited[-1]
        return has_looped and hints.origin(path.pc) == goal and path.pc not in hints.routines

    def _computed_target(self, end: End, path: Follower) -> Arrival | None:
        """The arrival at one target of a computed jump.

        The hardened code finds the target of a computed jump by comparing it with each that it may be.
        """
        test, outcome = next(reversed(path.known.items()))
        target = end.target
        base, offset = split(target.args[0] if isinstance(target, Term) and target.op == "or" else target)
        for label in self._hints.labels[path.pc] if outcome and test.op == "eq" else ():
            if base and substitute(test, {base: (label | self._machine.code_bit) - offset & WORD}) == 1:
                return Arrival(path, _BLOCK, label)
        return None
