"""Finds where a function must compare sp with the running task's stack limit.

The comparison vouches for a few bytes below sp too. So a caller makes it once for its frame, and a callee that calls
nothing needs none for its return address.
"""

from __future__ import annotations

from collections.abc import Iterator

from casehard.rewriter.frames import Frames
from casehard.rewriter.graphs import reachable
from casehard.rewriter.program import ALL_CALLS, Function, Node, Role, StackChange


def _grows(node: Node, frames: Frames) -> bool:
    before, after = frames.depth(node.before), frames.depth(node.after)
    return node.stack_change is not StackChange.SWITCH and bool(after) and (before is None or before < (after or 0))


def _grows_again(node: Node, frames: Frames) -> bool:
    """Returns whether the frame grows further before control can branch."""
    seen = {node}
    while node.role in (Role.PLAIN, Role.JUMP) and node.successors and node.successors[0] not in seen:
        seen.add(node := node.successors[0])
        if _grows(node, frames):
            return True
    return False


def finished_frames(function: Function, frames: Frames) -> Iterator[Node]:
    """Yields the nodes that complete a frame from which a call is made."""
    calls = [node for node in function.with_role(*ALL_CALLS) if frames.depth(node.before) != 0]
    calling = reachable(calls, function.predecessors().__getitem__) if calls else set()
    return (n for n in function.nodes if n in calling and _grows(n, frames) and not _grows_again(n, frames))
