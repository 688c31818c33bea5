"""Checks sp before a frame that is large enough to step over the guard.

sub sp, #4600      →    ldr ip, =STACK_LIMIT + 4600
                        cmp sp, ip
                        blo violation_stack
                        sub sp, #4600
"""

from __future__ import annotations

from functools import partial

from casehard.isa.thumb.registers import SP
from casehard.isa.thumb.sequences import load_constant
from casehard.isa.thumb.system import guard_budget
from casehard.model.ranges import Range
from casehard.rewriter.program import CALLS, Function, Node, Patch, Scratch
from casehard.rewriter.thumb.transfer import depth

_SPILL_ROOM = 16


def _growth(node: Node) -> int:
    before, after = depth(node.before), depth(node.after)
    return 0 if before is None or after is None or not node.writes >> SP & 1 else max(0, after - before)


def _pushes(node: Node) -> bool:
    access = node.access
    return access is not None and access.store and node.replacement is None


def _stays_in_budget(function: Function, checked: set[Node], at_call: int, most: int) -> bool:
    """Follows the deepest depth that is known to lie inside the stack."""
    safe = {function.nodes[0]: -at_call}
    pending = [function.nodes[0]]
    while pending:
        node = pending.pop()
        known, now = safe[node], depth(node.after)
        if now is None:
            continue
        if _growth(node) and (node in checked or _pushes(node)):
            known = max(known, now)
        hands_over = node.role in CALLS or any(depth(other.before) is None for other in node.successors)
        if now - known > (at_call if hands_over else most - _SPILL_ROOM):
            return False
        for successor in node.successors:
            if successor not in safe or known < safe[successor]:
                safe[successor] = known
                pending.append(successor)
    return True


def _check(limit: int, scratch: Scratch) -> str:
    register = scratch.names[0]
    return f"{load_constant(register, limit)}\ncmp sp, {register}\nblo violation_stack"


def guard_stack(function: Function, guard: Range) -> None:
    at_call, most = guard_budget(guard.size)
    growing = [node for node in function.nodes if _growth(node) and not _pushes(node)]
    large = [node for node in growing if _growth(node) > at_call - _SPILL_ROOM]
    for checked in ([], large, growing) if growing else ():
        if checked is growing or _stays_in_budget(function, set(checked), at_call, most):
            for node in checked:
                node.insert_before(Patch(partial(_check, guard.end + _growth(node)), scratch=1, sets_flags=True))
            return
