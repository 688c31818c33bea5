"""Places literal pools so that every load reaches its literal, whatever size the branches take."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from casehard.isa.instruction import NO_REGISTER, Flow, Instruction
from casehard.isa.layout import Address, Data, Label
from casehard.isa.thumb.effects import stops
from casehard.isa.thumb.items import Item, Jump, LoadLiteral, Switch
from casehard.isa.thumb.operands import it_conditions
from casehard.isa.thumb.registers import ALWAYS

_SHORT_REACH, _LONG_REACH = 1020, 4092
_MARGIN = 64  # a whole IT block with its literals, and the jump over the pool


@dataclass(frozen=True, slots=True)
class PoolLoad:
    """A literal load whose value has been given a place in a pool."""

    head: str
    label: Hashable


def data_size(value: bytes | Address) -> int:
    return 4 if isinstance(value, Address) else len(value) + len(value) % 2


def _largest(item: Item) -> int:
    """The most bytes that an item can take in Thumb-2."""
    if isinstance(item, Instruction):
        return item.size
    if isinstance(item, Jump):
        return 4 if item.condition == ALWAYS else 6
    if isinstance(item, Switch):
        return 4 + 6 * len(item.targets)
    if isinstance(item, Data):
        return data_size(item.value) + 2
    return 0 if isinstance(item, Label) else 4


def largest_on_armv6m(item: Item) -> int:
    if isinstance(item, Jump):
        return (6 if item.spends_link else 4) + (0 if item.condition == ALWAYS else 2)
    if isinstance(item, Switch):
        return 4 + 2 * len(item.targets)
    return 2 if isinstance(item, LoadLiteral) else _largest(item)


def _ends_flow(item: Item) -> bool:
    """Whether control never falls through the item, so that a pool behind it costs no jump."""
    if isinstance(item, Instruction):
        return item.flow is Flow.INDIRECT_JUMP or stops(item)
    if isinstance(item, Jump):
        return item.condition == ALWAYS and item.tested == NO_REGISTER and not item.link
    return isinstance(item, Switch)


def in_it_block(items: Sequence[Item]) -> list[bool]:
    """For each item, whether it lies in an IT block."""
    inside, remaining = [], 0
    for item in items:
        inside.append(remaining > 0)
        if isinstance(item, Instruction) and item.name == "it":
            remaining = len(it_conditions(item.operands["c"]))
        elif remaining and not isinstance(item, Label):
            remaining -= 1
    return inside


def place_pools(items: Sequence[Item], is_armv6m: bool = False) -> list[Item | PoolLoad]:
    """The items, with each literal load turned into a load from a pool that lies within its reach.

    A pool goes where control does not fall through. It is `wanted_by` the offset up to which 16-bit loads reach it, and
    `needed_by` the one at which it must be placed, even behind a jump of its own.
    """
    largest, long_reach = (largest_on_armv6m, _SHORT_REACH) if is_armv6m else (_largest, _LONG_REACH)
    if not any(isinstance(item, LoadLiteral) for item in items):
        return list(items)
    inside = in_it_block(items)
    barriers = [_ends_flow(item) and not conditional for item, conditional in zip(items, inside, strict=True)]
    ahead = [0] * (len(items) + 1)  # bytes from an item to the next place where a pool costs no jump
    for position in reversed(range(len(items))):
        ahead[position] = largest(items[position]) + (0 if barriers[position] else ahead[position + 1])

    placed: list[Item | PoolLoad] = []
    pending: dict[bytes | Address, Hashable] = {}
    offset = pool_size = wanted_by = needed_by = 0

    def flush() -> None:
        nonlocal offset, pool_size
        for value, label in pending.items():
            placed.extend((Label(label), Data(value)))
        pending.clear()
        offset, pool_size = offset + pool_size, 0

    for position, item in enumerate(items):
        if pending and not inside[position] and not isinstance(item, Label) and offset + largest(item) > needed_by:
            placed.append(Jump(resume := object()))
            flush()
            placed.append(Label(resume))
        if isinstance(item, LoadLiteral):
            if not pending:
                wanted_by = needed_by = offset + long_reach
            if item.value not in pending:
                reach = _SHORT_REACH if item.head.startswith(("ldrd", "vldr")) else long_reach
                needed_by = min(needed_by, offset + reach - pool_size - _MARGIN)
                wanted_by = min(wanted_by, offset + _SHORT_REACH - pool_size, needed_by)
                pending[item.value] = object()
                pool_size += max(4, data_size(item.value))
            elif item.head.startswith(("ldrd", "vldr")):
                needed_by = min(needed_by, offset + _SHORT_REACH - pool_size - _MARGIN)
            placed.append(PoolLoad(item.head, pending[item.value]))
        else:
            placed.append(item)
        offset += largest(item)
        if barriers[position] and offset + ahead[position + 1] > wanted_by:
            flush()
    flush()
    return placed
