"""Explains a walk that went wrong: a call that never returns, or a jump to the function's own labels."""

from __future__ import annotations

from enum import IntEnum

from casehard.isa.instruction import Flow
from casehard.rewriter.lifting.walk import Key, Knowledge, Problem, Step, Walk
from casehard.rewriter.program import CALLS, Role


def literal_halfwords(steps: dict[Key, Step]) -> set[int]:
    """Returns the addresses of the halfwords in the steps' literals and jump tables."""
    spans = [step.table.data if step.table else step.literal for step in steps.values()]
    return {address for span in spans if span for address in range(span.start & ~1, span.end, 2)}


def problems_of(steps: dict[Key, Step]) -> dict[Key, Problem]:
    literals = literal_halfwords(steps)
    problems = {key: step.problem for key, step in steps.items() if step.problem}
    for key, step in steps.items():
        if step.instruction and (key.address in literals or key.address + step.instruction.size - 2 in literals):
            problems[key] = Problem(key.address, "the same bytes are used as code and as data")
    return problems


def unwinds_callers_frame(walk: Walk, problems: dict[Key, Problem]) -> bool:
    """Returns whether the code pops what it never pushed. No call on the way is then in doubt."""
    unbalanced = any(problem.unbalanced for problem in problems.values())
    return unbalanced and not any(walk.frames.return_slots(state) for state in walk.states.values())


class _Sign(IntEnum):
    """What shows that control does not pass a call or trap. The surest is the greatest."""

    NONE = 0
    UNLIKELY_CODE = 1  # what follows does not decode, or looks like the start of a function
    OTHER_FRAME = 2  # another path comes there with another depth
    DATA_OR_FUNCTION = 3


def _ends_here(known: Knowledge, walk: Walk, key: Key, step: Step, literals: set[int]) -> _Sign:
    """Returns how sure it is that control does not pass this call or trap."""
    if step.next is None or step.instruction is None:
        return _Sign.NONE
    follower = key.address + step.instruction.size
    while (
        follower - key.address < 18
        and follower not in literals
        and known.image.number(follower, 2) in known.dialect.padding
    ):
        follower += 2
    if follower in literals or follower in known.literals or known.is_function(follower):
        return _Sign.DATA_OR_FUNCTION
    if step.role is not Role.PLAIN and known.dialect.decode_at(known.image, follower) is None:
        return _Sign.UNLIKELY_CODE
    if walk.frames.depth(step.after) is not None and walk.frames.depth(walk.states[step.next]) is None:
        return _Sign.OTHER_FRAME
    return _Sign.UNLIKELY_CODE if known.dialect.starts_function(known, follower) else _Sign.NONE


def find_dead_end(known: Knowledge, walk: Walk, steps: dict[Key, Step], problems: dict[Key, Problem]) -> int | None:
    """Returns the call or trap on the way to a problem that most plainly does not return."""
    dialect, sources = known.dialect, dict[Key, list[Key]]()
    for key, step in steps.items():
        for successor in (*step.targets, step.next):
            if successor:
                sources.setdefault(successor, []).append(key)
    literals, order, seen = literal_halfwords(steps), sorted(problems), set(problems)
    best, best_sign, last_resort = None, _Sign.NONE, None
    for key in order:
        step, is_new = steps[key], key.address not in walk.dead_ends
        traps = step.instruction is not None and step.instruction.flow in (Flow.TRAP, Flow.SYSTEM_CALL)
        if is_new and (traps or step.role in CALLS):
            sign = _ends_here(known, walk, key, step, literals)
            # An instruction that the decoder lacks may well follow a call, and must not be taken for data.
            is_unknown = (
                step.next and step.next in problems and dialect.may_be_extension(known.image, step.next.address)
            )
            if sign > best_sign and not (sign is _Sign.UNLIKELY_CODE and is_unknown):
                best, best_sign = key.address, sign
        # A breakpoint, or a barrier that waits for an exception, may have data or another function right behind it.
        if last_resort is None and is_new and step.instruction and dialect.may_not_be_passed(step.instruction):
            sign = _ends_here(known, walk, key, step, literals)
            if step.next in problems or sign in (_Sign.UNLIKELY_CODE, _Sign.DATA_OR_FUNCTION):
                last_resort = key.address
        fresh = [source for source in sources.get(key, ()) if source not in seen]
        seen.update(fresh)
        order += fresh
    return last_resort if best is None else best
