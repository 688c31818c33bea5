"""Where a constant table can lie, and where it must end at the latest.

Symbols and sections do not tell: a linker joins many objects into one table, as it does for constructors. But no table
reaches across code, or across the strings that a compiler lays back to back.
"""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence

from casehard.image.elf import SHF_WRITE
from casehard.model.ranges import Range, align_up, merged, without
from casehard.rewriter.program import Program

_TEXT, _LONGEST_TEXT = re.compile(rb"[\t\n\r\x1b -~]+\0"), 256
_FEWEST_STRINGS = 3  # one row of a table may hold a name and a text
_MOST_PADDING = 7


def span_at(spans: Sequence[Range], address: int) -> Range | None:
    """Returns the one of the sorted spans that holds the address."""
    position = bisect_right(spans, address, key=lambda span: span.start) - 1
    return spans[position] if position >= 0 and address in spans[position] else None


class ConstantData:
    """The bytes of the image that are no code, and that nothing writes."""

    def __init__(self, program: Program, writable: Sequence[Range]) -> None:
        self._program, image = program, program.image
        sure = [function for function in program.all_functions() if function.certain]
        variables = [section.span for section in image.sections if section.flags & SHF_WRITE]
        first_values = [segment.loaded for segment in image.segments if segment.run_address != segment.load_address]
        code = [span for function in sure for span in function.code]
        self._spans = without(image.loaded, [*code, *variables, *first_values, *writable, program.vector_table])
        lowest, highest = image.loaded[0].start, image.loaded[-1].end
        self._names = sorted(at for at in program.mentioned if lowest <= at < highest and at in self)
        self.literals = merged(span for function in program.all_functions() for span in function.literals)
        self._blocks = without(self._spans, list(self._strings()))

    def __contains__(self, address: int) -> bool:
        return span_at(self._spans, address) is not None

    def _text_end(self, address: int) -> int | None:
        """Returns where the string at the address ends, unless its bytes may be a pointer to a function."""
        image, functions, bit = self._program.image, self._program.functions, self._program.code_bit
        if (text := _TEXT.match(image.read(address, _LONGEST_TEXT))) is None:
            return None
        words = (image.number(at) or 0 for at in range(address & ~3, address + text.end(), 4))
        return None if any(word - bit in functions for word in words) else address + text.end()

    def _strings(self) -> Iterator[Range]:
        """Yields the runs of strings that each have a pointer to them.

        A run's last string is left to the block behind it, since it may be the name in a table's first row.
        """
        starts: list[int] = []
        end = 0
        for name in self._names:
            if name < end or (text_end := self._text_end(name)) is None:
                continue
            if name - end > _MOST_PADDING or any(self._program.image.read(end, name - end)):
                if len(starts) >= _FEWEST_STRINGS:
                    yield Range(starts[0], starts[-1])
                starts = []
            starts.append(name)
            end = text_end
        if len(starts) >= _FEWEST_STRINGS:
            yield Range(starts[0], starts[-1])

    def block_at(self, address: int) -> Range | None:
        """Returns the block that holds the address. Tables and structures lie within one."""
        return span_at(self._blocks, address)

    def first_object(self, block: Range) -> int:
        """Returns where the block's own data starts, behind any literals or string."""
        literals = span_at(self.literals, align_up(block.start, 4))
        start = literals.end if literals else self._text_end(block.start) or block.start
        return align_up(start, 4)

    def names_in(self, span: Range) -> Sequence[int]:
        """Returns the addresses in the span that some code or data holds."""
        return self._names[bisect_left(self._names, span.start) : bisect_left(self._names, span.end)]
