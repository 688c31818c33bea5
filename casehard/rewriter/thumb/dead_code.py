"""Code behind a test of addresses that only the linker knew, which the compiler therefore could not drop."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from casehard.isa.thumb.operands import WORD
from casehard.isa.thumb.registers import FLAGS
from casehard.rewriter.graphs import reachable
from casehard.rewriter.program import CALLS, Function, Node, Role
from casehard.rewriter.thumb.evaluation import condition_holds


def _compared(branch: Node, predecessors: Mapping[Node, Sequence[Node]]) -> tuple[int, int] | None:
    """Returns the two constants whose comparison set the flags that the branch tests."""
    node = branch
    while len(predecessors[node]) == 1 and (node := predecessors[node][0]) is not branch:
        if node.role in CALLS:
            return None
        if (found := node.instruction) and found.writes & FLAGS:
            if found.name != "cmp" or found.operands.get("s"):
                return None
            left = node.before.constant(found.n)
            right = node.before.constant(found.m) if found.imm is None else found.imm & WORD
            return None if left is None or right is None else (left, right)
    return None


def _ways_on(node: Node, predecessors: Mapping[Node, Sequence[Node]]) -> Sequence[Node]:
    """Returns the node's successors, less the one that a comparison of constants rules out."""
    condition = node.condition
    if node.role is Role.BRANCH and node.instruction and node.instruction.name == "b":
        condition = node.instruction.operands["c"]
    if condition is None or (pair := _compared(node, predecessors)) is None:
        return node.successors
    if (holds := condition_holds(condition, *pair)) is None:
        return node.successors
    return node.targets if holds else node.successors[len(node.targets) :]


def never_runs(function: Function, node: Node) -> bool:
    """Returns whether every path to the node takes a branch the way that its constants rule out."""
    predecessors = function.predecessors()
    return node not in reachable(function.nodes[:1], lambda other: _ways_on(other, predecessors))
