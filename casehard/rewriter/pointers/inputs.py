"""Which of its caller's registers a function looks at or changes.

Liveness says more than that: it also counts those that a function merely saves, or leaves to its caller.
"""

from __future__ import annotations

from casehard.isa.instruction import Flow
from casehard.rewriter.frames import Frames
from casehard.rewriter.program import EXITS, POINTER_CALLS, Function, Node, Program, Role

_GOES_ELSEWHERE = (Role.LONG_JUMP, Role.RESUME)


def traps(node: Node) -> bool:
    """Returns whether a handler or a debugger may read the arguments here."""
    return node.instruction is not None and node.instruction.flow in (Flow.SYSTEM_CALL, Flow.TRAP)


class Inputs:
    def __init__(self, program: Program, frames: Frames) -> None:
        self._convention, self._frames = program.convention, frames
        self._used: dict[int, int] = {}
        self._changed: dict[int, int] = {}
        for group in program.callees_first():
            for function in (member for member in group if not member.is_handler):
                self._used[function.address] = self._find_used(function)
                self._changed[function.address] = self._find_changed(function)

    def used_by(self, callee: int | None) -> int:
        """Returns the registers whose values the function may use. None stands for any function."""
        return self._convention.arguments if callee is None else self._used.get(callee, self._convention.arguments)

    def changed_by(self, callee: int | None) -> int:
        """Returns the registers that it should keep and does not, as code that a compiler has outlined."""
        return 0 if callee is None else self._changed.get(callee, 0)

    def _find_changed(self, function: Function) -> int:
        kept = self._convention.callee_saved
        for node in function.with_role(*EXITS):
            kept &= self._frames.preserved_in(node.after) & ~self.changed_by(node.callee)
        return self._convention.callee_saved & ~kept

    def _reads(self, node: Node) -> int:
        access, convention = node.access, self._convention
        if node.callee is not None or node.role in (*POINTER_CALLS, *_GOES_ELSEWHERE) or traps(node):
            return node.reads | self.used_by(node.callee)
        if access and access.store and access.base == self._frames.sp:
            # A prologue may push r3 along with lr, to keep sp aligned.
            filler = 1 << 3 if access.writeback and node.reads & convention.link else 0
            return node.reads & ~convention.callee_saved & ~filler
        return node.reads

    def _find_used(self, function: Function) -> int:
        used, first = 0, function.nodes[0]
        unwritten, pending = {first: -1}, [first]
        while pending:
            node = pending.pop()
            used |= unwritten[node] & self._reads(node)
            left = unwritten[node] & ~node.writes & node.live_out
            for successor in node.successors:
                if left & ~unwritten.get(successor, 0):
                    unwritten[successor] = left | unwritten.get(successor, 0)
                    pending.append(successor)
        return used
