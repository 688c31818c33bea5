"""Draws a mask for each chunk, fills the masks in where code and tables need them, and XORs the code."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import count
from struct import iter_unpack, pack

from casehard.isa.layout import Data, Label
from casehard.isa.riscv import ecr
from casehard.isa.riscv.arithmetic import split
from casehard.isa.riscv.assembler import Block
from casehard.isa.riscv.encode import encode
from casehard.isa.riscv.items import Item
from casehard.model.errors import RefusalError
from casehard.passes.masking.chunks import Scheme
from casehard.passes.masking.items import Masked, MaskLoad, MaskWord, ends_chunk
from casehard.sealing.keys import Key

_FEWEST_ONES = 6  # the permutation keeps their number, and few would leave the code nearly plain
_MOST_DRAWS = 4096
_UPPER, _LOWER = encode("ecr.lui emb, 0x0", ecr.CORE), encode("ecr.addi emb, emb, 0", ecr.CORE)
_RESERVED = Data(encode("ecr.enter", ecr.CORE).code)


class Unmasked:
    """A block with its size settled, and blanks where masks will go."""

    def __init__(self, items: Sequence[Masked], scheme: Scheme) -> None:
        plain: list[Item] = []
        blanks: list[tuple[object, MaskLoad | MaskWord]] = []
        ends: list[object] = []
        for item in items:
            if isinstance(item, MaskLoad | MaskWord):
                blanks.append((place := object(), item))
                plain += [Label(place), _RESERVED if isinstance(item, MaskWord) else _UPPER if item.upper else _LOWER]
            else:
                plain.append(item)
            if ends_chunk(item):
                ends.append(place := object())
                plain.append(Label(place))
        self.block = Block(plain, ecr.CORE, scheme.far)
        self.blanks = [(self.block.labels[place], item) for place, item in blanks]
        self._ends = {self.block.labels[place] for place in ends}

    def chunks(self) -> Iterator[range]:
        """The offsets of the instructions in each chunk."""
        data, start = {offset for offset, _ in self.block.data_spans()}, 0
        for offset in range(0, self.block.size, 4):
            if offset in data:
                start = offset + 4
            elif offset + 4 in self._ends or offset + 4 in data or offset + 4 == self.block.size:
                yield range(start, offset + 4, 4)
                start = offset + 4


def _sequence(mask: int, length: int) -> list[int]:
    masks = [mask]
    while len(masks) < length:
        masks.append(ecr.next_mask(masks[-1]))
    return masks


class _Masks:
    """Draws masks from the key, so that no two instructions get the same one."""

    def __init__(self, seed: bytes, bits: int) -> None:
        blocks = (hashlib.shake_256(seed + number.to_bytes(8, "little")).digest(4096) for number in count())
        self._draws = (value & -1 << 32 - bits for block in blocks for (value,) in iter_unpack("<I", block))
        self._used: set[int] = set()
        self.at: dict[int, int] = {}

    def assign(self, chunk: range, first: int) -> bool:
        """Gives a chunk the masks that follow from `first`, unless one of them is in use. Returns whether it did."""
        masks = _sequence(first, len(chunk))
        if len(set(masks) - self._used) < len(masks):
            return False
        self._used.update(masks)
        self.at.update(zip(chunk, masks, strict=True))
        return True

    def draw(self, chunk: range) -> None:
        for _, mask in zip(range(_MOST_DRAWS), self._draws, strict=False):
            if _FEWEST_ONES <= mask.bit_count() <= 32 - _FEWEST_ONES and self.assign(chunk, mask):
                return
        raise RefusalError(chunk.start, "no mask is left that differs from all others", "choose --masking cfi-split")


def _filled(blank: int, item: MaskLoad | MaskWord, mask: int) -> int:
    """The word for a blank, with the mask or its part of the mask filled in."""
    if isinstance(item, MaskWord):
        return mask
    upper, lower = split(mask)
    return blank | (upper if item.upper else lower << 20) & 0xFFFF_FFFF


def mask_blocks(
    placed: Mapping[int, Unmasked], symbols: Mapping[Hashable, int], entry: int, key: Key, scheme: Scheme
) -> dict[int, bytes]:
    """Masks the placed blocks. Returns the bytes of each, by its address."""
    plain = {start: unmasked.block.encode(start, symbols) for start, unmasked in sorted(placed.items())}
    image = b"".join(pack("<II", start, len(code)) + code for start, code in plain.items())
    masks = _Masks(key.derive(f"masks of {scheme.bits} bits", hashlib.sha256(image).digest()), scheme.bits)
    chunks = [range(start + c.start, start + c.stop, 4) for start in plain for c in placed[start].chunks()]
    masks.assign(next(chunk for chunk in chunks if chunk.start == entry), key.reset_mask)
    for chunk in chunks:
        if chunk.start != entry:
            masks.draw(chunk)
    masked = {}
    for start, code in plain.items():
        words, labels = [value for (value,) in iter_unpack("<I", code)], placed[start].block.labels
        for offset, item in placed[start].blanks:
            target = start + labels[item.target] if item.target in labels else symbols[item.target]
            words[offset // 4] = _filled(words[offset // 4], item, masks.at[target])
        xored = (value ^ masks.at.get(start + 4 * n, 0) for n, value in enumerate(words))
        masked[start] = pack(f"<{len(words)}I", *xored)
    return masked
