"""With no MPU to close the guard, prologues check the stack's limit.

push {r4, lr}      →    push {r4, lr}
                        ldr  r4, =STACK_LIMIT
                        cmp  sp, r4
                        blo  violation_stack

The guard is then ordinary RAM that takes up what is pushed ahead of a check, a leaf's small frame, and exceptions.
"""

from __future__ import annotations

from casehard.isa.thumb.core import Core
from casehard.isa.thumb.registers import SP
from casehard.isa.thumb.system import CHECKED_SLACK, CHECKED_SLACK_AT_CALL
from casehard.passes.stack_guard import safe_depths
from casehard.rewriter.program import CALLS, Function, Node, Patch, Role, Scratch, StackChange
from casehard.rewriter.thumb.transfer import depth, is_return_address

_SPILL_ROOM = 48


def limit_check(core: Core, register: str, limit: int) -> str:
    return f"{core.load_constant(register, limit)}\ncmp sp, {register}\nblo violation_stack"


def _patch(core: Core, limit: int, keep: int = 0) -> Patch:
    def listing(scratch: Scratch) -> str:
        return limit_check(core, scratch.names[0], limit - scratch.sp_shift)

    return Patch(listing, scratch=1, sets_flags=True, keep=keep)


def _spilled_return_addresses(node: Node) -> int:
    """Returns the mask of the registers from which it pushes a return address.

    Those need a check at once, as only a slot inside the stack has a shadow slot.
    """
    access = node.access
    stored = access.registers if access and access.store and access.base == SP and not access.floating else ()
    return sum({1 << register for register in stored if is_return_address(node.before.registers[register])})


def _deepest_ahead(node: Node) -> int:
    """Returns the greatest depth that the straight run from here reaches, so that one check serves a prologue."""
    deepest, seen = depth(node.after) or 0, {node}
    while node.next and node.next not in seen and node.next.role is Role.PLAIN and not node.next.predicated:
        seen.add(node := node.next)
        if (now := depth(node.after)) is None or node.stack_change is StackChange.SWITCH:
            break
        deepest = max(deepest, now)
    return deepest


def check_stack_limit(function: Function, limit: int, core: Core) -> None:
    """Adds a check wherever sp gets further below a safe depth than the guard has room for."""
    calls = any(function.with_role(*CALLS, Role.LONG_JUMP))
    allowed = CHECKED_SLACK_AT_CALL if calls else CHECKED_SLACK - _SPILL_ROOM
    checked: dict[Node, int] = {}  # the depth that each check makes safe

    def learn(node: Node, known: int) -> int:
        before, now = depth(node.before), depth(node.after)
        if node.stack_change is StackChange.SWITCH:
            known = 0
        elif now is not None and node not in checked:
            spilled = _spilled_return_addresses(node)
            if now - known > CHECKED_SLACK - _SPILL_ROOM and before is not None:
                node.insert_before(_patch(core, limit + now - before))
                checked[node] = now
            elif now - known > (0 if spilled else allowed):
                checked[node] = max(now, _deepest_ahead(node) - CHECKED_SLACK_AT_CALL)
                node.insert_after(_patch(core, limit + checked[node] - now, keep=spilled))
        return max(known, checked.get(node, known))

    safe_depths(function, -CHECKED_SLACK_AT_CALL, learn)


def check_on_entry(handler: Function, limit: int) -> None:
    """Checks the limit as a handler starts, where no dispatcher does. It pushes nothing, as ip is free."""
    handler.preamble += ["mov ip, r0", f"ldr r0, ={limit}", "cmp sp, r0", "blo violation_stack", "mov r0, ip"]
