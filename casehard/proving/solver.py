"""Looks for values that make some tests all true: among a few guesses, and then with angr's solver."""

from __future__ import annotations

import os
import random
from collections.abc import Callable, Iterable, Sequence
from enum import Enum, auto
from functools import partial
from typing import Any

from casehard.model.processes import can_start_processes, process_pool
from casehard.proving.terms import FIXED, OPERATIONS, WORD, Term, Value, subterms

# A question in canonical form. A row is an operation on earlier rows, a constant, or a variable.
Row = tuple[str, tuple[int, ...]]
Question = tuple[tuple[Row, ...], tuple[int, ...]]
Model = dict[Term, int]
_GUESSES, _NUDGES = 24, (0, 0, 256)
_QUESTIONS_PER_PROCESS = 32  # fewer take less time than a new process needs to import the solver


class NoModel(Enum):
    IMPOSSIBLE = auto()
    TIMED_OUT = auto()


Answer = list[int] | NoModel  # a value for each row


def _canonical(tests: Sequence[Value]) -> tuple[Question, dict[Term, int]]:
    """Variables lose their names, so that the same question about other registers is asked only once."""
    rows: list[Row] = []
    places: dict[Term, int] = {}

    def place(value: Value) -> int:
        if isinstance(value, Term):
            return places[value]
        rows.append(("constant", (value,)))
        return len(rows) - 1

    for term in subterms(tests):
        if term.op in OPERATIONS:
            rows.append((term.op, tuple(map(place, term.args))))
        else:
            rows.append(("constant", term.args[:1]) if term.op in FIXED else ("variable", ()))
        places[term] = len(rows) - 1
    goals = tuple(map(place, tests))
    return (tuple(rows), goals), places


def _evaluate(rows: Iterable[Row], variable: Callable[[int], int]) -> list[int]:
    values: list[int] = []
    for op, args in rows:
        if op in OPERATIONS:
            values.append(OPERATIONS[op](*(values[row] for row in args)) & WORD)
        else:
            values.append(args[0] if args else variable(len(values)))
    return values


def _guess(question: Question) -> list[int] | None:
    """Tries a few likely values, which is far quicker than the solver. Returns each row's value if the tests hold."""
    rows, goals = question
    chance = random.Random(0)
    constants = [0, 1, *(sign * args[0] for op, args in rows if op == "constant" for sign in (1, -1))]

    def pick(_: int) -> int:
        return (
            chance.getrandbits(32)
            if chance.random() < 0.3
            else chance.choice(constants) + chance.choice(_NUDGES) & WORD
        )

    attempts = (_evaluate(rows, pick) for _ in range(_GUESSES))
    return next((values for values in attempts if all(values[goal] for goal in goals)), None)


def _claripy_operations() -> dict[str, Callable[..., Any]]:
    import claripy

    zero, one = claripy.BVV(0, 32), claripy.BVV(1, 32)

    def leading_zeros(value: Any) -> Any:
        found = claripy.BVV(32, 32)
        for bit in range(32):
            found = claripy.If(value[bit] == 1, claripy.BVV(31 - bit, 32), found)
        return found

    return {
        **{op: OPERATIONS[op] for op in ("add", "sub", "mul", "and", "or", "xor")},
        "mulhu": lambda a, b: (a.zero_extend(32) * b.zero_extend(32))[63:32],
        "mulhs": lambda a, b: (a.sign_extend(32) * b.sign_extend(32))[63:32],
        "divu": lambda a, b: claripy.If(b == 0, zero, a // claripy.If(b == 0, one, b)),
        "divs": lambda a, b: claripy.If(b == 0, zero, a.SDiv(claripy.If(b == 0, one, b))),
        "shl": lambda a, b: claripy.If(b.ULT(32), a << (b & 31), zero),
        "shr": lambda a, b: claripy.If(b.ULT(32), a.LShR(b & 31), zero),
        "sar": lambda a, b: claripy.If(b.ULT(32), a >> (b & 31), a >> 31),
        "eq": lambda a, b: claripy.If(a == b, one, zero),
        "ltu": lambda a, b: claripy.If(a.ULT(b), one, zero),
        "lts": lambda a, b: claripy.If(a.SLT(b), one, zero),
        "clz": leading_zeros,
        "ite": lambda test, a, b: claripy.If(test != 0, a, b),
    }


def _solve(question: Question, seconds: float) -> Answer:
    """Asks angr's solver, and checks its model by evaluating it."""
    import claripy

    rows, goals = question
    operations, built, variables = _claripy_operations(), list[Any](), dict[int, Any]()
    for number, (op, args) in enumerate(rows):
        if op == "variable":
            variables[number] = claripy.BVS(f"v{number}", 32, explicit_name=True)
            built.append(variables[number])
        else:
            built.append(claripy.BVV(args[0], 32) if op == "constant" else operations[op](*(built[n] for n in args)))
    kind: Any = claripy.SolverCacheless
    solver = kind(timeout=max(1, round(seconds * 1000)))
    solver.add([built[goal] != 0 for goal in goals])
    try:
        if not solver.satisfiable():
            return NoModel.IMPOSSIBLE
        found = (
            dict(zip(variables, solver.batch_eval(list(variables.values()), 1)[0], strict=True)) if variables else {}
        )
    except claripy.ClaripyError:
        return NoModel.TIMED_OUT
    values = _evaluate(rows, found.__getitem__)
    return values if all(values[goal] for goal in goals) else NoModel.TIMED_OUT  # a model counts once it is replayed


def _answer(question: Question, seconds: float) -> Answer:
    return _guess(question) or _solve(question, seconds)


class Solver:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._answers: dict[Question, Answer] = {}

    def model(self, tests: Sequence[Value]) -> Model | NoModel:
        """Values for which all the tests hold, with that of every subterm, or else why there are none."""
        if 0 in tests:
            return NoModel.IMPOSSIBLE
        question, places = _canonical([1, *tests])
        if question not in self._answers:
            self._answers[question] = _answer(question, self._seconds)
        answer = self._answers[question]
        return answer if isinstance(answer, NoModel) else {term: answer[row] for term, row in places.items()}

    def is_impossible(self, tests: Sequence[Value]) -> bool:
        return self.model(tests) is NoModel.IMPOSSIBLE

    def prepare(self, batch: Iterable[Sequence[Value]], jobs: int | None) -> None:
        """Answers many questions ahead, on all cores."""
        questions = list({_canonical([1, *tests])[0] for tests in batch if 0 not in tests} - self._answers.keys())
        processes = min(jobs or os.cpu_count() or 1, len(questions) // _QUESTIONS_PER_PROCESS)
        if processes > 1 and can_start_processes():
            with process_pool(processes) as pool:
                answers = pool.map(partial(_answer, seconds=self._seconds), questions, chunksize=2)
                self._answers.update(zip(questions, answers, strict=True))
