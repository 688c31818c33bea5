"""Code behind a test of addresses that only the linker knew, which the compiler therefore could not drop."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from casehard.isa.thumb.operands import WORD
from casehard.isa.thumb.registers import FLAGS
from casehard.rewriter.program import CALLS, Function, Node, Role
from casehard.rewriter.values import Kind, number_of

_EQ, _NE, _HS, _LO, _HI, _LS = 0, 1, 2, 3, 8, 9


def _compared(branch: Node, predecessors: Mapping[Node, Sequence[Node]]) -> tuple[int, int] | None:
    """The two constants whose comparison set the flags that the branch tests."""
    node = branch
    while len(predecessors[node]) == 1 and (node := predecessors[node][0]) is not branch:
        if node.role in CALLS:
            return None
        if (found := node.instruction) and found.writes & FLAGS:
            if found.name != "cmp" or found.operands.get("s"):
                return None
            left = number_of(node.before.registers[found.n], Kind.CONSTANT)
            right = number_of(node.before.registers[found.m], Kind.CONSTANT) if found.imm is None else found.imm & WORD
            return None if left is None or right is None else (left, right)
    return None


def _ways_on(node: Node, predecessors: Mapping[Node, Sequence[Node]]) -> Sequence[Node]:
    condition = node.condition
    if node.role is Role.BRANCH and node.instruction and node.instruction.name == "b":
        condition = node.instruction.operands["c"]
    if condition is None or (pair := _compared(node, predecessors)) is None:
        return node.successors
    left, right = pair
    holds = {_EQ: left == right, _NE: left != right, _HS: left >= right, _LO: left < right}
    holds |= {_HI: left > right, _LS: left <= right}
    if condition not in holds:
        return node.successors
    return node.targets if holds[condition] else node.successors[len(node.targets) :]


def never_runs(function: Function, node: Node) -> bool:
    """Whether every path to the node takes a branch the way that its constants rule out."""
    predecessors = function.predecessors()
    seen, pending = {function.nodes[0]}, [function.nodes[0]]
    while pending and node not in seen:
        following = [successor for successor in _ways_on(pending.pop(), predecessors) if successor not in seen]
        seen.update(following)
        pending += following
    return node not in seen
