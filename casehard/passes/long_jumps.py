"""Lets `longjmp` go only to a call of `setjmp` whose frame is still live. Each instruction set has the listings.

Before it calls `setjmp`, a function writes a cookie to the shadow slot below its return address, and it clears that
slot when it gives the frame up. `longjmp` hands its new sp and target to the routine `resume`, which looks the
target up among the calls of `setjmp` and compares the cookie.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from casehard.isa.instruction import Instruction
from casehard.model.errors import RefusalError, only_cfi_possible
from casehard.rewriter.frames import Frames
from casehard.rewriter.liveness import keep_live
from casehard.rewriter.program import CALLS, Function, Node, Patch, Role, StackChange


@dataclass(frozen=True)
class Site:
    """A call of `setjmp`."""

    label: str  # where it returns to
    cookie_offset: int  # from sp at the call
    cookie: int


def no_long_jump(node: Node) -> RefusalError:
    return only_cfi_possible(node.address, "the firmware switches stacks, and this is not how a longjmp does it")


class LongJumps(ABC):
    frames: Frames
    sp_carrier: int  # the register in which `resume` gets the new sp

    @abstractmethod
    def cookie(self, number: int) -> int:
        """Returns the cookie with this number. None may look like a return address or a stack address."""

    @abstractmethod
    def write_cookie(self, cookie: int, offset: int) -> Patch:
        """Returns the patch that writes it to the shadow slot of the word at sp + offset."""

    @abstractmethod
    def divert_new_sp(self, node: Node, instruction: Instruction) -> Patch | None:
        """Returns what loads the carrier in place of sp, or None if the carrier is in use."""

    @abstractmethod
    def disturbs_carrier(self, node: Node) -> bool: ...

    def is_needless(self, node: Node, later: Collection[Node]) -> bool:
        """Returns whether an instruction that would disturb the carrier can be dropped."""
        return False

    @abstractmethod
    def go_to_resume(self, jump: Node) -> Patch:
        """Returns what replaces the final jump."""

    def redirect(self, function: Function) -> None:
        """Leads each `longjmp` through `resume`. From the load of sp to the jump, the new sp waits in the carrier."""
        jumps = list(function.with_role(Role.LONG_JUMP))
        predecessors = function.predecessors() if jumps else {}
        pending, between = list(jumps), set(jumps)
        while pending:
            for node in (node for node in predecessors[pending.pop()] if node not in between):
                between.add(node)
                loads_sp = node.stack_change is StackChange.SWITCH
                if loads_sp and node.instruction and (diverted := self.divert_new_sp(node, node.instruction)):
                    node.replace(diverted)
                    continue
                uses_sp = (node.reads | node.writes) >> self.frames.sp & 1
                if self.is_needless(node, between):
                    node.replace(Patch(""))
                elif uses_sp or node.role in CALLS or self.disturbs_carrier(node):
                    raise no_long_jump(node)
                pending.append(node)
        keep_live(self.sp_carrier, between)
        for jump in jumps:
            if jump.register == self.sp_carrier:
                raise no_long_jump(jump)
            jump.replace(self.go_to_resume(jump))

    def leave_cookies(self, function: Function, calls: Sequence[Node], sites: list[Site]) -> None:
        """Writes the function's cookie before these calls of `setjmp`, and adds them to `sites`. Its exits clear it."""
        if not calls:
            return
        depth, width, cookie = self.frames.depth, self.frames.width, self.cookie(len(sites))
        slots = {min(self.frames.return_slots(call.before), default=0) - width for call in calls}
        slot = min(slots)
        for call in calls:
            now = depth(call.before)
            if now is None or len(slots) > 1 or not -now <= slot < -width:
                raise only_cfi_possible(call.address, "setjmp is called from a frame whose size is not fixed")
            call.return_label = f"resume_site_{len(sites)}"
            call.insert_before(self.write_cookie(cookie, slot + now))
            sites.append(Site(call.return_label, slot + now, cookie))
        for node in function.nodes:
            before, after = depth(node.before), depth(node.after)
            if after is not None and after < -slot and (before is None or before >= -slot):  # sp rises past the slot
                if before is None:
                    reason = "a function that calls setjmp frees a frame of variable size in one step"
                    raise only_cfi_possible(node.address, reason)
                node.insert_before(self.write_cookie(0, slot + before))
