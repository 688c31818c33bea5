"""Saves flash after the passes, by letting paths that end alike share one copy of their ending.

Hand-written library code jumps into other functions' tails. The lifter gives each function its own
copy, so that each can be analysed alone; where the copies came out interchangeable, one is enough.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from heapq import heappop, heappush
from itertools import count

from casehard.isa.thumb.core import Core
from casehard.isa.thumb.registers import FLAGS, PC
from casehard.rewriter.graphs import reachable
from casehard.rewriter.program import CALLS, Function, Node, Patch, Program, Role
from casehard.rewriter.thumb.transfer import depth, is_return_address, return_slots
from casehard.rewriter.values import Kind

_NEVER_SHARED = (Role.SWITCH, Role.COMPUTED, Role.LONG_JUMP, Role.RESUME)
_LONG_PATH, _USUAL_CALL = 20, 12  # instructions


def _redirect(nodes: Iterable[Node], replacements: Mapping[Node, Node]) -> None:
    for node in nodes:
        node.next = node.next and replacements.get(node.next, node.next)
        node.targets = tuple(replacements.get(target, target) for target in node.targets)


def _spares_live_registers(original: Node, copy: Node) -> bool:
    """Returns whether the original's patches borrow no register that is live only in the copy."""
    only_in_copy = copy.live_in & ~original.live_in | copy.live_out & ~original.live_out
    if not only_in_copy:
        return True
    if only_in_copy & FLAGS or (original.instruction and original.instruction.reads >> PC & 1):
        return False
    patches = (*original.prefix, original.replacement, *original.suffix)
    fixed = all(patch is None or isinstance(patch.listing, str) for patch in patches)
    return fixed and patches == (*copy.prefix, copy.replacement, *copy.suffix)


def _stands_in(original: Node, copy: Node) -> bool:
    """Returns whether all that the original's patches rely on is as true of the copy."""
    if original.role is not copy.role or original.role in _NEVER_SHARED or original.instruction is not copy.instruction:
        return False
    if original.return_label or copy.return_label or not _spares_live_registers(original, copy):
        return False
    if depth(original.before) is None or sorted(return_slots(original.before)) != sorted(return_slots(copy.before)):
        return False
    if (len(original.prefix), len(original.suffix)) != (len(copy.prefix), len(copy.suffix)):
        return False
    for register, (relied_on, held) in enumerate(zip(original.before.registers, copy.before.registers, strict=True)):
        matters = relied_on is not None and (relied_on.kind is not Kind.ENTRY or is_return_address(relied_on))
        if matters and (original.live_in | copy.live_in) >> register & 1 and relied_on != held:
            return False
    return [node.address for node in original.successors] == [node.address for node in copy.successors]


def _borrowable(function: Function, originals: Mapping[tuple[int, Role], Node]) -> dict[Node, Node]:
    """Returns the nodes of the function for which another function's original can run instead."""
    own, sources = set(function.nodes), function.predecessors()
    pairs = {node: originals.get((node.address, node.role), node) for node in function.nodes}
    pairs = {copy: original for copy, original in pairs.items() if original not in own and _stands_in(original, copy)}
    doubted = list(pairs)
    while doubted:
        copy = doubted.pop()
        if copy in pairs and not all(
            mine.role is Role.TAIL_CALL or pairs.get(mine) is theirs
            for mine, theirs in zip(copy.successors, pairs[copy].successors, strict=True)
        ):
            del pairs[copy]
            doubted += sources[copy]
    predicated = {member for node in function.nodes for member in node.predicated}
    return {
        copy: original for copy, original in pairs.items() if copy not in predicated and copy.role is not Role.TAIL_CALL
    }


def _shortest_paths(function: Function) -> dict[Node, int]:
    """Returns the fewest instructions that run before each node, with a guess for each call."""
    found: dict[Node, int] = {}
    order, pending = count(), [(0, -1, function.nodes[0])]
    while pending:
        length, _, node = heappop(pending)
        if node not in found:
            found[node] = length
            length += _USUAL_CALL if node.role in CALLS else 1
            for successor in node.successors:
                heappush(pending, (length, next(order), successor))
    return found


def _share_returns(function: Function, elsewhere: dict[Patch | None, Node]) -> None:
    """Lets equal returns share one copy, here or `elsewhere`.

    A return that is branched to anyway may lie anywhere. One at the end of a long path can afford a branch.
    """
    returns = [node for node in function.with_role(Role.RETURN) if node.replacement and not node.prefix]
    if not returns:
        return
    predicated = {member for node in function.nodes for member in node.predicated}
    fallen_into = {node.next for node in function.nodes}
    lengths, here, moved = _shortest_paths(function), dict[Patch | None, Node](), {}
    stays = {
        node for node in returns if node in fallen_into and (node in predicated or lengths.get(node, 0) < _LONG_PATH)
    }
    for node in sorted(returns, key=lambda node: (node not in stays, node in predicated)):
        same_return = here.get(node.replacement) or elsewhere.get(node.replacement)
        if same_return and node not in stays:
            moved[node] = same_return
        elif node not in predicated:
            here[node.replacement] = node
    _redirect(function.nodes, moved)
    elsewhere.update(here)


def sharing_functions(program: Program) -> set[Function]:
    """Returns the functions with a tail in common. Their patches must come out alike, to share it again."""
    owners: dict[int, Function] = {}
    found = set()
    for function in program.functions.values():
        for node in (node for node in function.nodes if node.instruction):
            if (owner := owners.setdefault(node.address, function)) is not function:
                found |= {owner, function}
    return found


def share_endings(program: Program, core: Core) -> None:
    """Merges the tails and returns that came out alike.

    Under inline checks, tails stay apart: a copy's stores may lack the checks that the original's rest on. ARMv6-M
    cannot branch to another function.
    """
    functions = [function for function in program.functions.values() if not function.trusted_as and not function.stays]
    originals: dict[tuple[int, Role], Node] = {}
    for function in functions:  # in address order, so that the function which holds the bytes comes last
        for node in function.nodes:
            if node.address >= function.address or (node.address, node.role) not in originals:
                originals[node.address, node.role] = node
    borrowed = [{} if core.checks else _borrowable(function, originals) for function in functions]
    returns: dict[Patch | None, Node] = {}
    for function, replacements in zip(functions, borrowed, strict=True):
        _redirect(function.nodes if replacements else (), replacements)
        _share_returns(function, {} if core.is_armv6m else returns)
    needed = reachable((function.nodes[0] for function in functions), lambda node: node.successors)
    for function in functions:
        members = {member for node in function.nodes if node in needed for member in node.predicated}
        function.nodes = [node for node in function.nodes if node in needed or node in members]
