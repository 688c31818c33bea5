"""Where a function compares sp with the running task's mark.

The comparison vouches for a few bytes below sp too. So a caller makes it once for its frame, and a callee that calls
nothing needs none for its return address.
"""

from __future__ import annotations

from collections.abc import Iterator

from casehard.rewriter.frames import Frames
from casehard.rewriter.program import Function, Node, Role, StackChange

_CALLS = (Role.CALL, Role.INDIRECT_CALL, Role.TAIL_CALL, Role.INDIRECT_TAIL_CALL)


def _grows(node: Node, frames: Frames) -> bool:
    before, after = frames.depth(node.before), frames.depth(node.after)
    return node.stack_change is not StackChange.SWITCH and bool(after) and (before is None or before < (after or 0))


def _grows_again(node: Node, frames: Frames) -> bool:
    seen = {node}
    while node.role in (Role.PLAIN, Role.JUMP) and node.successors and node.successors[0] not in seen:
        seen.add(node := node.successors[0])
        if _grows(node, frames):
            return True
    return False


def finished_frames(function: Function, frames: Frames) -> Iterator[Node]:
    """The nodes that complete a frame from which a call is made."""
    pending = [node for node in function.with_role(*_CALLS) if frames.depth(node.before) != 0]
    predecessors, calling = function.predecessors() if pending else {}, set(pending)
    while pending:
        earlier = [node for node in predecessors[pending.pop()] if node not in calling]
        calling.update(earlier)
        pending += earlier
    return (n for n in function.nodes if n in calling and _grows(n, frames) and not _grows_again(n, frames))
