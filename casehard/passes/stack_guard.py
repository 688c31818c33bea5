"""Decides where sp must be compared with the stack's limit. Each instruction set has the listing, and its budgets.

A depth is safe if sp is known to lie inside the stack there, as after a check, or a store that the guard would have
stopped. Code may go a little further than that, since the guard lies below the stack.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator

from casehard.rewriter.frames import Frames
from casehard.rewriter.graphs import reachable
from casehard.rewriter.program import ALL_CALLS, Function, Node, Role, StackChange


def safe_depths(function: Function, at_entry: int, learn: Callable[[Node, int], int | None]) -> dict[Node, int]:
    """Returns the greatest depth that is safe after each node, on every path.

    `learn` gives the one after a node from the one before it, or None to follow that path no further.
    """
    before, after, pending = {function.nodes[0]: at_entry}, dict[Node, int](), [function.nodes[0]]
    while pending:
        node = pending.pop()
        if (safe := learn(node, before[node])) is not None:
            after[node] = safe
            for successor in node.successors:
                if successor not in before or safe < before[successor]:
                    before[successor] = safe
                    pending.append(successor)
    return after


def fewest_checks(
    growing: list[Node], frames: Frames, small: int, is_enough: Callable[[Collection[Node]], bool]
) -> list[Node]:
    """Returns which nodes that lower sp need a check: none, those that lower it by more than `small`, or all."""
    large = [node for node in growing if frames.growth(node) > small]
    return next((nodes for nodes in ([], large) if not growing or is_enough(set(nodes))), growing)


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
    """Yields the nodes that complete a frame from which a call is made. There sp is compared with the task's limit.

    The comparison vouches for a few bytes below sp too. So a caller makes it once for its frame, and a callee that
    calls nothing needs none for its return address.
    """
    calls = [node for node in function.with_role(*ALL_CALLS) if frames.depth(node.before) != 0]
    calling = reachable(calls, function.predecessors().__getitem__) if calls else set()
    return (n for n in function.nodes if n in calling and _grows(n, frames) and not _grows_again(n, frames))
