"""Finds and reads a Cortex-M vector table."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from casehard.isa.thumb.system import MOST_VECTORS, RESERVED_VECTORS, RESET, SECURE_FAULT
from casehard.model.ranges import Range

WordReader = Callable[[int], int | None]
_ALIGNMENT = 128
_SEARCHED = 4096  # a boot header may come first


def _points_to_code(word: int | None, loaded: Sequence[Range]) -> bool:
    return word is not None and word & 1 == 1 and any(word - 1 in span for span in loaded)


def find_table(word_at: WordReader, loaded: Sequence[Range], limits: Sequence[int]) -> Range | None:
    """The table ends at the first word that is no vector, at the first handler, or at one of `limits`."""
    for span in loaded:
        for start in range(span.start + -span.start % _ALIGNMENT, min(span.end, span.start + _SEARCHED), _ALIGNMENT):
            stack = word_at(start)
            if not stack or stack % 4 or any(stack - 4 in other for other in loaded):
                continue
            if not _points_to_code(word_at(start + 4), loaded):
                continue
            limit = min([start + 4 * MOST_VECTORS, *(limit for limit in limits if limit >= start + 8)])
            end = start + 4
            while end + 4 <= limit and (word := word_at(end)) is not None:
                if (end - start) // 4 not in (*RESERVED_VECTORS, SECURE_FAULT) and word:
                    if not _points_to_code(word, loaded) or start <= word - 1 < end + 4:
                        break
                    limit = min(limit, word - 1) if word > start else limit
                end += 4
            if end > start + 4:
                return Range(start, end)
    return None


def read_vectors(word_at: WordReader, table: Range, arch: str) -> dict[int, int]:
    """The words that the core may jump to, by exception number, with their Thumb bit."""
    unused = RESERVED_VECTORS if arch == "armv8m" else (*RESERVED_VECTORS, SECURE_FAULT)
    words = {number: word_at(table.start + 4 * number) for number in range(RESET, table.size // 4)}
    return {number: word for number, word in words.items() if word and word & 1 and number not in unused}
