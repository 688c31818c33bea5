"""Decides where sp must be compared with the stack's limit. Each instruction set has the listing, and its budgets.

A depth is safe if sp is known to lie inside the stack there, as after a check, or a store that the guard would have
stopped. Code may go a little further than that, since the guard lies below the stack.
"""

from __future__ import annotations

from collections.abc import Callable, Collection

from casehard.rewriter.frames import Frames
from casehard.rewriter.program import Function, Node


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
