"""Which registers and flags hold a value that may still be used, across the whole program.

Callers keep values in scratch registers that a callee leaves alone, so the calling convention is
trusted only where the callee or the caller is unknown.
"""

from __future__ import annotations

from casehard.rewriter.graphs import callees_first
from casehard.rewriter.program import EXITS, Convention, Function, Node, Program, Role

# One integer holds two masks: below this bit what is read before it is written,
# and above it what reaches the function's exit unwritten.
_HALF = 64
_LOW = (1 << _HALF) - 1


def _after_transfer(node: Node, live: int, summaries: dict[int, int], convention: Convention) -> int:
    if node.callee is not None or node.role in (Role.INDIRECT_CALL, Role.INDIRECT_TAIL_CALL):
        unknown_callee = convention.arguments | convention.callee_saved << _HALF
        summary = unknown_callee if node.callee is None else summaries.get(node.callee, 0)
        untouched = summary >> _HALF
        live = live & (untouched | untouched << _HALF) | summary & _LOW
        return live | convention.link * (node.role is Role.INDIRECT_TAIL_CALL)
    if node.role is Role.LONG_JUMP:
        return convention.callee_saved | convention.arguments & -convention.arguments
    return convention.callee_saved if node.role is Role.RESUME else live


def _solve(function: Function, summaries: dict[int, int], convention: Convention) -> int:
    plain, changed = Role.PLAIN, True
    while changed:
        changed = False
        for node in reversed(function.nodes):
            if node.role is plain:
                node.live_out = live = node.next.live_in if node.next else 0
            else:
                live = _LOW << _HALF if node.role in EXITS else node.next.live_in if node.next else 0
                for target in node.targets:
                    live |= target.live_in
                node.live_out, live = live, _after_transfer(node, live, summaries, convention)
            if writes := node.writes:
                live &= ~(writes | writes << _HALF)
            if (live := live | node.reads) != node.live_in:
                node.live_in, changed = live, True
    return function.nodes[0].live_in


def _live_at_exits(program: Program, convention: Convention) -> dict[Function, int]:
    by_convention = convention.arguments | convention.callee_saved
    exits = {
        function: by_convention if function.address_taken else convention.callee_saved
        for function in program.all_functions()
    }
    pending = list(exits)
    while pending:
        caller = pending.pop()
        for node in caller.nodes:
            if node.callee is not None:
                callee = program.functions[node.callee]
                live = node.live_out & _LOW | node.live_out >> _HALF & exits[caller]
                if live & ~exits[callee]:
                    exits[callee] |= live
                    pending.append(callee)
    return exits


def compute_liveness(program: Program, convention: Convention) -> None:
    """Fills in `live_in` and `live_out` of every node."""
    summaries: dict[int, int] = {}
    for function in program.all_functions():
        for node in function.nodes:
            node.live_in = 0
    for group in callees_first(program):
        changed = True
        while changed:
            changed = False
            for function in group:
                summary = _solve(function, summaries, convention)
                if not function.is_handler and summaries.get(function.address) != summary:
                    summaries[function.address] = summary
                    changed |= len(group) > 1 or any(node.callee == function.address for node in function.nodes)
    for function, at_exit in _live_at_exits(program, convention).items():
        for node in function.nodes:
            node.live_in = node.live_in & _LOW | node.live_in >> _HALF & at_exit | convention.always_live
            node.live_out = node.live_out & _LOW | node.live_out >> _HALF & at_exit | convention.always_live
