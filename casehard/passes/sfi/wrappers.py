"""The code and the table at the border: wrappers for entries and imports, and the slots that pointers lead to."""

from __future__ import annotations

import struct
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

from casehard.image import aarch64_relocations as kinds
from casehard.image.objects import Place
from casehard.isa.a64 import encode
from casehard.passes.sfi.instructions import THROUGH_POINTER, import_label, jump_into, table_bits
from casehard.passes.sfi.registers import Emitter, Known
from casehard.rewriter.a64.assembly import Item, Label, Reference, Word
from casehard.rewriter.a64.relink import Relinker, branch
from casehard.runtime.sfi import conventions, facts, guards, table
from casehard.runtime.sfi.conventions import CARRIER, SPARE
from casehard.runtime.sfi.manifest import ObjectManifest

SLOTS = ("routine", "slots")
_LONGEST_COPY = 16


def wrapper_label(name: str) -> Hashable:
    return "wrapper", name


def slot_label(code: Hashable) -> Hashable:
    return "slot", code


def slot_items(targets: Sequence[Hashable], tag: int) -> Iterator[Item]:
    """The slots that function pointers lead to.

    Each starts with a trap, so a host that calls it with no wrapper stops.
    """
    emitter, words = Emitter(Known(facts.at_entry()), tag), 2 * len(targets)
    jump_into(emitter, SLOTS, words, CARRIER, SPARE)
    yield from (Label(THROUGH_POINTER), *emitter.items, Word(encode.trap(conventions.BAD_JUMP)), Label(SLOTS))
    for target in targets:
        yield from (Label(slot_label(target)), Word(encode.trap(conventions.UNWRAPPED_CALL)), branch(target))
    yield from (Word(encode.trap(conventions.BAD_JUMP)) for _ in range(words, 1 << table_bits(words)))


def _short_copy(name: str, tag: int) -> Iterator[Item]:
    """The start of memcpy's wrapper, which copies a few bytes itself: a call of the host costs far more than that."""
    crosses, again, done = ((name, place) for place in ("crosses", "again", "done"))
    yield from (Word(0xF100_005F | _LONGEST_COPY << 10), Word(0x5400_0008, crosses))  # cmp x2, #N; b.hi
    yield from map(Word, (encode.move_keep(1, conventions.top_of(tag), 3), encode.copy_low(conventions.TAGGED, 0)))
    yield from (Word(0x3400_0002, done), Label(again), Word(0x5100_0442))  # cbz w2; sub w2, w2, #1
    yield from map(Word, (0x3862_4829, 0x3822_4A09))  # ldrb w9, [x1, w2, uxtw]; strb w9, [x16, w2, uxtw]
    yield from (Word(0x3500_0002, again), Label(done), Word(encode.RET), Label(crosses))  # cbnz w2


def import_items(names: Sequence[str], tag: int) -> Iterator[Item]:
    """A wrapper for each import, which passes its number to the runtime."""
    for number, name in enumerate(names):
        yield Label(import_label(name))
        if name == "memcpy":
            yield from _short_copy(name, tag)
        yield Word(encode.move_zero(CARRIER, number))
        yield Word(encode.B, relocations=(Reference(kinds.JUMP26, conventions.CALL_HOST),))


def entry_items(names: Sequence[str], section: int) -> Iterator[Item]:
    """A wrapper for each entry, which passes its row of the table to the runtime."""
    for number, name in enumerate(names):
        row = Place(section, table.entry_offset(number))
        references = (kinds.ADR_PREL_PG_HI21, row), (kinds.ADD_ABS_LO12_NC, row), (kinds.JUMP26, conventions.ENTER)
        yield Label(wrapper_label(name))
        for word, reference in zip(guards.entry_wrapper(), references, strict=True):
            yield Word(word, relocations=(Reference(*reference),))


def write_table(relinker: Relinker, manifest: ObjectManifest, text: int, section: int) -> None:
    """Fills in the section that describes the extension to the host's runtime."""
    words = table.words_of(relinker.file, manifest, text, section)
    data = struct.pack(f"<{len(words)}Q", *(word if isinstance(word, int) else 0 for word in words))
    addresses = ((8 * at, Reference(kinds.ABS64, word)) for at, word in enumerate(words) if not isinstance(word, int))
    relocations = tuple(relinker.relocation_for(*address) for address in addresses)
    sections = relinker.file.sections
    sections[section] = replace(sections[section], data=data, size=len(data), relocations=relocations)
