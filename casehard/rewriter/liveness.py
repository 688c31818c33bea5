"""Which registers and flags hold a value that may still be used, across the whole program.

Callers keep values in scratch registers that a callee leaves alone, so the calling convention is trusted only where the
callee or the caller is unknown.

Patches borrow dead registers. A pass that keeps a value of its own in one says so with the functions at the end.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

from casehard.isa.instruction import bits
from casehard.rewriter.graphs import reachable
from casehard.rewriter.program import EXITS, POINTER_CALLS, Convention, Function, Node, Patch, Program, Role

# One integer holds two masks: below this bit what is read before it is written,
# and above it what reaches the function's exit unwritten.
_HALF = 64
_LOW = (1 << _HALF) - 1


def _after_transfer(node: Node, live: int, summaries: dict[int, int], convention: Convention) -> int:
    """Returns what is live before a call or jump, given what is live after it."""
    if node.callee is not None or node.role in POINTER_CALLS:
        unknown_callee = convention.arguments | convention.callee_saved << _HALF
        summary = unknown_callee if node.callee is None else summaries.get(node.callee, 0)
        untouched = summary >> _HALF
        live = live & (untouched | untouched << _HALF) | summary & _LOW
        return live | convention.link if node.role is Role.INDIRECT_TAIL_CALL else live
    if node.role is Role.LONG_JUMP:
        return convention.callee_saved | 1 << bits(convention.arguments)[0]  # the result of `setjmp`
    return convention.callee_saved if node.role is Role.RESUME else live


def _solve(function: Function, summaries: dict[int, int], convention: Convention) -> int:
    """Works out the function's two masks at each node, and returns those at its entry."""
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
    """Returns, for each function, the registers that any of its callers needs after the call."""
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


def compute_liveness(program: Program) -> None:
    """Fills in `live_in` and `live_out` of every node."""
    convention, summaries = program.convention, dict[int, int]()
    for function in program.all_functions():
        for node in function.nodes:
            node.live_in = 0
    for group in program.callees_first():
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


def live_on_entry(program: Program, ignored_reads: Mapping[Node, int]) -> dict[Function, int]:
    """Returns what would be live at each entry if these nodes did not read these registers. Nothing changes."""
    saved = [(node, node.reads, node.live_in, node.live_out) for f in program.all_functions() for node in f.nodes]
    for node, registers in ignored_reads.items():
        node.reads &= ~registers
    compute_liveness(program)
    found = {function: function.nodes[0].live_in for function in program.all_functions()}
    for node, *masks in saved:
        node.reads, node.live_in, node.live_out = masks
    return found


def keep_live(register: int, across: Iterable[Node], up_to: Iterable[Node] = ()) -> None:
    """Keeps patches from borrowing a register as dead: before and after the nodes `across`, and before `up_to`."""
    for node in across:
        node.live_in |= 1 << register
        node.live_out |= 1 << register
    for node in up_to:
        node.live_in |= 1 << register


def reserve_register(register: int, owner: Function, callees: Callable[[Function], Iterable[Function]]) -> None:
    """Gives a function a register for itself. No patch there or in its callees may borrow it, even by spilling it."""
    below = reachable(callees(owner), callees)
    for function in below:
        function.keeps |= 1 << register
    for function in (owner, *below):
        function.reserved |= 1 << register
        keep_live(register, function.nodes)


def postpone(node: Node, past: Iterable[Node], before: Node, patch: Patch) -> None:
    """Drops an instruction, and has `patch` do its work `before` a later one. Its result is dead in between."""
    before.insert_before(patch)
    node.instruction = None
    for passed in (node, *past):
        passed.live_in &= ~node.writes
        passed.live_out &= ~node.writes
