"""The words that an image holds outside its code. Discovery asks again whenever it has found more code."""

from __future__ import annotations

import struct
import zlib
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from casehard.image.image import Image
from casehard.model.ranges import Range, align_up

_PAGE = 4096
_INCOMPRESSIBLE = 0.98  # code shrinks to 80% at the very most


def _noise_pages(image: Image) -> set[int]:
    """Returns the numbers of the pages that lie well inside compressed or encrypted data, such as pictures."""
    random = {
        start // _PAGE
        for span in image.loaded
        for start in range(align_up(span.start, _PAGE), span.end - _PAGE + 1, _PAGE)
        if len(zlib.compress(image.read(start, _PAGE), 1)) > _INCOMPRESSIBLE * _PAGE
    }
    return {number for number in random if {number - 1, number + 1} <= random}


class _Page(NamedTuple):
    code: int  # how many halfwords of code its words overlapped when they were read
    aligned: frozenset[int]
    unaligned: frozenset[int]


class StoredWords:
    """Reads a page again only if its code has changed, so that a large block of data costs its time once."""

    def __init__(self, image: Image, vector_table: Range) -> None:
        self._image, self._table = image, vector_table
        self._pages: dict[int, _Page] = {}
        self._noise = _noise_pages(image)

    def outside(self, code: Collection[int]) -> tuple[set[int], set[int]]:
        """Returns the aligned words, and the unaligned ones that point into the image. `code` is halfwords."""
        counts = Counter(address // _PAGE for address in code)
        aligned, unaligned = set[int](), set[int]()
        for span in self._image.loaded:
            for number in range(span.start // _PAGE, (span.end - 1) // _PAGE + 1):
                start, end = max(span.start, number * _PAGE), min(span.end, (number + 1) * _PAGE)
                count = counts[number] + (end in code) + (end + 2 in code)
                if start not in self._pages or self._pages[start].code != count:
                    self._pages[start] = _Page(count, *self._read(Range(start, end), code if count else ()))
                aligned |= self._pages[start].aligned
                unaligned |= self._pages[start].unaligned
        return aligned, unaligned

    def _read(self, page: Range, code: Collection[int]) -> tuple[frozenset[int], frozenset[int]]:
        data, table = self._image.read(page.start, page.size + 3), self._table
        lowest, highest = self._image.loaded[0].start, self._image.loaded[-1].end
        aligned, unaligned = list[int](), list[int]()
        for phase in range(min(4, len(data))):
            start = page.start + phase
            words: Collection[int] = struct.unpack_from(f"<{(len(data) - phase) // 4}I", data, phase)
            if code or Range(page.start, page.end + 4).overlaps(table):
                words = [
                    word
                    for word, at in zip(words, range(start & ~1, page.end, 4), strict=False)
                    if at not in code and at + 2 not in code and not table.start - 4 < at < table.end
                ]
            if page.start // _PAGE in self._noise and not code:
                # Megabytes of noise name every address by chance. Yet a table of functions may lie between two
                # pictures, so a word still counts if it could lead to code.
                words = [word for word in words if lowest <= word < highest and word // _PAGE not in self._noise]
            if start % 4:
                unaligned += [word for word in words if lowest <= word < highest]
            else:
                aligned += words
        return frozenset(aligned), frozenset(unaligned)
