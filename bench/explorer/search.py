"""Visits every state of a routine, and lets every exception arrive in each.

An exception is explored like a call. It cannot depend on most of the interrupted registers, so those are replaced by
unknowns, and all places that then look alike share one exploration. What it leaves in memory is handed back to each.
"""

from __future__ import annotations

import random
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from heapq import heappop, heappush

from bench.explorer.image import Image, Version
from bench.explorer.state import HARMLESS, BrokenError, Spans, State, UndecidedError, contains
from bench.explorer.values import Value, unknowns_of

UNFINISHED = "the exploration"  # this fails a run too, but shows nothing about a routine
_PATIENCE = 100  # that many instructions weigh as much as one assumption, so that no loop holds up the rest
_MOST_STATES = 50_000  # of one run, without those of the exceptions in it

Memory = dict[int, Value]


@dataclass(frozen=True)
class Attacker:
    """For each depth of nesting, `levels` says which exceptions arrive: "interrupts", "all" or none."""

    levels: tuple[str, ...]
    is_harmless: bool = False  # handlers change only what they may, and so must never meet a violation
    version: Version = Version()  # noqa: RUF009 (it is frozen)
    forged_frames: int = 0  # how many `enter` is followed through


class Run(ABC):
    """One use of the routines: where it starts, and what must be true where it leaves them."""

    is_broken = False

    @abstractmethod
    def starts(self) -> Iterable[State]: ...

    @abstractmethod
    def outside(self, state: State) -> Iterable[State]:
        """Judges a state whose pc is in no routine. Returns those that follow, or none if the run ends here."""

    def is_in_bounds(self, state: State) -> bool:
        """Returns whether the state is to be explored."""
        return True

    def is_interruptible(self, state: State) -> bool:
        """Returns whether a state outside the routines stands for firmware that is running."""
        return False


@dataclass
class Firmware(Run):
    """Code of the firmware, in which exceptions arrive."""

    states: list[State]

    def starts(self) -> list[State]:
        return self.states

    def is_interruptible(self, state: State) -> bool:
        return True

    def outside(self, state: State) -> list[State]:
        return []


class Handling(Run):
    """A run from the arrival of an exception to its return."""

    name: str
    depth: int  # 1 for the outermost
    interrupted: State  # with unknowns for all that the exception must not depend on
    outcomes: list[Memory]  # at each return

    def check_place(self, pc: Value) -> None:
        """Once it is explored, raises what breaks only if it arrives at this instruction."""

    def keep_outcome(self, state: State, dead: Spans) -> None:
        """Keeps the memory at a return, less this run's own unknowns. To forget a word only gives the attacker more."""

        def is_own(value: Value) -> bool:
            return any(isinstance(name, tuple) and name[1] >= self.depth for name in unknowns_of(value))

        state.forget(lambda address, value: contains(dead, address) or is_own(value))
        if state.memory not in self.outcomes:
            self.outcomes.append(state.memory)

    def resumed(self, state: State, memory: Memory) -> Iterator[State]:
        """Yields the interrupted state as it can be after a return."""
        if memory != state.memory:
            yield replace(state, memory=memory)


class Core(ABC):
    image: Image
    attacker: Attacker

    @abstractmethod
    def execute(self, state: State) -> None:
        """Runs the instruction at pc."""

    @abstractmethod
    def exceptions(self, state: State) -> Iterable[Handling]:
        """Returns a run for each exception that can arrive now."""


Runs = Iterator[tuple[Core, Run]]


def _endless(steps: dict[int, tuple[Value, list[int]]]) -> Value | None:
    """Returns the pc of a state from which the run cannot end, if there is one."""
    before = defaultdict[int, list[int]](list)
    for number, (_, following) in steps.items():
        for later in following:
            before[later].append(number)
    ending, endless = [number for number, (_, following) in steps.items() if not following], dict(steps)
    while ending:
        if endless.pop(number := ending.pop(), None):
            ending += before[number]
    return next((pc for pc, _ in endless.values()), None)


@dataclass
class Search:
    core: Core
    stops_at: Callable[[BrokenError], bool] = lambda _: False
    share: float = 1.0  # of the nested exceptions that are explored; the seed picks them
    seed: int = 0
    states: int = 0
    findings: dict[Hashable, BrokenError] = field(default_factory=dict)  # the first of each kind
    _explored: dict[Hashable, Handling] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._has_stopped = False
        self._random = random.Random(self.seed)

    def explore(self, run: Run, story: tuple[str, ...] = ()) -> None:
        """Ends with the run's first finding. States that assume least come first, so that it is a simple one."""
        waiting, numbers = list[tuple[int, int, int, State]](), dict[Hashable, int]()
        steps: dict[int, tuple[Value, list[int]]] = {}  # for each state, its pc and those that follow it

        def add(states: Iterable[State], length: int) -> Iterator[int]:
            for state in states:
                if run.is_in_bounds(state):
                    known = len(numbers)
                    if (number := numbers.setdefault(state.key(), known)) == known:
                        heappush(waiting, (len(state.facts) + length // _PATIENCE, -number, length, state))
                    yield number
                elif self.core.attacker.is_harmless:
                    self._report(BrokenError(HARMLESS, "it copies frames that are not there"), run, state, story)

        list(add(run.starts(), 0))
        while waiting and not run.is_broken and not self._has_stopped:
            _, order, length, state = heappop(waiting)
            self.states += 1
            if len(numbers) > _MOST_STATES:
                self._report(BrokenError(UNFINISHED, f"it has more than {_MOST_STATES} states"), run, state, story)
            if state.pc in self.core.image.instructions or run.is_interruptible(state):
                list(add(self._interrupted(state, story), length))
            steps[-order] = state.pc, list(add(self._following(run, state, story), length + 1))
        if steps and not waiting and (pc := _endless(steps)) is not None:
            self._report(BrokenError(HARMLESS, "it never ends"), run, replace(state, pc=pc), story)

    def _following(self, run: Run, state: State, story: tuple[str, ...]) -> list[State]:
        after = state.clone()
        try:
            if state.pc not in self.core.image.instructions:
                return list(run.outside(after))
            self.core.execute(after)
        except UndecidedError as open_question:
            cases = state.cases(open_question.condition)
            return [following for case in cases for following in self._following(run, case, story)]
        except BrokenError as finding:
            self._report(finding, run, state, story)
            return []
        return [after]

    def _interrupted(self, state: State, story: tuple[str, ...]) -> Iterator[State]:
        for handling in self.core.exceptions(state):
            event = f"{handling.name}, at {self.core.image.place(state.pc)}"
            first = self._explored.setdefault((handling.name, handling.interrupted.key()), handling)
            if first is handling and (not state.active or self._random.random() < self.share):
                self.explore(handling, (*story, event))
            try:
                first.check_place(state.pc)
            except BrokenError as finding:
                self._report(finding, first, state, (*story, event))
            for memory in first.outcomes:
                for resumed in first.resumed(state, memory):
                    resumed.story = (*state.story[-2:], f"{event}, which returned")
                    yield resumed

    def _report(self, finding: BrokenError, run: Run, state: State, story: tuple[str, ...]) -> None:
        if self._has_stopped:
            return
        run.is_broken = True
        finding.story = [*story, *state.story, f"found at {self.core.image.place(state.pc)}"]
        self.findings.setdefault((str(finding), run.name if isinstance(run, Handling) else ""), finding)
        self._has_stopped = self.stops_at(finding)
