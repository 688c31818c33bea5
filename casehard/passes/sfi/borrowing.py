"""A loop that is short of registers borrows some which it never touches. They wait below sp until it ends."""

from __future__ import annotations

from casehard.isa.a64 import encode
from casehard.isa.a64.operation import SP, bit
from casehard.passes.sfi.loops import Loop, Region
from casehard.passes.sfi.registers import SPARE_ORDER, Emitter
from casehard.rewriter.a64.liveness import Liveness
from casehard.rewriter.a64.program import Node

_SLOTS = (-32, -48)  # a pair in each; a single spill lies above them


class Borrowing:
    """Which pairs of registers each loop borrows."""

    def __init__(self, region: Region, liveness: Liveness) -> None:
        self._region, self._liveness = region, liveness
        self._pairs: dict[Node, list[tuple[int, int]]] = {}  # one list for all nodes of a loop

    def live(self, node: Node) -> int:
        """The registers that are live before a node, without the borrowed ones."""
        return self._liveness.before(node) & ~sum(bit(one) | bit(other) for one, other in self._pairs.get(node, ()))

    def _shortage(self, header: Node, loop: Loop) -> int:
        """How many more registers a loop could use than are free."""
        whole, taken = self._liveness.whole_before(header), self._liveness.before(header) | loop.changed
        wanted = sum(bool(whole & bit(base)) for base in loop.bases) + bool(loop.prepared)
        return wanted - sum(not taken & bit(register) for register in SPARE_ORDER)

    def _can_borrow(self, loop: Loop) -> bool:
        arrivals = (earlier for node in loop.body for earlier in self._region.before[node] if earlier not in loop.body)
        is_plain = not any(node.is_call or node.is_exit or node in self._pairs for node in loop.body)
        return is_plain and not loop.changed & bit(SP) and not any(earlier.table for earlier in arrivals)

    def plan(self) -> None:
        """Chooses the registers. Outer loops go first, as they are entered less often."""
        loops = self._region.loops
        for header, loop in loops.items():
            shortage = max(self._shortage(node, loops[node]) for node in loop.body if node in loops)
            if shortage > 0 and self._can_borrow(loop):
                used = loop.changed
                for node in loop.body:
                    used |= node.operation.reads
                idle = [register for register in SPARE_ORDER if self.live(header) & ~used & bit(register)]
                pairs = list(zip(idle[::2], idle[1::2], strict=False))[: min((shortage + 1) // 2, len(_SLOTS))]
                self._pairs |= dict.fromkeys(loop.body if pairs else (), pairs)

    def give_back(self, emitter: Emitter, node: Node, following: Node) -> None:
        """Reloads the borrowed registers on an edge that leaves their loop."""
        if self._pairs.get(node) is not self._pairs.get(following):
            for pair, slot in zip(self._pairs.get(node, ()), _SLOTS, strict=False):
                emitter.emit(encode.pair_at_sp(*pair, slot, loads=True))

    def take(self, emitter: Emitter, node: Node, following: Node) -> None:
        """Stores the borrowed registers on an edge that enters their loop."""
        if self._pairs.get(node) is not self._pairs.get(following):
            for pair, slot in zip(self._pairs.get(following, ()), _SLOTS, strict=False):
                emitter.emit(encode.pair_at_sp(*pair, slot, loads=False))
