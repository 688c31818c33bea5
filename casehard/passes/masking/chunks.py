"""Cuts a function into chunks, and loads emb before each branch whose target's mask it does not hold yet.

loop:                          ecr.lui emb, loop      in a split variant, control only jumps into a chunk
  addi a0, a0, -1       →      j       loop
  bnez a0, loop              loop:
                               addi    a0, a0, -1
                               bnez    a0, loop       emb still holds the mask that led here
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

from casehard.isa.instruction import Flow, Instruction
from casehard.isa.layout import Address, Data, Label
from casehard.isa.riscv import ecr
from casehard.isa.riscv.assembler import OPPOSITE
from casehard.isa.riscv.items import Branch, Jump, Relative
from casehard.passes.masking.items import Masked, MaskLoad, MaskWord, Source, ends_chunk, targets_in
from casehard.passes.masking.tails import with_tails_copied

_BRANCH_REACH = 1024  # in words


@dataclass(frozen=True)
class Scheme:
    """The settings of one variant of masking."""

    splits: bool  # each branch target starts a chunk
    bits: int  # of a chunk's first mask; the lower ones are zero
    far: bool = False  # a jump to another block takes two instructions

    @property
    def load_size(self) -> int:
        """The instructions that it takes to load a mask."""
        return 1 if self.bits == 20 else 2


def _spoils_emb(item: Source) -> bool:
    """Whether emb may hold another mask once this item has run."""
    if isinstance(item, Instruction):
        return item.flow is Flow.INDIRECT_CALL or (item.name.startswith("ecr.") and item.operands.get("e") == ecr.EMB)
    return isinstance(item, Jump)


def _one_name_for_each_place(items: Sequence[Source], symbol: Hashable) -> list[Source]:
    """The items, behind a label for `symbol`, with labels that follow one another merged into one.

    Labels that are strings stay as they are: they name a return address, which no added jump may move.
    """

    def names_return(label: Label) -> bool:
        return isinstance(label.name, str) and label.name != symbol

    first: dict[Hashable, Hashable] = {}
    kept: list[Source] = []
    for item in (Label(symbol), *items):
        previous = kept[-1] if kept else None
        if isinstance(item, Label) and isinstance(previous, Label) and not any(map(names_return, (item, previous))):
            first[item.name] = previous.name
        else:
            kept.append(item)
    return [_renamed(item, first) for item in kept]


def _renamed(item: Source, names: dict[Hashable, Hashable]) -> Source:
    if isinstance(item, Jump | Branch | MaskWord) and item.target in names:
        return replace(item, target=names[item.target])
    if isinstance(item, Data) and isinstance(item.value, Address) and item.value.name in names:
        return Data(Address(names[item.value.name]))
    return item


class _Cutter:
    """Copies items to `out`, and adds the mask loads and the jumps between chunks."""

    def __init__(self, items: Sequence[Source], scheme: Scheme) -> None:
        self._items, self._scheme = items, scheme
        self._local = {item.name for item in items if isinstance(item, Label)}
        self._targets = set(targets_in(items))
        self.out: list[Masked] = []
        self._held: Hashable = None  # whose mask emb holds
        self._length = 0  # of the chunk so far; 0 where control does not fall through

    def size(self, item: Masked) -> int:
        """The instructions that an item takes."""
        if isinstance(item, Jump):
            return 1 + (item.always_far or (self._scheme.far and item.target not in self._local))
        return 0 if isinstance(item, Label) else 1 + isinstance(item, Relative)

    def _put(self, item: Masked) -> None:
        self.out.append(item)
        is_data = isinstance(item, Data | MaskWord)
        self._length = 0 if is_data or ends_chunk(item) else self._length + self.size(item)

    def _load(self, target: Hashable) -> None:
        if self._held != target:
            for upper in (True, False)[: self._scheme.load_size]:
                self._put(MaskLoad(target, upper))
            self._held = target

    def _stretch(self, start: int) -> Iterator[Source]:
        """The items that must stay in one chunk: up to a label, or just past a transfer."""
        for position in range(start, len(self._items)):
            item = self._items[position]
            if isinstance(item, Label | Data | MaskWord):
                return
            yield item
            if isinstance(item, Jump | Branch) or ends_chunk(item):
                return

    def _is_full(self, start: int) -> bool:
        """Whether the chunk must end before the items from `start` on.

        Past its period the mask would repeat. There must be room for a hoisted load, and for the jump out.
        """
        needed = sum(map(self.size, self._stretch(start))) + 3 * self._scheme.load_size + 1
        return self._length > 0 and self._length + needed > ecr.PERIOD

    def _loops_at_once(self, position: int, name: Hashable) -> bool:
        """Whether the next branch behind this label goes back to it, so that its mask can be loaded before the loop."""
        for following in range(position + 1, len(self._items)):
            item = self._items[following]
            if isinstance(item, Jump | Branch):
                return item.target == name
            if (isinstance(item, Label) and item.name in self._targets) or _spoils_emb(item) or ends_chunk(item):
                break
        return False

    def _start_chunk(self, name: Hashable) -> None:
        if self._length:
            self._load(name)
            self._put(Jump(name))
        self._held = name
        self._put(Label(name))

    def _label(self, position: int, name: Hashable) -> None:
        if isinstance(name, str) and position:
            self._put(Label(name))
        elif not self._length or self._is_full(position + 1) or (self._scheme.splits and name in self._targets):
            self._start_chunk(name)
        elif name in self._targets:
            if self._loops_at_once(position, name):
                self._load(name)
            self._held = name if self._held == name else None
            self._put(Label(name))

    def cut(self) -> None:
        for position, item in enumerate(self._items):
            if isinstance(item, Label):
                self._label(position, item.name)
                continue
            if isinstance(self._items[position - 1], Branch) and self._is_full(position):
                self._start_chunk(object())
            if isinstance(item, Jump | Branch):
                self._load(item.target)
            self._put(item)
            self._held = None if _spoils_emb(item) else self._held

    def out_of_reach(self) -> set[int]:
        """The branches, by identity, that cannot span their distance."""
        places, branches, offset = dict[Hashable, int](), list[tuple[Branch, int]](), 0
        for item in self.out:
            if isinstance(item, Label):
                places[item.name] = offset
            elif isinstance(item, Branch):
                branches.append((item, offset))
            offset += self.size(item)
        return {
            id(branch)
            for branch, at in branches
            if branch.target not in places or not -_BRANCH_REACH <= places[branch.target] - at < _BRANCH_REACH
        }


def _over_a_jump(branch: Branch) -> list[Source]:
    """A branch that cannot reach, as the opposite branch over a jump."""
    skip = object()
    opposite = Branch(OPPOSITE[branch.name], branch.first, branch.second, skip)
    return [opposite, Jump(branch.target, via=branch.via), Label(skip)]


def in_chunks(items: Sequence[Source], symbol: Hashable, scheme: Scheme) -> list[Masked]:
    """A function's items, cut into chunks and with their mask loads. The result starts with a label for `symbol`."""
    if scheme.splits:
        items = with_tails_copied(_one_name_for_each_place(items, symbol))[1:]
    while True:
        items = _one_name_for_each_place(items, symbol)
        cutter = _Cutter(items, scheme)
        cutter.cut()
        if not (too_far := cutter.out_of_reach()):
            return cutter.out
        items = [
            part
            for item in items[1:]
            for part in (_over_a_jump(item) if isinstance(item, Branch) and id(item) in too_far else (item,))
        ]
