"""Which registers matter before each node, across calls: GCC keeps values in those that a callee leaves alone."""

from __future__ import annotations

from casehard.isa.a64.operation import LINK, SP, bit
from casehard.rewriter.a64.program import Node, components, predecessors

_ARGUMENTS, _RESULTS = 0x1FF, 0x3
_PRESERVED = 0x7FF << 19 | bit(SP)
_WHOLE = 32  # a second mask lies above the first: the registers whose top sixteen bits matter too


def _both(mask: int) -> int:
    return mask | mask << _WHOLE


class Liveness:
    def __init__(self, nodes: list[Node], exported: set[Node]) -> None:
        """Unknown code may call `exported`. Behind the others, only what their callers need is live."""
        self._before = dict.fromkeys(nodes, 0)
        groups = components(nodes)
        self._group = {node: number for number, group in enumerate(groups) for node in group}
        self._at_return = [_both(bit(SP) if exported.isdisjoint(g) else _RESULTS | _PRESERVED) for g in groups]
        returns = [[node for node in group if node.operation.is_return] for group in groups]
        users = predecessors(nodes)
        for node in nodes:
            if node.callee and node.callee.call_entry:
                users[node.callee.call_entry].append(node)
        pending = dict.fromkeys(sorted(nodes, key=lambda node: node.place))
        while pending:
            node = pending.popitem()[0]
            if node.callee and node.callee.call_entry and node.next:
                group = self._group[node.callee.call_entry]
                if self._before[node.next] & ~self._at_return[group] & ~_both(bit(LINK)):
                    self._at_return[group] |= self._before[node.next] & ~_both(bit(LINK))
                    pending.update(dict.fromkeys(returns[group]))
            if (live := self._needed_by(node)) != self._before[node]:
                self._before[node] = live
                pending.update(dict.fromkeys(users[node]))

    def _after(self, node: Node) -> int:
        live = self._at_return[self._group[node]] if node.operation.is_return else 0
        for following in node.successors:
            live |= self._before[following]
        return live

    def _needed_by(self, node: Node) -> int:
        operation, live = node.operation, self._after(node)
        if node.callee and node.callee.call_entry:
            return (self._before[node.callee.call_entry] | live & _both(_PRESERVED)) & ~_both(bit(LINK))
        if node.is_call:
            live = live & _both(_PRESERVED) | _both(_ARGUMENTS)
        elif node.is_exit and not operation.is_return:
            live |= _both(_ARGUMENTS | _PRESERVED | bit(LINK))
        whole = operation.whole | (operation.carried if live >> _WHOLE & operation.writes else 0)
        return live & ~_both(operation.writes) | operation.reads | whole << _WHOLE

    def before(self, node: Node) -> int:
        return self._before[node] & (1 << _WHOLE) - 1

    def after(self, node: Node) -> int:
        return self._after(node) & (1 << _WHOLE) - 1

    def whole_before(self, node: Node) -> int:
        """Returns the registers of which all bits matter. The address of an access needs only 48."""
        return self._before[node] >> _WHOLE
