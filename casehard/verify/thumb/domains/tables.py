"""Decodes the MPU settings and the exact ranges of each task, and holds them against the policy."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from casehard.isa.thumb import mpu
from casehard.model.ranges import ADDRESS_SPACE, Range, without
from casehard.runtime.domains.grants import Grant
from casehard.runtime.domains.layout import (
    ENFORCING,
    GROUP,
    ROWS,
    STACK_REGIONS,
    STEP_WORDS,
    STEPS,
    Layout,
    RowHeader,
)
from casehard.verify import rules
from casehard.verify.context import Context

_READ_ONLY_V7 = (0, 5, 6, 7)  # values of AP
_MOST_WINDOWS = 1 << 16
_FRAME = 32


def _writable(is_v8: bool, base: int, attributes: int) -> tuple[Range, ...]:
    """Returns what a region lets even privileged code write, whatever another region may say.

    A region that is not well formed may open anything.
    """
    region = (mpu.decode_v8 if is_v8 else mpu.decode_v7)(base, attributes)
    if region is None:
        return ()
    # With AP set to a value that is known, only a bad size or base leaves the permission unknown.
    shape = None if is_v8 else mpu.decode_v7(base, attributes & ~(7 << 24))
    if shape and shape.permission is mpu.Permission.OTHER:
        return (Range(0, ADDRESS_SPACE),)
    if base & 0b100 if is_v8 else attributes >> 24 & 7 in _READ_ONLY_V7:
        return ()
    return (Range(0, ADDRESS_SPACE),) if region.executable else region.spans


class TableChecker:
    def __init__(self, context: Context, layout: Layout) -> None:
        self._context, self._layout = context, layout

    def _rows(self, name: str, width: int, count: int) -> list[tuple[int, list[int]]]:
        rows = self._context.table_rows(name, width, count)
        if len(rows) < count:
            self._context.report(rules.DOMAIN_RULES, self._context.manifest.vectors.start, f"{name} is missing")
        return rows

    def _require_within(self, address: int, spans: Sequence[Range], allowed: Sequence[Range], who: str) -> None:
        for span in without(spans, allowed)[:1]:
            self._context.report(rules.OPEN_DOMAIN, address, f"{who} can write {span}")

    def _check_group(self, address: int, words: Sequence[int], first: int, allowed: list[Range], who: str) -> None:
        """Checks MPU_RNR, and the regions from that one on. One with another number would leave an old region open."""
        pairs = list(zip(words[1::2], words[2::2], strict=True))
        numbers = [0x10 | first + at if self._layout.is_v8 else base & 0x1F for at, (base, _) in enumerate(pairs)]
        if words[0] != first or numbers != [0x10 | first + at for at in range(len(pairs))]:
            self._context.report(rules.OPEN_DOMAIN, address, f"{who} keeps a region of the task before it")
        for at, pair in enumerate(pairs):
            self._require_within(address + 4 + 8 * at, _writable(self._layout.is_v8, *pair), allowed, who)

    def _windows(self, address: int) -> Iterator[Range]:
        for at in range(address, address + 8 * _MOST_WINDOWS, 8):
            start, end = self._context.image.number(at), self._context.image.number(at + 4)
            if start is None or end is None:
                break
            if not end:
                return
            yield Range(start, end)
        yield Range(0, ADDRESS_SPACE)

    def _check_thread(self, address: int, number: int, header: RowHeader, grant: Grant, stack: Range) -> None:
        expected = (stack.start, stack.end, self._layout.slot(number), 0 if grant.task.trusted else ENFORCING)
        is_same = (header.start, header.end, header.slot, header.control) == expected
        if not is_same or not stack.start + _FRAME <= header.top <= stack.end:
            self._context.report(rules.DOMAIN_RULES, address, f"the row of {grant.task.name} is not the policy's")

    def check_rows(self, grants: Sequence[Grant]) -> list[RowHeader]:
        """Checks each task's row against its grant, and returns the rows' headers."""
        layout, headers, size = self._layout, list[RowHeader](), len(RowHeader._fields)
        for grant, (address, words) in zip(grants, self._rows(ROWS, layout.row_size // 4, len(grants)), strict=False):
            header, who, allowed = RowHeader(*words[:size]), f"the task {grant.task.name}", list(grant.domains)
            self._require_within(address, list(self._windows(header.windows)), allowed, who)
            if grant.stack:
                self._check_thread(address, len(headers), header, grant, grant.stack)
                allowed += [grant.stack, layout.landing]
            for first, at in zip(
                range(0, layout.domains.regions, GROUP), range(size, len(words), 1 + 2 * GROUP), strict=True
            ):
                self._check_group(address + 4 * at, words[at : at + 1 + 2 * GROUP], first, allowed, who)
            headers.append(header)
        return headers

    def check_steps(self) -> None:
        """Checks the stack regions of handler tasks. All from the sp of a dispatch up belongs to others."""
        layout, who = self._layout, "a task that is a handler"
        for sp, (address, (top, *group)) in zip(
            layout.steps, self._rows(STEPS, STEP_WORDS, len(layout.steps)), strict=False
        ):
            if top % 8 or not layout.floor + _FRAME <= top <= sp:
                self._context.report(rules.OPEN_DOMAIN, address, f"{who} starts outside the free part of the stack")
            self._check_group(address + 4, group, STACK_REGIONS[0], [Range(layout.stack.start, min(top, sp))], who)
