"""Guards a region's nodes in order. A loop assumes what its back edges will bring, and is redone until they do."""

from __future__ import annotations

from dataclasses import dataclass, field

from casehard.isa.a64 import encode
from casehard.isa.a64.operation import NONE, SP, bit
from casehard.isa.instruction import Flow
from casehard.passes.sfi import instructions
from casehard.passes.sfi.accesses import AccessGuard, Needs, NoRegisterError
from casehard.passes.sfi.borrowing import Borrowing
from casehard.passes.sfi.loops import Loop, Region, wanted_before
from casehard.passes.sfi.registers import Emitter, Known
from casehard.passes.sfi.returns import Edge, ReturnPlan
from casehard.rewriter.a64.assembly import Item
from casehard.rewriter.a64.liveness import Liveness
from casehard.rewriter.a64.program import Node, Program
from casehard.rewriter.a64.relink import Relinker
from casehard.runtime.sfi import facts

_LONG_COUNTER = facts.SMALL + 47
_MOST_REPLANS = 2


@dataclass
class Guarded:
    """The code for each node and each edge. Direct branches are left to the layout."""

    nodes: dict[Node, list[Item]] = field(default_factory=dict)
    edges: dict[Edge, list[Item]] = field(default_factory=dict)


@dataclass(frozen=True)
class Context:
    program: Program
    relinker: Relinker
    liveness: Liveness
    returns: ReturnPlan
    tag: int


def _widened(assumed: Known, found: Known) -> Known:
    """What a loop's header may assume in the next round. A counter that grows is widened at once, to end the search."""
    both = assumed.meet(found)
    for register in range(SP):
        if assumed.facts[register] < both.facts[register] < _LONG_COUNTER and both.facts[register] > facts.SMALL + 32:
            both.facts[register] = _LONG_COUNTER
    return both


class _Round:
    """One pass over a region. It `is_settled` if every back edge brought what its loop's header had assumed."""

    def __init__(self, context: Context, region: Region, borrowing: Borrowing, output: Guarded) -> None:
        self._context, self._region, self._output = context, region, output
        self._borrowing = borrowing
        self._arriving: dict[Node, list[tuple[Node, Known]]] = {}
        self._assumed: dict[Node, Known] = {}
        self._stepping: set[int] = set()  # tagged copies that follow their bases through a loop
        self.guarded_bases: dict[Node, int] = {}
        self.lacking: set[Node] = set()
        self.is_settled = True

    def run(self) -> None:
        for node in self._region.order:
            emitter = Emitter(self._known_at(node), self._context.tag)
            try:
                self._guard(emitter, node)
                self._leave(node, emitter.known)
            except NoRegisterError as error:
                remedy = "ask its maker for an object compiled with -ffixed-x15"
                raise self._context.program.refusal(node.place, "no register is free for its guard", remedy) from error
            self._output.nodes[node] = emitter.items

    def _spilled_for(self, jump: Node) -> int | None:
        if jump.table is None:
            return None
        return instructions.spilled_for(self._region.before[jump.table.hub], self._borrowing.live)

    def _wanted(self, node: Node) -> int:
        """The bases whose tagged copies are worth keeping here.

        One serves a later round only if the header counts on it.
        """
        region = self._region
        kept = {base for header in region.headers[node] for base in self._assumed[header].tagged}
        return region.wanted_soon[node] & region.next_bases(node) | region.wanted[node] & sum(map(bit, kept))

    def _needs(self, node: Node, wanted: int) -> Needs:
        return Needs(self._borrowing.live(node), self._context.liveness.whole_before(node), wanted)

    def _known_at(self, node: Node) -> Known:
        """What is known before a node. At a loop's header, this also emits the guards that moved out of the loop."""
        arriving = self._arriving.pop(node, None)
        if not arriving:
            return Known(facts.at_return_site())
        known = arriving[0][1]
        for _, other in arriving[1:]:
            known = known.meet(other)
        if loop := self._region.loops.get(node):
            emitter = Emitter(known, self._context.tag)
            if not any(earlier.table for earlier, _ in arriving):  # a table's jumps share the code of their edges
                loop.enter(emitter, self._needs(node, wanted_before(node, self._region.wanted[node])), self._stepping)
            for earlier, _ in arriving:
                self._output.edges[earlier, node] += emitter.items
            known = known.meet(loop.limit or known)
            known.facts[SP] = facts.AT_REST
            self._assumed[node] = known.copy()
        return known

    def _guard(self, emitter: Emitter, node: Node) -> None:
        """Emits the code that stands for one node."""
        context, operation = self._context, node.operation
        if node is node.function.jump_entry:
            instructions.carry(emitter, context.liveness.before(node), arrives=True)
        if node is not context.program.nodes[node.place] or (node.targets and not node.table):
            return
        word, live = context.relinker.copy_of(node), self._borrowing.live(node)
        if node.relocations and instructions.without_got(emitter, node, context.relinker):
            return
        if operation.access:
            needs = self._needs(node, self._wanted(node) & ~operation.writes)
            guard = AccessGuard(emitter, word, needs, self._stepping)
            guard.emit(operation.access)
            if guard.guarded_base != NONE:
                self.guarded_bases[node] = guard.guarded_base
                self.lacking.update([node] if guard.lacked_register else [])
        elif node.is_call or node.is_exit or node.table:
            instructions.transfer(emitter, node, context.returns, live, self._spilled_for(node))
            instructions.carry(emitter, context.liveness.after(node) if node.callee else 0, arrives=True)
        elif operation.writes & bit(SP):
            instructions.move_sp(emitter, word, node, live)
        elif operation.flow in (Flow.NEXT, Flow.TRAP):
            emitter.emit(word)

    def _leave(self, node: Node, known: Known) -> None:
        """Emits the code on each edge out of a node, and passes what is known on to the successors."""
        successors = dict.fromkeys(node.successors)
        for following in successors:
            emitter = Emitter(known.copy() if len(successors) > 1 else known, self._context.tag)
            live, loop = self._context.liveness.before(following), self._region.loops.get(following)
            if (spilled := self._spilled_for(node)) is not None:
                emitter.emit(encode.reload(spilled))
            self._borrowing.give_back(emitter, node, following)
            instructions.along_edge(emitter, (node, following), self._context.returns, live)
            self._borrowing.take(emitter, node, following)
            if loop:
                emitter.settle_sp()
            self._output.edges[node, following] = emitter.items
            if loop and following in self._assumed:
                self._come_back(loop, self._assumed[following], emitter.known)
            elif following is not following.function.jump_entry:
                self._arriving.setdefault(following, []).append((node, emitter.known))

    def _come_back(self, loop: Loop, assumed: Known, found: Known) -> None:
        """Weakens a loop's assumptions, and asks for another round, if its back edge does not bear them out."""
        if (both := _widened(assumed, found)) != assumed:
            loop.limit, self.is_settled = both.meet(loop.limit or both), False


def _settle(context: Context, region: Region, borrowing: Borrowing, output: Guarded) -> _Round:
    while True:
        attempt = _Round(context, region, borrowing, output)
        attempt.run()
        if attempt.is_settled:
            return attempt


def guard_region(context: Context, nodes: list[Node], output: Guarded) -> None:
    """Guards a region, and again once the loops have learnt which guards are worth moving out of them."""
    region = Region(nodes)
    borrowing, guarded_bases, lacking = Borrowing(region, context.liveness), dict[Node, int](), set[Node]()
    for _ in range(_MOST_REPLANS):  # a guard that moves may take the register that served another access
        last = _settle(context, region, borrowing, output)
        guarded_bases, lacking = last.guarded_bases | guarded_bases, last.lacking | lacking
        if not sum(loop.learn(guarded_bases, lacking, region.headers) for loop in region.loops.values()):
            return
        for loop in region.loops.values():
            loop.limit = None
        borrowing.plan()
    _settle(context, region, borrowing, output)
