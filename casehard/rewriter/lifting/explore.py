"""Runs the walks: callees before callers, repairs, and trial walks that can be taken back."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable

from casehard.image.image import Image
from casehard.model.evidence import Evidence
from casehard.model.exempt import ExemptCode
from casehard.rewriter.lifting import repair
from casehard.rewriter.lifting.dialect import Dialect
from casehard.rewriter.lifting.walk import Body, Key, Knowledge, Step, Tag, Walk
from casehard.rewriter.program import CALLS, Role

_MOST_ROUNDS = 8


class Explorer:
    """Holds the functions that have been walked so far, and the bytes that they cover."""

    def __init__(
        self, image: Image, dialect: Dialect, exempt: ExemptCode | None = None, evidence: Evidence | None = None
    ) -> None:
        self.known = Knowledge(image, dialect, exempt=exempt or ExemptCode(), evidence=evidence or Evidence())
        self._dialect = dialect
        self.bodies: dict[int, Body] = {}
        self.starts: dict[int, int | None] = {}  # where instructions start, and the frame's depth there
        self.code: set[int] = set()  # every halfword of them
        self._fresh: dict[int, Body] = {}

    def _start(self, entry: int, dead_ends: frozenset[int] = frozenset()) -> Walk:
        walk, old = self._dialect.walk(self.known, entry, dead_ends), self.known.walks.get(entry)
        walk.waiting = old.waiting if old and not old.returns else []
        self.known.entries.add(entry)
        self.known.walks[entry] = walk
        return walk

    def _finish(self, walk: Walk) -> Body | Walk:
        """Returns the finished body, or another walk to make with what was learnt."""
        steps = walk.reachable()
        if labels := self._dialect.find_labels(self.known, walk, steps):
            self.known.labels.update(labels)
            return self._start(walk.entry, walk.dead_ends)
        problems = repair.problems_of(steps)
        walk.is_fragment = walk.returns_on_new_stack or repair.unwinds_callers_frame(walk, problems)
        if problems and not walk.is_fragment:
            if (dead_end := repair.find_dead_end(self.known, walk, steps, problems)) is not None:
                return self._start(walk.entry, walk.dead_ends | {dead_end})
            walk.is_fragment = not walk.dead_ends and all(problem.unbalanced for problem in problems.values())
        walk.settled = True
        walk.preserved &= walk.frames.callee_saved if problems and not walk.is_fragment else -1
        if problems and not walk.returns:  # its callers still deserve a look
            walk.returns = True
            self.known.to_wake += walk.waiting
        return Body(walk, steps, [problems[key] for key in sorted(problems)])

    def _drive(self, first: Walk) -> None:
        """Runs a walk to its end, with those of its callees, and of callers that waited for them to return."""
        stack = [first]
        while stack:
            walk = stack[-1]
            if (callee := walk.run()) is not None:
                stack.append(self._start(callee))
            elif isinstance(outcome := self._finish(walk), Walk):
                stack[-1] = outcome
            else:
                self._fresh[stack.pop().entry] = outcome
            while self.known.to_wake:
                caller, key = self.known.to_wake.pop()
                if self.known.walks.get(caller.entry) is caller:
                    caller.requeue(key)
                    stack += [] if caller in stack else [caller]

    def _commit(self) -> None:
        """Adds the functions that were just walked to the known ones."""
        for entry, body in self._fresh.items():
            self.bodies[entry] = body
            self.known.literals |= repair.literal_halfwords(body.steps)
            for span in self._dialect.data_in_code(self.known.image, body.steps):
                self.known.data_in_code.update(range(span.start, span.end, 2))
            for address, size, frame in body.instructions():
                if address not in self.starts or not body.walk.is_fragment:
                    self.starts[address] = frame
                self.code.update(range(address, address + size, 2))
        self._fresh = {}

    def add(self, entry: int) -> None:
        self._drive(self._start(entry))
        self._commit()

    def attempt(self, entry: int, acceptable: Callable[[dict[int, Body]], bool]) -> dict[int, Body]:
        """Walks from a guess, and keeps the new functions only if they pass. Returns them either way."""
        labels = dict(self.known.labels)
        self._drive(self._start(entry))
        fresh = self._fresh
        if acceptable(fresh):
            self._commit()
            return fresh
        for address in fresh.keys() - self.bodies.keys():
            self.known.entries.remove(address)
            del self.known.walks[address]
        self.known.labels, self._fresh = labels, {}
        return fresh

    def variant(self, entry: int, inlined: frozenset[int]) -> Body:
        """Walks a known function again, and takes in the functions in `inlined` that it jumps to."""
        dead_ends = frozenset[int]().union(*(self.bodies[address].walk.dead_ends for address in {entry, *inlined}))
        walk = self._dialect.walk(self.known, entry, dead_ends, inlined)
        while (callee := walk.run()) is not None:
            self.add(callee)
        steps = walk.reachable()
        return Body(walk, steps, list(repair.problems_of(steps).values()))

    def _leaves_function(self, key: Key, step: Step, entries: list[int]) -> bool:
        """Returns whether a jump is a tail call.

        It is one if it is wider than an assembler would pick, or passes an entry on its way to code of its own.
        """
        target = step.targets[0]
        if step.instruction and self._dialect.is_left_to_linker(step.instruction):
            return True
        position = bisect_right(entries, target.address)
        host = self.bodies.get(entries[position - 1]) if position else None
        return position != bisect_right(entries, key.address) and not (host and target in host.steps)

    def _tail_called(self) -> set[int]:
        """Returns the targets of jumps that look like tail calls, and are not yet known as functions."""
        entries = sorted(self.known.entries)
        found = {
            step.targets[0].address
            for body in self.bodies.values()
            for key, step in body.steps.items()
            if step.role in (Role.JUMP, Role.BRANCH)
            and step.instruction
            and self._dialect.may_be_tail_call(step.instruction)
            if step.targets[0].tag is Tag.CODE and body.walk.frames.may_leave(body.walk.states[step.targets[0]])
            if self._leaves_function(key, step, entries)
        }
        return found - self.known.entries

    def _outdated(self, entry: int, body: Body) -> bool:
        """Returns whether the body was walked before something was known that would change it."""
        known = self.known
        for key, step in body.steps.items():
            if key.address in known.entries and key.address != entry and key.tag is Tag.CODE:
                if body.walk.frames.may_leave(body.walk.states[key]) and not known.walks[key.address].is_fragment:
                    return True
            elif step.next and step.next.address in known.literals and step.role in CALLS:
                return True
        return any(known.walks[callee].is_fragment for callee in body.callees())

    def settle(self) -> None:
        """Walks again what was walked before a neighbour was known."""
        for _ in range(_MOST_ROUNDS):
            for entry in sorted(self._tail_called()):
                if entry not in self.known.entries:
                    self.attempt(entry, lambda fresh: not any(body.problems for body in fresh.values()))
            outdated = [entry for entry, body in self.bodies.items() if self._outdated(entry, body)]
            if not outdated:
                break
            for entry in outdated:
                self.add(entry)
        self.starts, self.code, self._fresh = {}, set(), self.bodies
        self._commit()
