"""`setjmp` leaves a token in its caller's shadow, and `longjmp` goes only to a site whose token is still there."""

from __future__ import annotations

from functools import partial

from casehard.isa.riscv.registers import NAMES, SP, T1
from casehard.passes.long_jumps import Site, no_long_jump, token_places
from casehard.passes.riscv.shadow_stack import Shadow
from casehard.passes.riscv.stack_pointer import new_sp_into
from casehard.rewriter.program import CALLS, Function, Node, Patch, Role, Scratch, StackChange


def _write_token(shadow: Shadow, token: int, offset: int, scratch: Scratch) -> str:
    value, via, status = scratch.names
    lines = [
        *shadow.check_depth(value),
        *shadow.claim(via, status),
        f"li {value}, {token}",
        *shadow.store(value, offset + scratch.sp_shift, via, status),
    ]
    return "\n".join(lines)


def arm_sites(function: Function, calls: list[Node], shadow: Shadow, sites: list[Site]) -> None:
    token = 2 * len(sites) + 1  # neither a return address nor a stack address
    armed, cleared = token_places(function, calls, shadow.frames, shadow.width)
    for call, offset in armed:
        call.return_label = f"resume_site_{len(sites)}"
        call.insert_before(Patch(partial(_write_token, shadow, token, offset), scratch=3))
        sites.append(Site(call.return_label, offset, token))
    for node, offset in cleared:
        node.insert_before(Patch(partial(_write_token, shadow, 0, offset), scratch=3))


def redirect_long_jumps(function: Function) -> None:
    """The new sp waits in t1 until the routine `resume` has checked it."""
    jumps = list(function.with_role(Role.LONG_JUMP))
    predecessors = function.predecessors() if jumps else {}
    pending, between = list(jumps), set(jumps)
    while pending:
        for node in (node for node in predecessors[pending.pop()] if node not in between):
            between.add(node)
            if node.stack_change is StackChange.SWITCH and node.instruction and not node.live_out >> T1 & 1:
                node.replace(Patch(new_sp_into(node, node.instruction, NAMES[T1])))
            elif (node.reads | node.writes) & (1 << SP | 1 << T1) or node.role in CALLS:
                raise no_long_jump(node)
            else:
                pending.append(node)
    for node in between:
        node.live_out |= 1 << T1
        node.live_in |= 1 << T1
    for jump in jumps:
        if jump.register == T1 or (jump.instruction and jump.instruction.imm):
            raise no_long_jump(jump)
        jump.replace(Patch(f"mv ra, {NAMES[jump.register]}\nj resume"))
