"""Lays out a block of items with the shortest branches that reach, and encodes it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence

from casehard.isa.instruction import EncodingError, Instruction
from casehard.isa.layout import Address, Data, RelaxedBlock, word
from casehard.isa.riscv.arithmetic import signed, split
from casehard.isa.riscv.core import Core
from casehard.isa.riscv.encode import encode
from casehard.isa.riscv.items import Align, Branch, Item, Jump, Relative, Slots
from casehard.isa.riscv.registers import NAMES, RA, ZERO

JUMP_REACH = 1 << 20
OPPOSITE = {"beq": "bne", "bne": "beq", "blt": "bge", "bge": "blt", "bltu": "bgeu", "bgeu": "bltu"}
_NOP, _SHORT_NOP = bytes.fromhex("13000000"), bytes.fromhex("0100")


class Block(RelaxedBlock[Item]):
    """Code whose size is settled before its address is. With `far`, symbols may lie beyond a `jal`."""

    def __init__(self, items: Sequence[Item], core: Core, far: bool = False) -> None:
        self._far = far
        self._core = Core(core.xlen, core.extensions | {"f", "d"})  # for the firmware's own loads and stores
        self._shortest = core.alignment
        self.alignment = max([core.alignment, *map(_boundary, items)])
        flexible = [position for position, item in enumerate(items) if isinstance(item, Jump | Branch)]
        super().__init__(items, [self._smallest(item) for item in items], flexible)

    def _smallest(self, item: Item) -> int:
        if isinstance(item, Instruction):
            return item.size
        if isinstance(item, Data):
            return 4 if isinstance(item.value, Address) else len(item.value) + -len(item.value) % self._shortest
        if isinstance(item, Slots):
            return 4 * len(item.targets)
        return 8 if isinstance(item, Relative) else self._shortest if isinstance(item, Jump | Branch) else 0

    def _padding(self, item: Item, offset: int) -> int:
        return -offset % _boundary(item)

    def _is_short(self, branch: Branch) -> bool:
        """Whether the branch has a 16-bit form: c.beqz or c.bnez."""
        tests_for_zero = branch.name in ("beq", "bne") and branch.second == ZERO
        return self._shortest == 2 and tests_for_zero and 8 <= branch.first < 16

    def _needed(self, position: int, item: Jump | Branch) -> int:
        distance = self.labels[item.target] - self._offsets[position] if item.target in self.labels else None
        jump = 8 if distance is None and self._far else 4
        if isinstance(item, Jump):
            has_short = item.link == ZERO or (item.link == RA and self._core.xlen == 32)
            near = has_short and distance is not None and -2048 <= distance < 2048
            return 8 if item.always_far else self._shortest if near else jump
        if distance is not None and -4096 <= distance < 4096:
            return 2 if self._is_short(item) and -256 <= distance < 256 else 4
        return jump + (2 if self._is_short(item) else 4)

    def data_spans(self) -> list[tuple[int, int]]:
        """The offsets at which each run of data starts and ends."""
        placed = zip(self._items, self._offsets, self._sizes, strict=True)
        return [(offset, offset + size) for item, offset, size in placed if isinstance(item, Data)]

    def _line(self, text: str, size: int = 4) -> bytes:
        """Encodes one instruction in exactly `size` bytes."""
        mnemonic, _, operands = text.partition(" ")
        mnemonic = mnemonic.removesuffix(".wide") + (".wide" if size == 4 else "")
        code = encode(f"{mnemonic} {operands}", self._core).code
        if len(code) != size:
            raise EncodingError(f"`{text}` does not fit {size} bytes")
        return code

    def _pair(self, register: int, line: str, distance: int) -> bytes:
        """Encodes an `auipc`, and the `line` that adds the low twelve bits of the distance as its `{}`."""
        high, low = split(signed(distance, self._core.xlen))
        if self._core.xlen == 64 and high != signed(high, 32):
            raise EncodingError(f"auipc cannot span {distance}")
        return self._line(f"auipc {NAMES[register]}, {high >> 12 & 0xFFFFF}") + self._line(line.format(low))

    def _jump(self, link: int, via: int, distance: int, size: int) -> bytes:
        if size == 8:
            return self._pair(link or via, f"jalr {NAMES[link]}, {{}}({NAMES[link or via]})", distance)
        return self._line(f"jal {NAMES[link]}, .{distance:+}", size)

    def _branch(self, item: Branch, distance: int, size: int) -> bytes:
        """Encodes a branch. One that cannot reach becomes the opposite branch over a jump."""
        operands = f"{NAMES[item.first]}, {NAMES[item.second]}"
        if size <= 4:
            return self._line(f"{item.name} {operands}, .{distance:+}", size)
        head = 2 if self._is_short(item) else 4
        skip = self._line(f"{OPPOSITE[item.name]} {operands}, .+{size}", head)
        return skip + self._jump(ZERO, item.via, distance - head, size - head)

    def _encode_item(self, item: Item, here: int, size: int, locate: Callable[[Hashable], int]) -> bytes:
        if isinstance(item, Jump):
            return self._jump(item.link, item.via, locate(item.target) - here, size)
        if isinstance(item, Branch):
            return self._branch(item, locate(item.target) - here, size)
        if isinstance(item, Slots):
            return b"".join(self._jump(ZERO, ZERO, locate(to) - here - 4 * n, 4) for n, to in enumerate(item.targets))
        value = item.target if isinstance(item, Relative) else item.value if isinstance(item, Data) else b""
        resolved = locate(value.name) + value.addend if isinstance(value, Address) else value
        if isinstance(item, Relative) and isinstance(resolved, int):
            return self._pair(item.register, item.line, resolved - here)
        return word(resolved) if isinstance(resolved, int) else resolved.ljust(size, b"\0")

    def encode(self, address: int, symbols: Mapping[Hashable, int]) -> bytes:
        """The block's bytes at `address`. `symbols` has the addresses of the names that it does not define."""
        if address % self.alignment:
            raise EncodingError(f"the block cannot start at {address:#x}")

        def locate(name: Hashable) -> int:
            return address + self.labels[name] if name in self.labels else symbols[name]

        code = bytearray()
        for item, offset, size in zip(self._items, self._offsets, self._sizes, strict=True):
            if gap := offset - len(code):
                code += _SHORT_NOP * (gap % 4 // 2) + _NOP * (gap // 4)
            here = address + offset
            code += item.code if isinstance(item, Instruction) else self._encode_item(item, here, size, locate)
        return bytes(code)


def _boundary(item: Item) -> int:
    """The alignment that an item needs."""
    return item.boundary if isinstance(item, Align) else 4 if isinstance(item, Data) else 1
