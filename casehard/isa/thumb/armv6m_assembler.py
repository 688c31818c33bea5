"""Lays out ARMv6-M code, in which `b` reaches 2 KB, a conditional one 256 bytes, and only `bl` goes further."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import accumulate

from casehard.isa.instruction import NO_REGISTER, EncodingError
from casehard.isa.layout import Label
from casehard.isa.thumb.assembler import TRAP, Block, branch, short_branch
from casehard.isa.thumb.encode import encode
from casehard.isa.thumb.items import Item, Jump, LoadLiteral, Switch
from casehard.isa.thumb.pools import PoolLoad, largest_on_armv6m
from casehard.isa.thumb.registers import ALWAYS, NAMES

NO_CALL = bytes.fromhex("fdde")  # udf #253, behind a `bl` that is only a jump
_REACH = 2046
_RELAY_SPACING = 640  # leaves room within a branch's reach for a literal pool, a table and the relay itself


class Armv6mBlock(Block):
    """A jump to a symbol becomes `bl`, so it must not need lr. So does a far one that may spend lr."""

    is_armv6m = True

    def __init__(self, items: Sequence[Item], phase: int = 0, far: bool = False) -> None:
        super().__init__(items, phase)
        if any(self._is_stranded(item, offset) for item, offset in zip(self._items, self._offsets, strict=True)):
            super().__init__(_with_relays(items), phase)

    def _is_stranded(self, item: Item | PoolLoad, offset: int) -> bool:
        """Whether a jump reaches its target neither with `b` nor, as it must keep lr, with `bl`."""
        if not isinstance(item, Jump) or item.link or item.spends_link or item.target not in self.labels:
            return False
        return not -_REACH <= self.labels[item.target] - offset - 4 <= _REACH

    def _needed(self, position: int, item: Jump | PoolLoad | Switch) -> int:
        if isinstance(item, PoolLoad):
            return 2
        if isinstance(item, Switch):
            return 4 + 2 * len(item.targets)
        skip = 0 if item.condition == ALWAYS else 2
        if item.link or item.target not in self.labels:
            return skip + 4
        distance = self.labels[item.target] - self._offsets[position] - 4
        if skip and (-256 <= distance <= 254 if item.tested == NO_REGISTER else 0 <= distance <= 126):
            return 2
        return skip + (6 if item.spends_link and abs(distance) > _REACH else 2)

    def _table_end(self, position: int, end: int) -> int:
        """The table is code."""
        return self._offsets[position] + 4

    def _encode_jump(self, jump: Jump, distance: int, size: int) -> bytes:
        if jump.condition != ALWAYS and size == 2:
            return short_branch(jump, jump.condition, distance)
        skip = b"" if jump.condition == ALWAYS else short_branch(jump, jump.condition ^ 1, size)
        distance, size = distance - len(skip), size - len(skip)
        if size == 2:
            return skip + branch(distance, 2)
        return skip + branch(distance, 4, "l") + (NO_CALL if size == 6 else b"")

    def _encode_switch(self, position: int, switch: Switch, distances: dict[Hashable, int]) -> bytes:
        """The register holds twice the index, and the table one branch for each case."""
        rows = (branch(distances[target] - 2 * row, 2) for row, target in enumerate(switch.targets))
        return encode(f"add pc, pc, {NAMES[switch.index]}").code + TRAP + b"".join(rows)

    def _encode_load(self, head: str, distance: int, size: int) -> bytes:
        code = super()._encode_load(head, distance, size)
        if len(code) != 2:
            raise EncodingError(f"`{head}` cannot load a literal on ARMv6-M")
        return code


def _with_relays(items: Sequence[Item]) -> list[Item]:
    """A far jump that must keep lr and every other register hops from one short branch to the next."""
    sizes = (largest_on_armv6m(item) + (4 if isinstance(item, LoadLiteral) else 0) for item in items)
    offsets = [0, *accumulate(sizes)]
    places: list[int] = []
    for position, item in enumerate(items):
        if not isinstance(item, Label) and offsets[position] - offsets[places[-1] if places else 0] >= _RELAY_SPACING:
            places.append(position)
    labels = {item.name: position for position, item in enumerate(items) if isinstance(item, Label)}
    relays: dict[int, dict[Hashable, tuple[Hashable, Hashable]]] = {place: {} for place in places}
    routed = list(items)
    for position, item in enumerate(items):
        if isinstance(item, Jump) and not (item.link or item.spends_link) and item.target in labels:
            goal, hop = labels[item.target], item.target
            if abs(offsets[goal] - offsets[position]) > _RELAY_SPACING:
                between = places[bisect_right(places, min(position, goal)) : bisect_left(places, max(position, goal))]
                for place in reversed(between) if goal > position else between:
                    hop = relays[place].setdefault(item.target, (object(), hop))[0]
                routed[position] = replace(item, target=hop)
    result: list[Item] = []
    for position, item in enumerate(routed):
        if hops := relays.get(position):
            rows = (row for label, onward in hops.values() for row in (Label(label), Jump(onward)))
            result += [Jump(over := object()), *rows, Label(over)]
        result.append(item)
    return result
