"""Under the MPU, checks sp before a frame that is large enough to step over the guard.

sub sp, #4600      →    ldr ip, =STACK_LIMIT + 4600
                        cmp sp, ip
                        blo violation_stack
                        sub sp, #4600
"""

from __future__ import annotations

from collections.abc import Collection
from functools import partial

from casehard.isa.thumb.core import Core
from casehard.isa.thumb.registers import SP
from casehard.isa.thumb.system import guard_budget
from casehard.model.ranges import Range
from casehard.passes.stack_guard import fewest_checks, safe_depths
from casehard.passes.thumb.stack_limit import limit_check
from casehard.rewriter.program import CALLS, Function, Node, Patch, Scratch
from casehard.rewriter.thumb.transfer import FRAMES, depth

_SPILL_ROOM = 16


def _grows(node: Node) -> bool:
    return bool(node.writes >> SP & 1 and FRAMES.growth(node))


def _pushes(node: Node) -> bool:
    """Returns whether it stores at the new sp, which the guard would stop."""
    return node.access is not None and node.access.store and node.replacement is None


def _stays_in_budget(function: Function, at_call: int, most: int, checked: Collection[Node]) -> bool:
    """Returns whether sp stays within `most` bytes of a safe depth, and `at_call` where other code takes over."""

    def learn(node: Node, safe: int) -> int | None:
        if (now := depth(node.after)) is None:
            return None
        return max(safe, now) if _grows(node) and (node in checked or _pushes(node)) else safe

    for node, safe in safe_depths(function, -at_call, learn).items():
        hands_over = node.role in CALLS or any(depth(other.before) is None for other in node.successors)
        if (depth(node.after) or 0) - safe > (at_call if hands_over else most - _SPILL_ROOM):
            return False
    return True


def _check(limit: int, scratch: Scratch) -> str:
    return limit_check(Core(), scratch.names[0], limit)


def guard_stack(function: Function, guard: Range) -> None:
    at_call, most = guard_budget(guard.size)
    growing = [node for node in function.nodes if _grows(node) and not _pushes(node)]
    is_enough = partial(_stays_in_budget, function, at_call, most)
    for node in fewest_checks(growing, FRAMES, at_call - _SPILL_ROOM, is_enough):
        node.insert_before(Patch(partial(_check, guard.end + FRAMES.growth(node)), scratch=1, sets_flags=True))
