"""Explains a walk that went wrong: a call that never returns, or a jump to the function's own labels."""

from __future__ import annotations

from casehard.isa.instruction import Flow
from casehard.rewriter.lifting.walk import Key, Knowledge, Problem, Step, Walk
from casehard.rewriter.program import CALLS, Role


def literal_halfwords(steps: dict[Key, Step]) -> set[int]:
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
    """Whether the code pops what it never pushed. Then no call on the way needs to be doubted."""
    unbalanced = any(problem.unbalanced for problem in problems.values())
    return unbalanced and not any(walk.frames.return_slots(state) for state in walk.states.values())


def is_function(known: Knowledge, address: int) -> bool:
    return address in known.entries and not (address in known.walks and known.walks[address].is_fragment)


def _ends_here(known: Knowledge, walk: Walk, key: Key, step: Step, literals: set[int]) -> int:
    """How sure it is that control does not pass this call or trap: 0 for no sign of it."""
    if step.next is None or step.instruction is None:
        return 0
    follower = key.address + step.instruction.size
    while (
        follower - key.address < 18
        and follower not in literals
        and known.image.number(follower, 2) in known.dialect.padding
    ):
        follower += 2
    if follower in literals or follower in known.literals or is_function(known, follower):
        return 3
    if step.role is not Role.PLAIN and known.dialect.decode_at(known.image, follower) is None:
        return 1
    if walk.frames.depth(step.after) is not None and walk.frames.depth(walk.states[step.next]) is None:
        return 2
    return 1 if known.dialect.starts_function(known, follower) else 0


def find_dead_end(known: Knowledge, walk: Walk, steps: dict[Key, Step], problems: dict[Key, Problem]) -> int | None:
    """The call or trap on the way to a problem that most plainly does not return."""
    sources: dict[Key, list[Key]] = {}
    for key, step in steps.items():
        for successor in (*step.targets, step.next):
            if successor:
                sources.setdefault(successor, []).append(key)
    literals, order, seen = literal_halfwords(steps), sorted(problems), set(problems)
    best, best_rank, last_resort = None, 0, None
    for key in order:
        step = steps[key]
        traps = step.instruction is not None and step.instruction.flow in (Flow.TRAP, Flow.SYSTEM_CALL)
        if (traps or step.role in CALLS) and key.address not in walk.dead_ends:
            rank = _ends_here(known, walk, key, step, literals)
            if rank > best_rank and not (rank == 1 and _is_unknown_instruction(known, step, problems)):
                best, best_rank = key.address, rank
        if last_resort is None and _may_end_function(known, walk, key, step, literals, problems):
            last_resort = key.address
        fresh = [source for source in sources.get(key, ()) if source not in seen]
        seen.update(fresh)
        order += fresh
    return last_resort if best is None else best


def _may_end_function(
    known: Knowledge, walk: Walk, key: Key, step: Step, literals: set[int], problems: dict[Key, Problem]
) -> bool:
    """A breakpoint, or a barrier that waits for an exception, with data or another function right behind it."""
    if (
        step.instruction is None
        or key.address in walk.dead_ends
        or not known.dialect.may_not_be_passed(step.instruction)
    ):
        return False
    return step.next in problems or _ends_here(known, walk, key, step, literals) in (1, 3)


def _is_unknown_instruction(known: Knowledge, step: Step, problems: dict[Key, Problem]) -> bool:
    """An instruction that the decoder lacks may well follow a call, and must not be taken for data."""
    return (
        step.next in problems
        and step.next is not None
        and known.dialect.may_be_extension(known.image, step.next.address)
    )
