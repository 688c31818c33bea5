"""Where `setjmp` is called, and where its caller's token goes."""

from __future__ import annotations

from dataclasses import dataclass

from casehard.model.errors import ONLY_CHECK_CALLS, RefusalError
from casehard.model.settings import ONLY_CFI
from casehard.rewriter.frames import Frames
from casehard.rewriter.program import Function, Node

Places = list[tuple[Node, int]]  # each with the token's distance from sp before it


@dataclass(frozen=True)
class Site:
    label: str
    token_offset: int  # from sp at the call
    token: int


def no_long_jump(node: Node) -> RefusalError:
    return RefusalError(
        node.address, "the firmware switches stacks in a way that is no longjmp", "choose --pass cfi", ONLY_CFI
    )


def token_places(function: Function, calls: list[Node], frames: Frames, width: int) -> tuple[Places, Places]:
    """The calls, before which the token is written below the return address, and the nodes that give its slot up."""
    slots = {min(frames.return_slots(call.before), default=0) - width for call in calls}
    slot, armed, cleared = min(slots), Places(), Places()
    for call in calls:
        now = frames.depth(call.before)
        if now is None or len(slots) > 1 or not -now <= slot < -width:
            reason = "setjmp is called from a frame whose size is not fixed"
            raise RefusalError(call.address, reason, ONLY_CHECK_CALLS, ONLY_CFI)
        armed.append((call, slot + now))
    for node in function.nodes:
        before, after = frames.depth(node.before), frames.depth(node.after)
        if after is not None and after < -slot and (before is None or before >= -slot):
            if before is None:
                reason = "a frame that called setjmp ends in one step from an unknown size"
                raise RefusalError(node.address, reason, ONLY_CHECK_CALLS, ONLY_CFI)
            cleared.append((node, slot + before))
    return armed, cleared
