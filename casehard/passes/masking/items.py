"""What masked code holds beside the assembler's own items: the places that a mask goes to."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass

from casehard.isa.instruction import Flow, Instruction
from casehard.isa.layout import Address, Data
from casehard.isa.riscv.items import Branch, Item, Jump
from casehard.isa.riscv.machine import TRAP
from casehard.isa.riscv.registers import ZERO


@dataclass(frozen=True, slots=True)
class MaskWord:
    """A word of data that holds the mask of the instruction at `target`."""

    target: Hashable


@dataclass(frozen=True, slots=True)
class MaskLoad:
    """The `ecr.lui`, or the `ecr.addi` behind it, that puts the mask of `target` in emb."""

    target: Hashable
    upper: bool


Source = Item | MaskWord
Masked = Source | MaskLoad


def ends_chunk(item: Masked) -> bool:
    """Whether control never falls through this item."""
    if isinstance(item, Instruction):
        return item.flow in (Flow.JUMP, Flow.INDIRECT_JUMP) or item.code == TRAP * 2
    return isinstance(item, Jump) and item.link == ZERO


def targets_in(items: Iterable[Masked]) -> Iterator[Hashable]:
    return (item.target for item in items if isinstance(item, Jump | Branch | MaskWord))


def rows_with_masks(targets: Iterable[Hashable]) -> list[Source]:
    """A table with two words for each target: its address and its mask."""
    return [item for target in targets for item in (Data(Address(target)), MaskWord(target))]
