"""Finds and reads a Cortex-M vector table."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import dropwhile, takewhile

from casehard.isa.thumb.system import (
    HARD_FAULT,
    MOST_VECTORS,
    PRIVATE_BUS,
    RESERVED_VECTORS,
    RESET,
    SECURE_FAULT,
    SYSTEM_VECTORS,
)
from casehard.model.ranges import Range, align_up

WordReader = Callable[[int], int | None]
_ALIGNMENT = 128
_USUAL_HEADER, _SEARCHED = 4096, 16384  # a boot header may come first; that of an i.MX RT takes 8 KB
_ALWAYS_SET = range(RESET, HARD_FAULT + 1)
_SMALLEST_PAGE, _LOWEST_RAM = 256, 0x0100_0000
_ERASED, _LONGEST_GAP = 0xFFFF_FFFF, 8


def _points_to_code(word: int | None, loaded: Sequence[Range]) -> bool:
    return word is not None and word & 1 == 1 and any(word - 1 in span for span in loaded)


def _cannot_run(word: int) -> bool:
    """Whether no handler can have this vector.

    The core faults on a vector with no Thumb bit, and on one into its system space.
    """
    return word & 1 == 0 or word >= PRIVATE_BUS.start


def _goes_on(word_at: WordReader, loaded: Sequence[Range], table: Range, limit: int) -> bool:
    """Whether the word behind `table`, which is no vector, only fills a gap in it.

    Padding and data may follow a table too. So the gap must be a few erased slots, or lie among the core's own
    vectors, or else be followed by a handler that the table already names.
    """
    words = [word_at(address) for address in range(table.end, limit - 3, 4)]
    gap = [word for word in takewhile(lambda word: word is not None and _cannot_run(word), words) if word]
    rest = dropwhile(lambda word: word is not None and _cannot_run(word), words)
    handlers = set(takewhile(lambda word: word == 0 or _points_to_code(word, loaded), rest)) - {0}
    is_erased = set(gap) == {_ERASED}
    if not gap or not handlers or (len(gap) > _LONGEST_GAP and not is_erased):
        return False
    if len(gap) <= _LONGEST_GAP and (is_erased or table.size + 4 * len(gap) < 4 * SYSTEM_VECTORS):
        return True
    return any(word_at(address) in handlers for address in range(table.start + 8, table.end, 4))


def _table_at(word_at: WordReader, loaded: Sequence[Range], start: int, limit: int) -> Range:
    """The extent of the vector table at `start`: up to the first word that is neither a vector nor a gap."""
    end, is_in_gap = start + 4, False
    while end + 4 <= limit and (word := word_at(end)) is not None:
        if (end - start) // 4 not in (*RESERVED_VECTORS, SECURE_FAULT) and word:
            if _points_to_code(word, loaded) and not start <= word - 1 < end + 4:
                limit, is_in_gap = min(limit, word - 1) if word > start else limit, False
            elif is_in_gap or _goes_on(word_at, loaded, Range(start, end), limit):
                is_in_gap = _cannot_run(word)
            else:
                break
        end += 4
    return Range(start, end)


def find_table(word_at: WordReader, loaded: Sequence[Range], limits: Sequence[int]) -> Range | None:
    """The first vector table. It ends with its last vector, at the first handler, or at one of `limits`."""
    for span in loaded:
        for start in range(span.start + -span.start % _ALIGNMENT, min(span.end, span.start + _SEARCHED), _ALIGNMENT):
            stack = word_at(start)
            if not stack or any(stack - 4 in other for other in loaded):
                continue
            # Where the table's place or its stack pointer is unusual, more of its vectors must point to code.
            is_usual = stack % 4 == 0 and start < span.start + _USUAL_HEADER
            needed = [RESET] if is_usual else _ALWAYS_SET
            if not all(_points_to_code(word_at(start + 4 * number), loaded) for number in needed):
                continue
            limit = min([start + 4 * MOST_VECTORS, *(limit for limit in limits if limit >= start + 8)])
            table = _table_at(word_at, loaded, start, limit)
            if table.size >= (8 if is_usual else 4 * SYSTEM_VECTORS):
                return table
    return None


def tables_of_other_images(word_at: WordReader, loaded: Sequence[Range], first: Range) -> Iterator[Range]:
    """The whole tables behind `first` that have a stack, and handlers of their own which all lie behind them."""
    for span in loaded:
        for start in range(align_up(max(span.start, first.end), _SMALLEST_PAGE), span.end, _SMALLEST_PAGE):
            stack = word_at(start) or 0
            if stack % 4 or stack < _LOWEST_RAM or any(stack - 4 in other for other in loaded):
                continue
            if not all(_points_to_code(word_at(start + 4 * number), loaded) for number in _ALWAYS_SET):
                continue
            table = _table_at(word_at, loaded, start, start + 4 * MOST_VECTORS)
            if table.size >= 4 * SYSTEM_VECTORS and min(read_vectors(word_at, table, "armv7m").values()) > table.end:
                yield table


def first_sp(word_at: WordReader, table: Range) -> int:
    """The value that sp has at reset. The core ignores the two low bits, which old linker scripts leave set."""
    return (word_at(table.start) or 0) & ~3


def read_vectors(word_at: WordReader, table: Range, arch: str) -> dict[int, int]:
    """The words that the core may jump to, by exception number, with their Thumb bit."""
    unused = RESERVED_VECTORS if arch == "armv8m" else (*RESERVED_VECTORS, SECURE_FAULT)
    words = {number: word_at(table.start + 4 * number) for number in range(RESET, table.size // 4)}
    return {number: word for number, word in words.items() if word and not _cannot_run(word) and number not in unused}
