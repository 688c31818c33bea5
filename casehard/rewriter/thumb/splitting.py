"""Fills a large hole with the end of a function that fits nowhere as a whole."""

from __future__ import annotations

from collections.abc import Sequence

from casehard.isa.layout import Label
from casehard.isa.thumb.assembler import Block
from casehard.isa.thumb.items import Item, Jump
from casehard.isa.thumb.pools import in_it_block
from casehard.isa.thumb.registers import ALWAYS
from casehard.rewriter.program import Node
from casehard.rewriter.unwinding import DebugLabel

SMALLEST_PART = 128
_MOST_TRIES = 4


def _cuts(items: Sequence[Item]) -> list[tuple[int, Node]]:
    """Returns where the items can be cut: before each node that follows a plain jump, as nothing falls into it."""
    found, last, predicated = [], None, in_it_block(items)
    for position, item in enumerate(items):
        if isinstance(item, Label) and isinstance(item.name, Node) and last:
            found.append((position, item.name))
        if not (isinstance(item, Label) and isinstance(item.name, DebugLabel)):
            is_jump = isinstance(item, Jump) and item.condition == ALWAYS and not item.link and item.tested < 0
            last = is_jump and not predicated[position]
    return found


def split(items: Sequence[Item], whole: Block, room: int, far: bool) -> tuple[Block, Block] | None:
    """Returns the function as two blocks, the second of at most `room` bytes.

    Branches between the two grow, so the first guess may not fit.
    """
    cuts, most = _cuts(items), room
    for _ in range(_MOST_TRIES):
        position = next((position for position, node in cuts if whole.size - whole.labels[node] <= most), None)
        if position is None:
            break
        if (end := Block(items[position:], far=far)).size <= room:
            start = Block(items[:position], far=far)
            return (start, end) if start.size < whole.size else None
        most -= end.size - room
    return None
