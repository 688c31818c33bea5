"""Masked code, as far as edges have led to it: each instruction with its one mask."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from struct import pack

from casehard.image.elf import PF_R, PF_X, SHF_ALLOC
from casehard.image.image import Image, Segment
from casehard.isa.instruction import Instruction
from casehard.isa.riscv import ecr
from casehard.isa.riscv.decode import decode
from casehard.model.ranges import Range, merged
from casehard.verify import rules
from casehard.verify.context import Context

STOP = 0xFFFF_FFFF  # unmasked, it is no instruction, and halts the core on purpose
_WITHOUT_IMMEDIATE = {"ecr.lui": 0xFFF, "ecr.addi": 0xF_FFFF}


def decoded(word: int | None) -> Instruction | None:
    return None if word is None or word & 3 != 3 else decode(pack("<I", word), ecr.CORE)


class MaskedCode:
    def __init__(self, context: Context) -> None:
        self._context, self._image = context, context.image
        self.masks: dict[int, int] = {}

    def words(self, address: int, mask: int) -> Iterator[int | None]:
        """Yields what the core would fetch from here on."""
        while True:
            stored = None if address % 4 else self._image.number(address)
            yield None if stored is None else stored ^ mask
            address, mask = address + 4, ecr.next_mask(mask)

    def arrive(self, source: int, address: int, mask: int) -> bool:
        """Returns whether an instruction is there, and no other edge has brought another mask."""
        if address in self.masks:
            problem = "" if self.masks[address] == mask else "with another mask than other edges bring"
        else:
            word = next(self.words(address, mask))
            found = decoded(word)
            is_code = word == STOP or (found is not None and found.name != "ecr.enter")
            problem = "" if is_code else "with a mask under which it is no instruction"
            if is_code:
                self.masks[address] = mask
        if problem:
            self._context.report(rules.WRONG_MASK, source, f"control goes on from here to {address:#010x}, {problem}")
        return not problem

    def word_at(self, address: int) -> int:
        return (self._image.number(address) or 0) ^ self.masks[address]

    def report_shared_masks(self) -> None:
        first: dict[int, int] = {}
        for address, mask in sorted(self.masks.items()):
            if not mask:
                self._context.report(rules.SHARED_MASK, address, "the instruction is not masked")
            elif first.setdefault(mask, address) != address:
                message = f"the instruction has the same mask as the one at {first[mask]:#010x}"
                self._context.report(rules.SHARED_MASK, address, message)

    def _shown(self, address: int) -> int:
        found = decoded(word := self.word_at(address))
        return word & _WITHOUT_IMMEDIATE.get(found.name, STOP) if found else word

    def unmasked(self) -> Image:
        """Returns the code alone, with every mask that it loads set to zero, so that no report can show one."""
        segments = []
        for span in merged(Range(address, address + 4) for address in self.masks):
            data = pack(f"<{span.size // 4}I", *map(self._shown, range(span.start, span.end, 4)))
            segments.append(Segment(span.start, span.start, data, span.size, PF_R | PF_X))
        sections = tuple(section for section in self._image.sections if not section.flags & SHF_ALLOC)
        return replace(self._image, segments=tuple(segments), sections=sections, isa=ecr.ISA)
