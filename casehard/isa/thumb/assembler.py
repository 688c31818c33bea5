"""Lays out a block of items with the shortest branches and loads that reach, and encodes it."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence

from casehard.isa.instruction import NO_REGISTER, EncodingError, Instruction
from casehard.isa.layout import Address, Data, Label, RelaxedBlock, word
from casehard.isa.thumb.arithmetic import literal_base
from casehard.isa.thumb.encode import encode
from casehard.isa.thumb.items import Item, Jump, Switch
from casehard.isa.thumb.pools import PoolLoad, data_size, place_pools
from casehard.isa.thumb.registers import ALWAYS, CONDITIONS, NAMES

TRAP = bytes.fromhex("ffde")  # udf #255
CONDITIONAL_REACH, _LONG_REACH = 1 << 20, (1 << 24) - 4
_HALFWORD_TABLE_REACH = 2 * 0xFFFF


class Block(RelaxedBlock[Item | PoolLoad]):
    """Code whose size is settled before its address is, so that blocks can be packed freely.

    `phase` is the address modulo four. With `far`, symbols may lie beyond a conditional branch.
    """

    is_armv6m = False

    def __init__(self, items: Sequence[Item], phase: int = 0, far: bool = False) -> None:
        placed = place_pools(items, self.is_armv6m)
        self._far, self.phase = far, phase
        self.alignment = 4 if any(isinstance(item, Data) for item in placed) else 2
        self._detours: dict[int, list[Hashable]] = {}  # table targets that need a branch behind the table
        flexible = [position for position, item in enumerate(placed) if isinstance(item, Jump | PoolLoad | Switch)]
        super().__init__(placed, [_smallest(item) for item in placed], flexible)

    def _padding(self, item: Item | PoolLoad, offset: int) -> int:
        return (self.phase + offset) % 4 if isinstance(item, Data) else 0

    def _needed(self, position: int, item: Jump | PoolLoad | Switch) -> int:
        here = self._offsets[position]
        if isinstance(item, PoolLoad):
            distance = self.labels[item.label] + self.phase - literal_base(here + self.phase)
            return 2 if distance <= 1020 and _has_16_bit_load(item.head) else 4
        if isinstance(item, Switch):
            distances = {target: self.labels.get(target, -1) - here - 4 for target in item.targets}
            detours = self._detours.setdefault(position, [])
            detours += [
                target
                for target, distance in distances.items()
                if not 0 <= distance <= _HALFWORD_TABLE_REACH and target not in detours
            ]
            if detours or max(distances.values()) > 2 * 0xFF:
                return 4 + 2 * len(item.targets) + 4 * len(detours)
            return _smallest(item)
        local = item.target in self.labels
        distance = self.labels[item.target] - here - 4 if local else CONDITIONAL_REACH - (0 if self._far else 2)
        if item.tested != NO_REGISTER:
            return 2 if 0 <= distance <= 126 else 4 if -2046 <= distance <= 2046 else 6
        if item.condition == ALWAYS:
            return 2 if -2048 <= distance <= 2046 and not item.link else 4
        return 2 if -256 <= distance <= 254 else 4 if abs(distance) < CONDITIONAL_REACH else 6

    def data_spans(self) -> list[tuple[int, int]]:
        """The offsets at which each run of data starts and ends."""
        spans = []
        for position, (item, offset) in enumerate(zip(self._items, self._offsets, strict=True)):
            end = offset + self._sizes[position]
            if isinstance(item, Data):
                spans.append((offset, end))
            elif isinstance(item, Switch):
                spans.append((offset + 4, self._table_end(position, end)))
        return spans

    def _table_end(self, position: int, end: int) -> int:
        """Where the data of a switch's table ends. The branches to targets out of its reach follow."""
        return end - 4 * len(self._detours[position])

    def _encode_jump(self, jump: Jump, distance: int, size: int) -> bytes:
        """Encodes a jump. A conditional one that cannot reach becomes the opposite test over a plain branch."""
        if jump.condition == ALWAYS:
            return branch(distance, size, "l" if jump.link else "")
        if size == 2:
            return short_branch(jump, jump.condition, distance)
        if size == 4 and jump.tested == NO_REGISTER:
            return branch(distance, size, CONDITIONS[jump.condition])
        return short_branch(jump, jump.condition ^ 1, size) + branch(distance - 2, size - 2)

    def _encode_switch(self, position: int, switch: Switch, distances: dict[Hashable, int]) -> bytes:
        """Encodes `tbb` or `tbh` with its table, and a branch for each target that no entry can reach."""
        index, size, detours = NAMES[switch.index], self._sizes[position], self._detours[position]
        if size == _smallest(switch) and max(distances.values()) <= 2 * 0xFF and not detours:
            entries = bytes(distances[target] // 2 for target in switch.targets)
            return encode(f"tbb [pc, {index}]").code + entries.ljust(size - 4, b"\0")
        branches = b""
        for target in detours:
            here = 2 * len(switch.targets) + len(branches)
            branches += branch(distances[target] - here, 4)
            distances[target] = here
        entries = b"".join((distances[target] // 2).to_bytes(2, "little") for target in switch.targets)
        return encode(f"tbh [pc, {index}, lsl #1]").code + entries + branches

    def _encode_load(self, head: str, distance: int, size: int) -> bytes:
        mnemonic, _, destination = head.partition(" ")
        return encode(f"{mnemonic}{'.w' if size == 4 else ''} {destination}, [pc, #{distance}]").code

    def encode(self, address: int, symbols: Mapping[Hashable, int]) -> bytes:
        """The block's bytes at `address`. `symbols` has the addresses of the names that it does not define."""
        if self.alignment == 4 and address % 4 != self.phase:
            raise EncodingError(f"a block with literals cannot start at {address:#x}")

        def locate(name: Hashable) -> int:
            return address + self.labels[name] if name in self.labels else symbols[name]

        code = bytearray()
        for position, (item, offset, size) in enumerate(zip(self._items, self._offsets, self._sizes, strict=True)):
            if isinstance(item, Instruction):
                code += item.code
            elif isinstance(item, Jump):
                code += self._encode_jump(item, locate(item.target) - address - offset, size)
            elif isinstance(item, PoolLoad):
                code += self._encode_load(item.head, locate(item.label) - literal_base(address + offset), size)
            elif isinstance(item, Switch):
                distances = {target: locate(target) - address - offset - 4 for target in item.targets}
                code += self._encode_switch(position, item, distances)
            elif isinstance(item, Data):
                value = item.value
                data = word(locate(value.name) + value.addend) if isinstance(value, Address) else value
                code += TRAP * ((offset - len(code)) // 2) + data.ljust(size, b"\0")
        return bytes(code)


def _has_16_bit_load(head: str) -> bool:
    return encode(f"{head}, [pc, #0]").size == 2


def _smallest(item: Item | PoolLoad) -> int:
    if isinstance(item, Instruction):
        return item.size
    if isinstance(item, Data):
        return data_size(item.value)
    if isinstance(item, Switch):
        return 4 + len(item.targets) + len(item.targets) % 2
    return 0 if isinstance(item, Label) else 2


def _long_branch(distance: int, link: bool) -> bytes:
    """B.W and BL (DDI 0403, A7.7.12 and A7.7.18). Nearly each has a distance of its own, which no cache would hold."""
    offset = distance - 4 >> 1
    sign = offset >> 23 & 1
    first, second = (~(offset >> bit ^ sign) & 1 for bit in (22, 21))
    high = 0xF000 | sign << 10 | offset >> 11 & 0x3FF
    low = (0xD000 if link else 0x9000) | first << 13 | second << 11 | offset & 0x7FF
    return (high | low << 16).to_bytes(4, "little")


def branch(distance: int, size: int, suffix: str = "") -> bytes:
    """Encodes `b` in exactly `size` bytes. `suffix` is a condition, or "l" for a call."""
    if size == 4 and suffix in ("", "l") and abs(distance) < _LONG_REACH and distance % 2 == 0:
        return _long_branch(distance, bool(suffix))
    instruction = encode(f"b{suffix}{'.w' if size == 4 else ''} .{distance:+}")
    if instruction.size != size:
        raise EncodingError(f"a branch of {size} bytes cannot span {distance}")
    return instruction.code


def short_branch(jump: Jump, condition: int, distance: int) -> bytes:
    """Encodes the 16-bit branch that makes the jump's test, and is taken on `condition`."""
    if jump.tested == NO_REGISTER:
        return branch(distance, 2, CONDITIONS[condition])
    return encode(f"{'cbnz' if condition else 'cbz'} {NAMES[jump.tested]}, .{distance:+}").code
