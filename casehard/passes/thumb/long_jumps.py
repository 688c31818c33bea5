"""The Thumb listings for `setjmp` and `longjmp`. `passes/long_jumps.py` decides where they go.

bl  setjmp      →    ldrt r3, [sp]
                     mov  r3, #COOKIE
                     sub  r2, sp, #DISTANCE
                     str  r3, [r2, #SLOT]
                     bl   setjmp

mov sp, r2      →    mov  ip, r2            in `longjmp`
bx  lr               b    resume
"""

from __future__ import annotations

from collections.abc import Collection

from casehard.isa.instruction import Instruction
from casehard.isa.thumb.arithmetic import is_move
from casehard.isa.thumb.registers import IP, NAMES
from casehard.isa.thumb.sequences import add_constant
from casehard.passes.long_jumps import LongJumps
from casehard.passes.thumb.shadow_stack import Shadow
from casehard.passes.thumb.stack_pointer import new_sp_in_ip
from casehard.rewriter.program import Function, Node, Patch, Role, Scratch
from casehard.rewriter.thumb.transfer import FRAMES


class ThumbLongJumps(LongJumps):
    frames, sp_carrier = FRAMES, IP

    def __init__(self, shadow: Shadow) -> None:
        self._shadow, self._core = shadow, shadow.core

    def cookie(self, number: int) -> int:
        return 4 * number + 2

    def write_cookie(self, cookie: int, offset: int) -> Patch:
        return self._shadow.write_slot(offset, lambda scratch: [self._core.load_constant(scratch.names[0], cookie)])

    def add_to_cookie(self, bit: int, offset: int) -> Patch:
        def with_bit(scratch: Scratch) -> list[str]:
            cookie, spare = scratch.names
            load = self._shadow.access("ldr", cookie, cookie, offset + scratch.sp_shift)
            operation = "orrs" if self._core.is_armv6m else "orr"
            return [*load, self._core.load_constant(spare, bit), f"{operation} {cookie}, {cookie}, {spare}"]

        return self._shadow.write_slot(offset, with_bit)

    def divert_new_sp(self, node: Node, instruction: Instruction) -> Patch | None:
        is_in_use = node.live_out >> IP & 1 and instruction.m != IP
        return None if is_in_use else Patch("\n".join(new_sp_in_ip(node, instruction, self._core)))

    def disturbs_carrier(self, node: Node) -> bool:
        return bool(node.writes >> IP & 1)

    def is_needless(self, node: Node, later: Collection[Node]) -> bool:
        """A move to ip is, if nothing reads it: the place that `longjmp` returns to has made a call."""
        moves_to_ip = node.instruction is not None and is_move(node.instruction) and node.instruction.d == IP
        return moves_to_ip and not any(other.instruction and other.instruction.reads >> IP & 1 for other in later)

    def go_to_resume(self, jump: Node) -> Patch:
        go = "ldr r1, =resume+1\nbx r1" if self._core.is_armv6m else "b resume"
        return Patch("\n".join([*add_constant("lr", NAMES[jump.register], 0), go]))


def return_through_link(function: Function) -> None:
    """Makes `longjmp` end in `bx lr`, for an image with no shadow stack.

    It is then one more unprotected return. ARMv6-M's `bx r3` would look like an unchecked call.
    """
    for jump in function.with_role(Role.LONG_JUMP):
        jump.replace(Patch("\n".join([*add_constant("lr", NAMES[jump.register], 0), "bx lr"])))
