"""`setjmp` leaves a token in its caller's shadow, and `longjmp` goes only to a site whose token is still there."""

from __future__ import annotations

from functools import partial

from casehard.isa.thumb.arithmetic import is_move
from casehard.isa.thumb.core import Core
from casehard.isa.thumb.registers import IP, NAMES, SP
from casehard.isa.thumb.sequences import add_constant
from casehard.passes.long_jumps import Site, no_long_jump, token_places
from casehard.passes.thumb.shadow_stack import Shadow
from casehard.passes.thumb.stack_pointer import new_sp_in_ip
from casehard.rewriter.program import CALLS, Function, Node, Patch, Role, Scratch, StackChange
from casehard.rewriter.thumb.transfer import FRAMES


def _write_token(token: int, shadow: Shadow, offset: int, scratch: Scratch) -> str:
    value, via = scratch.names
    return "\n".join(
        [
            shadow.probe(value),
            *shadow.claim(via, value),
            shadow.core.load_constant(value, token),
            *shadow.access("str", value, via, offset + scratch.sp_shift),
        ]
    )


def _token_patch(token: int, shadow: Shadow, offset: int) -> Patch:
    return Patch(
        partial(_write_token, token, shadow, offset), scratch=2, sets_flags=shadow.core.checks or bool(shadow.tasks)
    )


def arm_sites(function: Function, calls: list[Node], shadow: Shadow, sites: list[Site]) -> None:
    token = 4 * len(sites) + 2  # neither a return address nor a stack address
    armed, cleared = token_places(function, calls, FRAMES, 4)
    for call, offset in armed:
        call.return_label = f"resume_site_{len(sites)}"
        call.insert_before(_token_patch(token, shadow, offset))
        sites.append(Site(call.return_label, offset, token))
    for node, offset in cleared:
        node.insert_before(_token_patch(0, shadow, offset))


def return_through_link(function: Function) -> None:
    """With no shadow, a longjmp is one more unprotected return. ARMv6-M's would look like an unchecked call."""
    for jump in function.with_role(Role.LONG_JUMP):
        jump.replace(Patch("\n".join([*add_constant("lr", NAMES[jump.register], 0), "bx lr"])))


def _moves_to_ip(node: Node) -> bool:
    return node.instruction is not None and is_move(node.instruction) and node.instruction.d == IP


def redirect_long_jumps(function: Function, core: Core) -> None:
    """The new sp waits in ip until the routine `resume` has checked it."""
    jumps = list(function.with_role(Role.LONG_JUMP))
    predecessors = function.predecessors() if jumps else {}
    pending, between = list(jumps), set(jumps)
    while pending:
        for node in predecessors[pending.pop()]:
            if node in between:
                continue
            between.add(node)
            if (
                node.stack_change is StackChange.SWITCH
                and node.instruction
                and not (node.live_out >> IP & 1 and node.instruction.m != IP)
            ):
                node.replace(Patch("\n".join(new_sp_in_ip(node, node.instruction, core))))
            elif _moves_to_ip(node) and not any(
                other.instruction and other.instruction.reads >> IP & 1 for other in between
            ):
                node.replace(Patch(""))  # the place that it returns to has made a call, and keeps nothing in ip
                pending.append(node)
            elif (node.reads | node.writes) >> SP & 1 or node.writes >> IP & 1 or node.role in CALLS:
                raise no_long_jump(node)
            else:
                pending.append(node)
    for node in between:
        node.live_out |= 1 << IP
        node.live_in |= 1 << IP
    for jump in jumps:
        if jump.register == IP:
            raise no_long_jump(jump)
        go = "ldr r1, =resume+1\nbx r1" if core.is_armv6m else "b resume"
        jump.replace(Patch("\n".join([*add_constant("lr", NAMES[jump.register], 0), go])))
