"""Lets `longjmp` go only to a call of `setjmp` whose frame is still live. Each instruction set has the listings.

Before it calls `setjmp`, a function writes a cookie to the shadow slot below its return address, and it clears that
slot when it gives the frame up. `longjmp` hands its new sp and target to the routine `resume`, which looks the
target up among the calls of `setjmp` and compares the cookie.

A function with several calls of `setjmp` may have made only some of them. So each has a bit of its own in the cookie,
which is set when that call returns, and which `resume` requires too.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from casehard.isa.instruction import Instruction
from casehard.model.errors import RefusalError, only_cfi_possible
from casehard.rewriter.frames import Frames
from casehard.rewriter.graphs import reachable
from casehard.rewriter.liveness import keep_live
from casehard.rewriter.program import CALLS, Function, Node, Patch, Role, StackChange
from casehard.runtime.contract import COOKIE_CALL_BITS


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
    def add_to_cookie(self, bit: int, offset: int) -> Patch:
        """Returns the patch that sets a bit of the cookie in that slot."""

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

    def _first_writes(self, function: Function, calls: Sequence[Node], slot: int) -> list[Node]:
        """Returns where to write the cookie with no bit set: on each path to one of the calls, but never behind one."""

        def keeping_slot(nodes: Iterable[Node]) -> list[Node]:
            return [node for node in nodes if (now := self.frames.depth(node.before)) is None or now >= -slot]

        behind = reachable((n for call in calls for n in call.successors), lambda node: keeping_slot(node.successors))
        predecessors = function.predecessors()
        between = behind & reachable(calls, lambda node: keeping_slot(predecessors[node]))
        return [
            node
            for node in function.nodes
            if node not in behind and (node in calls or not between.isdisjoint(node.successors))
        ]

    def leave_cookies(self, function: Function, calls: Sequence[Node], sites: list[Site]) -> None:
        """Writes the function's cookie before these calls of `setjmp`, and adds them to `sites`. Its exits clear it."""
        if not calls:
            return
        depth, width, cookie = self.frames.depth, self.frames.width, self.cookie(len(sites))
        slots = {min(self.frames.return_slots(call.before), default=0) - width for call in calls}
        slot = min(slots)
        if len(calls) > len(COOKIE_CALL_BITS):
            reason = f"one function calls setjmp in more than {len(COOKIE_CALL_BITS)} places"
            raise only_cfi_possible(calls[0].address, reason)
        for call, bit in zip(calls, COOKIE_CALL_BITS if calls[1:] else [0], strict=False):
            now = depth(call.before)
            if now is None or len(slots) > 1 or not -now <= slot < -width:
                raise only_cfi_possible(call.address, "setjmp is called from a frame whose size is not fixed")
            call.return_label = f"resume_site_{len(sites)}"
            if bit:
                call.insert_after(self.add_to_cookie(bit, slot + now))
            sites.append(Site(call.return_label, slot + now, cookie | bit))
        for node in self._first_writes(function, calls, slot) if calls[1:] else calls:
            goes_after = node.role is Role.PLAIN and not node.predicated  # it may be the end of the prologue
            if (now := depth(node.after if goes_after else node.before)) is None or now < -slot:
                raise only_cfi_possible(node.address, "setjmp is called from a frame whose size is not fixed")
            (node.insert_after if goes_after else node.insert_before)(self.write_cookie(cookie, slot + now))
        for node in function.nodes:
            before, after = depth(node.before), depth(node.after)
            if after is not None and after < -slot and (before is None or before >= -slot):  # sp rises past the slot
                if before is None:
                    reason = "a function that calls setjmp frees a frame of variable size in one step"
                    raise only_cfi_possible(node.address, reason)
                node.insert_before(self.write_cookie(0, slot + before))
