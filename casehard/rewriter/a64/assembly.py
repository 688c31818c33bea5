"""Places words and labels in one section, and gives each conditional branch a form that reaches."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

from casehard.image.objects import Place, Relocation
from casehard.isa.a64 import encode
from casehard.isa.a64.decode import decode
from casehard.isa.instruction import EncodingError, Flow


class Reference(NamedTuple):
    """A relocation to be made, to a label, a place that does not move, or the name of a symbol outside."""

    type: int
    to: Hashable


@dataclass(slots=True)
class Word:
    word: int
    target: Hashable = None  # the label that it branches to, loads or takes the address of
    past_target: int = 0
    relocations: tuple[Relocation | Reference, ...] = ()  # an old one keeps its offset within the word
    origin: Place | None = None
    is_far: bool = False


class Label(NamedTuple):
    key: Hashable


class Align(NamedTuple):
    modulus: int
    remainder: int = 0


Item = Word | Label | Align


class OutOfReachError(Exception):
    def __init__(self, word: Word) -> None:
        super().__init__()
        self.word = word


def _offsets(items: list[Item]) -> tuple[list[int], dict[Hashable, int]]:
    offsets, labels, at = [], {}, 0
    for item in items:
        offsets.append(at)
        if isinstance(item, Word):
            at += 8 if item.is_far else 4
        elif isinstance(item, Label):
            labels[item.key] = at
        else:
            at += (item.remainder - at) % item.modulus
    return [*offsets, at], labels


def _encoded(item: Word, distance: int) -> list[int]:
    if not item.is_far:
        return [encode.with_distance(item.word, distance)]
    skip = encode.inverted(item.word)
    return [skip if skip == encode.NOP else encode.with_distance(skip, 8), encode.with_distance(encode.B, distance - 4)]


def assemble(items: list[Item], rigid: set[Place]) -> tuple[list[int], dict[Hashable, int], list[tuple[int, Word]]]:
    """Returns the words, each label's offset, and where the words with relocations came to lie."""
    while True:
        (offsets, labels), words, grew = _offsets(items), [], False
        for item, at, end in zip(items, offsets, offsets[1:], strict=False):
            if not isinstance(item, Word):
                words += [encode.NOP] * ((end - at) // 4)
            elif item.target is None:
                words.append(item.word)
            else:
                try:
                    words += _encoded(item, labels[item.target] + item.past_target - at)
                except (EncodingError, KeyError) as error:
                    if item.is_far or decode(item.word).flow is not Flow.BRANCH or item.origin in rigid:
                        raise OutOfReachError(item) from error
                    item.is_far = grew = True
        if not grew:
            placed = zip(offsets, items, strict=False)
            return words, labels, [(at, item) for at, item in placed if isinstance(item, Word) and item.relocations]
