"""Brings a function's return mask from emr at its entry to emb at its return.

A call overwrites emr, so a function that calls keeps the mask in the shadow of its frame's top word.

sw ra, 12(sp)      →    sw     ra, 12(sp)
                        lui    a5, DISTANCE
                        add    a5, a5, sp
                        ecr.sw emr, 12(a5)

ret                →    lui    a5, DISTANCE        in a leaf: ecr.addi emb, emr, 0
                        add    a5, a5, sp
                        ecr.lw emb, -4(a5)
                        ret
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import partial

from casehard.isa.riscv.arithmetic import split
from casehard.isa.riscv.registers import SP
from casehard.model.errors import RefusalError
from casehard.rewriter.frames import Frames
from casehard.rewriter.graphs import reachable
from casehard.rewriter.program import CALLS, EXITS, Function, Node, Patch, Role, Scratch
from casehard.rewriter.riscv import patches
from casehard.rewriter.riscv.lift import RiscVProgram

_IN_EMR, _IN_SHADOW = 1, 2
_SLOT = -4  # from the entry sp


def _leaves(frames: Frames, node: Node) -> bool:
    """Whether this node returns to the caller, by itself or through a tail call. Other exits never come back."""
    return node.role is Role.RETURN or (node.role in EXITS and frames.balanced(node.before))


def _runs_straight_out(node: Node, frames: Frames, predecessors: dict[Node, list[Node]]) -> bool:
    """Whether straight code, which nothing else joins, leads from this node to a return."""
    while node.role in (Role.PLAIN, Role.JUMP) and node.successors and len(predecessors[node.successors[0]]) == 1:
        node = node.successors[0]
    return _leaves(frames, node)


def _whereabouts(function: Function, first: int, saves: Collection[Node], reloads: Collection[Node]) -> dict[Node, int]:
    """Where the mask is sure to be, before each node."""
    before, pending = {function.nodes[0]: first}, [function.nodes[0]]
    while pending:
        places = before[node := pending.pop()]
        if node in saves:
            places = _IN_EMR | _IN_SHADOW if places & _IN_EMR else 0
        elif node in reloads:
            places = _IN_EMR | _IN_SHADOW if places & _IN_SHADOW else 0
        elif node.role in CALLS:
            places &= _IN_SHADOW
        for successor in node.successors:
            if before.get(successor) != (joined := places & before.get(successor, places)):
                before[successor] = joined
                pending.append(successor)
    return before


@dataclass(frozen=True)
class ReturnMasks:
    """The pass that keeps each function's return mask."""

    program: RiscVProgram
    distance: int  # from the stack to its shadow

    def _access(self, operation: str, depth: int, scratch: Scratch) -> str:
        via, (high, low) = scratch.names[0], split(self.distance + depth + _SLOT + scratch.sp_shift)
        return f"li {via}, {high}\nadd {via}, {via}, sp\n{operation}, {low}({via})"

    def _patch(self, operation: str, depth: int | None) -> Patch:
        return Patch(partial(self._access, operation, depth or 0), scratch=1)

    def _moves(self, function: Function, store: bool) -> Iterator[Node]:
        """Where the compiler spills or reloads the return address."""
        frames = self.program.frames
        for node in function.nodes:
            access = node.access
            if access and access.store == store and access.base == SP and frames.depth(node.after) is not None:
                state = node.before if store else node.after
                if frames.is_return_address(state.registers[access.registers[0]]):
                    yield node

    def _require_own_slot(self, call: Node) -> None:
        """Refuses a call from a function with no frame, if the callee would use the same shadow slot."""
        pending, seen = [call.callee], set[int]()
        while pending:
            address = pending.pop()
            if address is None or next(self.program.functions[address].with_role(*CALLS), None):
                reason = "a function without a frame calls one that calls on, so its return mask has no place"
                raise RefusalError(call.address, reason, "choose the other passes")
            seen.add(address)
            tails = self.program.functions[address].with_role(Role.TAIL_CALL, Role.INDIRECT_TAIL_CALL)
            pending += [tail.callee for tail in tails if tail.callee not in seen]

    def keep(self, function: Function) -> bool:
        """Adds the code that keeps a function's return mask. Returns whether the function needs the shadow stack."""
        frames, predecessors = self.program.frames, function.predecessors()
        exits = [node for node in function.nodes if _leaves(frames, node)]
        live = reachable(exits, predecessors.__getitem__)
        calls = [node for node in function.with_role(*CALLS) if node in live]
        for call in calls:
            if frames.depth(call.before) == 0:
                self._require_own_slot(call)
        saves = {node for node in self._moves(function, store=True) if calls and node in live}
        reloads = {node for node in self._moves(function, store=False) if calls and node in live}
        reloads = {node for node in reloads if not _runs_straight_out(node, frames, predecessors)}
        before = _whereabouts(function, _IN_EMR, saves, reloads)
        if not all(before.get(node, _IN_EMR) for node in exits):
            entry, saves, reloads = function.nodes[0], set(), set()
            save = self._patch("ecr.sw emr", 0)
            function.preamble.append(patches.expand(save, entry.live_in, 0, entry.before, entry.address, frames))
            before = _whereabouts(function, _IN_EMR | _IN_SHADOW, saves, reloads)
        for node in (*saves, *reloads):
            node.insert_after(self._patch("ecr.sw emr" if node in saves else "ecr.lw emr", frames.depth(node.after)))
        for node in exits:
            register = "emb" if node.role is Role.RETURN else "emr"
            if not before.get(node, _IN_EMR) & _IN_EMR:
                node.insert_before(self._patch(f"ecr.lw {register}", 0))
            elif node.role is Role.RETURN:
                node.insert_before(Patch("ecr.addi emb, emr, 0"))
        return bool(calls)
