"""Checks that each byte of the original is still in place, unless it was code or a constant that code took along."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from casehard.model.proofs import ProofStatus, Unproved
from casehard.model.ranges import Range, common, covered, merged, without
from casehard.proving.hints import Hints

_CHUNK = 64
# Halfwords of fill bytes, and of the nops of Thumb and RISC-V.
_PADDING = list(map(bytes.fromhex, ("0000", "d4d4", "ffff", "00bf", "c046", "aff3", "0080", "0100", "1300")))
_MOST_PADDING = 16


def _changes(hints: Hints, span: Range) -> Iterator[Range]:
    for start in range(span.start, span.end, _CHUNK):
        size = min(_CHUNK, span.end - start)
        old, new = hints.original.read(start, size), hints.hardened.read(start, size)
        if old != new:
            yield from (Range(start + n, start + n + 1) for n in range(size) if old[n : n + 1] != new[n : n + 1])


def _is_padding(hints: Hints, span: Range) -> bool:
    data = hints.original.read(span.start & ~1, span.size + (span.start & 1))[2 * (span.start & 1) :]
    return span.size <= _MOST_PADDING and all(data[n : n + 2] in _PADDING for n in range(0, len(data) - 1, 2))


def check_data(hints: Hints, code: Iterable[Range], constants: Iterable[Range]) -> Iterator[Unproved]:
    """Yields each change to the original's data.

    `code` includes the vectors. A constant that blocks read may change only where it made room for code.
    """
    claimed = merged(Range(area.start, area.start + area.size) for area in hints.map.areas)
    for span in without(hints.original.loaded, merged([*code, *common(constants, claimed)])):
        changes = merged(_changes(hints, span), bridge=16)
        for change in () if _is_padding(hints, span) else changes:
            size = f"{change.size} bytes" if change.size > 1 else "a byte"
            if covered(change, claimed):
                reason = f"{size} that no proved block runs or reads made room for code"
                yield Unproved("datum", change.start, None, ProofStatus.UNKNOWN, reason)
            else:
                yield Unproved("datum", change.start, None, ProofStatus.REFUTED, f"the data changed, over {size}")
