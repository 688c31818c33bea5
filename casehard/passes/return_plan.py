"""Finds where a function spills and reloads its return address, and decides which reloads need the shadow stack.

A reload needs none while the link register still holds the address. The listings are in each instruction set's
`shadow_stack.py`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from casehard.isa.instruction import Access, Instruction
from casehard.rewriter.frames import Frames
from casehard.rewriter.graphs import reachable
from casehard.rewriter.liveness import keep_live
from casehard.rewriter.program import CALLS, Function, Node, Patch, Role
from casehard.rewriter.values import Kind, State, number_of

InFrame = Callable[[Access, State], bool]  # whether an access is one by which registers are saved and restored


class Move(NamedTuple):
    """An instruction that stores the return address in the frame, or loads it from there."""

    node: Node
    instruction: Instruction
    access: Access
    register: int
    slot: int  # its offset from the entry sp


@dataclass(frozen=True)
class ReturnPlan:
    frames: Frames
    spills: list[Move]
    reloads: list[Move]
    intact: frozenset[Node] = frozenset()  # the reloads at which the link register still holds the address
    late: Node | None = None  # the copy can wait until this node, as some paths leave before it

    @property
    def copied(self) -> list[Move]:
        """The spills that need a copy in the shadow stack."""
        return self.spills if len(self.intact) < len(self.reloads) else []

    def copy_offset(self, spill: Move) -> int:
        """Returns the distance from sp to the spill's slot, where the copy is made."""
        return spill.slot + (self.frames.depth(self.late.before if self.late else spill.node.after) or 0)

    def insert_copy(self, spill: Move, patch: Patch) -> None:
        (self.late.insert_before if self.late else spill.node.insert_after)(patch)


def _moves(function: Function, frames: Frames, is_in_frame: InFrame, store: bool) -> Iterator[Move]:
    """Yields the spills of the return address if `store` is set, and otherwise its reloads."""
    for node in function.nodes:
        access, state = node.access, node.before
        if not (node.instruction and access and access.store == store and is_in_frame(access, state)):
            continue
        start = number_of(frames.address_of(access, state), Kind.STACK)
        if start is not None and access.width == frames.width and not access.floating:
            for position, register in enumerate(access.registers):
                slot = start + frames.width * position
                if frames.is_return_address(state.registers[register] if store else state.slots.get(slot)):
                    yield Move(node, node.instruction, access, register, slot)


def is_simple(function: Function, frames: Frames) -> bool:
    """Returns whether the function's frame has a fixed size, and no `longjmp` comes back to it."""
    return all(
        frames.depth(node.before) is not None and not (node.stack_change or node.return_label)
        for node in function.nodes
    )


def _latest_copy(
    spill: Node, needy: set[Node], clobbering: set[Node], sources: Mapping[Node, Sequence[Node]], frames: Frames
) -> Node | None:
    """Returns the node until which the copy can wait, or None if it must follow the spill.

    That node comes just after the last branch whose other side needs no copy. `needy` holds the nodes that lead to a
    reload which needs one, `clobbering` those that overwrite the link register, and `sources` each node's predecessors.
    """
    node, late = spill, None
    while len(onward := [successor for successor in node.successors if successor in needy]) == 1:
        if len(sources[onward[0]]) > 1 or node in clobbering or node.predicated:
            break
        late = onward[0] if len(node.successors) > 1 else late
        node = onward[0]
    return late if late and (frames.depth(late.before) or 0) >= (frames.depth(spill.after) or 0) else None


def _without_needless_copies(function: Function, plan: ReturnPlan) -> ReturnPlan:
    """Returns the plan of a function with one spill, with no copy on the paths that leave the link register alone.

    It keeps that register live on those paths, so that no patch borrows it.
    """
    frames, spill, sources = plan.frames, plan.spills[0].node, function.predecessors()
    link, ends = 1 << frames.link, {reload.node for reload in plan.reloads}

    def forward(node: Node) -> Iterable[Node]:
        return () if node in ends else node.successors

    def backward(node: Node) -> Iterable[Node]:
        return () if node is spill else sources[node]

    behind = reachable(
        (node for end in ends for node in end.successors), lambda node: () if node is spill else node.successors
    )
    if behind & ends:
        return plan
    spilled = reachable(spill.successors, forward) & reachable(ends, backward)
    clobbering = {node for node in spilled - ends if node.writes & link or node.role in CALLS}
    needy = reachable(reachable(clobbering, forward) & ends, backward)
    late = _latest_copy(spill, needy, clobbering, sources, frames) if needy else None
    if needy and late is None:
        return plan
    intact = ends - (reachable([late], forward) if late else set())
    if late and (ends - intact) & reachable(spill.successors, lambda node: () if node is late else forward(node)):
        return plan
    users = intact | {late} if late else intact
    keep_live(frames.link, across=reachable(users, backward) - users, up_to=users)
    return replace(plan, intact=frozenset(intact), late=late)


def plan_returns(
    function: Function, frames: Frames, is_in_frame: InFrame, may_skip: Callable[[Move], bool]
) -> ReturnPlan:
    """Returns the function's plan. `may_skip` says whether a reload may be left out if the link register is intact."""
    loads = _moves(function, frames, is_in_frame, store=False)
    reloads = [move for move in loads if move.node.role is Role.RETURN or move.node.live_out >> move.register & 1]
    slots = {move.slot for move in reloads}
    spills = [move for move in _moves(function, frames, is_in_frame, store=True) if move.slot in slots]
    plan = ReturnPlan(frames, spills, reloads)
    is_usual = len(spills) == 1 and spills[0].register == frames.link and all(map(may_skip, reloads))
    return _without_needless_copies(function, plan) if is_usual and is_simple(function, frames) else plan
