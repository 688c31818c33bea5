"""What is left to show for a pair once liveness is known, and the verdict on it."""

from __future__ import annotations

from typing import NamedTuple

from casehard.isa.instruction import bits
from casehard.model.proofs import ProofStatus, Unproved
from casehard.proving.graph import Pair, Start
from casehard.proving.liveness import live_after
from casehard.proving.machine import Machine
from casehard.proving.solver import Model, NoModel, Solver
from casehard.proving.terms import Term, Value, make, negation, subterms


class Obligation(NamedTuple):
    """Something left to show. It is met if the tests cannot all hold."""

    reason: str
    tests: list[Value]
    refutes: bool
    values: tuple[Value, Value] | None = None


def _leaves(value: Value, *kinds: str) -> set[Term]:
    return {term for term in subterms([value]) if term.op in kinds}


def _equality(what: str, old: Value, new: Value, tests: list[Value]) -> Obligation:
    """The obligation that two values are equal.

    An example refutes it only if it does not rest on two different opaque functions, which may yet be equal.
    """
    olds, news = (_leaves(value, "opaque", "apsr") for value in (old, new))
    is_clear = (olds == news or not olds or not news) and not _leaves(old, "site")
    return Obligation(f"{what} differs", [*tests, negation(make("eq", old, new))], is_clear, (old, new))


def obligations_of(pair: Pair, machine: Machine) -> list[Obligation]:
    """What must be shown for a pair: that no problem can arise, and that effects and live registers agree."""
    found = [Obligation(*problem) for problem in pair.problems]
    for edge in pair.edges:
        found += [_equality(*doubt, edge.tests) for doubt in edge.doubts]
        if edge.old != edge.new:
            for number in bits(live_after(pair, edge, machine) & (1 << len(edge.old)) - 1):
                if edge.old[number] != edge.new[number]:
                    equality = _equality(machine.names[number], edge.old[number], edge.new[number], edge.tests)
                    found.append(equality._replace(refutes=False) if edge.is_foreign else equality)
    return found


def _counter_example(obligation: Obligation, model: Model, machine: Machine) -> dict[str, int]:
    """The values of a solver's model, under names that a user knows."""
    shown = {}
    for term, value in model.items():
        if term.op == "register":
            shown[machine.names[term.args[0]]] = value
        elif term.op in ("entry sp", "link"):
            shown["sp at entry" if term.op == "entry sp" else "return address"] = value
        elif term.op == "result" and isinstance(term.args[0], int):
            shown[f"result of access {term.args[0] + 1}"] = value
        elif term.op == "stack":
            shown[f"load {1 + sum(name.startswith('load') for name in shown)} from the stack"] = value
    for side, result in zip(("original", "hardened"), obligation.values or (), strict=False):
        if (number := result if isinstance(result, int) else model.get(result)) is not None:
            shown[side] = number
    return shown


def any_unmet(obligations: list[Obligation]) -> list[Value]:
    """The test that some obligation is not met.

    It asks for all at once, as the solver is slower to start than to answer.
    """
    unmet: Value = 0
    for obligation in obligations:
        fails: Value = 1
        for test in obligation.tests:
            fails = make("and", fails, test)
        unmet = make("or", unmet, fails)
    return [unmet]


def judge(pair: Pair, obligations: list[Obligation], solver: Solver, machine: Machine) -> Unproved | None:
    """The verdict on a pair, or None if it is proved."""
    if solver.is_impossible(any_unmet(obligations)):
        return None
    subject, unknown = "pin" if pair.start is Start.PIN else "block", None
    for obligation in obligations:
        answer = solver.model(obligation.tests)
        if answer is NoModel.IMPOSSIBLE:
            continue
        if isinstance(answer, NoModel):
            reason = f"the solver timed out on whether {obligation.reason}"
        elif obligation.refutes:
            example = _counter_example(obligation, answer, machine)
            return Unproved(subject, pair.old, pair.new, ProofStatus.REFUTED, obligation.reason, example)
        else:
            reason = f"it is not known whether {obligation.reason}" if obligation.values else obligation.reason
        unknown = unknown or Unproved(subject, pair.old, pair.new, ProofStatus.UNKNOWN, reason)
    return unknown
