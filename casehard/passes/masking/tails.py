"""Saves the load and the jump into a short chunk, by copying that chunk to where the jump was.

  mv  s0, a4                mv   s0, a4
  j   test         →        lw   a4, 0(s0)
test:                       bnez a4, loop
  lw  a4, 0(s0)             j    done
  bnez a4, loop
  j   done
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

from casehard.isa.instruction import Instruction
from casehard.isa.layout import Data, Label
from casehard.isa.riscv.items import Branch, Jump
from casehard.isa.riscv.registers import ZERO
from casehard.passes.masking.items import MaskWord, Source, ends_chunk, targets_in
from casehard.rewriter.graphs import reachable

_LONGEST_COPY = 4  # in instructions; each one more adds about 4% of flash, and saves under 1% of the run


def _chunks(items: Sequence[Source]) -> dict[Hashable, list[Source]]:
    """The chunks, by their labels. Each ends in a jump, and nothing dead follows that."""
    targets = set(targets_in(items))
    chunks, body, has_ended = dict[Hashable, list[Source]](), list[Source](), True
    for position, item in enumerate(items):
        if isinstance(item, Label) and (item.name in targets or not position):
            if not has_ended:
                body.append(Jump(item.name))
            chunks[item.name] = body = []
            has_ended = False
        elif not has_ended or isinstance(item, Data | MaskWord):
            body.append(item)
            has_ended = has_ended or ends_chunk(item)
    return chunks


def _can_repeat(body: Sequence[Source], name: Hashable) -> bool:
    """Whether a chunk is worth copying. A copy of a call would add a return site, and one of a loop saves nothing."""
    code = [item for item in body if not isinstance(item, Label)]
    is_plain = all(isinstance(i, Instruction | Branch) or (isinstance(i, Jump) and i.link == ZERO) for i in code)
    return is_plain and len(code) <= _LONGEST_COPY and name not in targets_in(body)


def _copy(body: Sequence[Source]) -> Iterator[Source]:
    """A chunk with fresh labels. They stay, as the places where a chunk that grows too long may be cut."""
    return (Label(object()) if isinstance(item, Label) else item for item in (Label(None), *body))


def with_tails_copied(items: Sequence[Source]) -> list[Source]:
    """The items, with short chunks copied to the jumps into them. `items` start with the label of the entry."""
    chunks = _chunks(items)
    originals, entry = dict(chunks), next(iter(chunks))
    uses = Counter([entry, *(target for body in chunks.values() for target in targets_in(body))])
    for name in originals:
        while (body := chunks.get(name)) and isinstance(jump := body[-1], Jump) and jump.link == ZERO:
            if uses[jump.target] != 1 or jump.target == name or jump.target not in chunks:
                break
            chunks[name] = [*body[:-1], Label(object()), *chunks.pop(jump.target)]
    merged = dict(chunks)
    for name, body in merged.items():
        if body and isinstance(jump := body[-1], Jump) and jump.link == ZERO and jump.target != name:
            tail = merged.get(jump.target)
            chunks[name] = [*body[:-1], *_copy(tail)] if tail and _can_repeat(tail, jump.target) else body
    reached = reachable([entry], lambda name: targets_in(chunks.get(name, ())))
    return [item for name, body in chunks.items() if name in reached for item in (Label(name), *body)]
