"""Each task's MPU settings, as the constants that the routines load."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from casehard.isa.layout import Address
from casehard.isa.thumb import system
from casehard.isa.thumb.mpu import GRANULE
from casehard.model.errors import PolicyKeyError
from casehard.model.ranges import Range, align_down, align_up, without
from casehard.planning.thumb.domains import regions
from casehard.planning.thumb.domains.regions import ANYONE, NOBODY, PRIVILEGED, Cover, Registers, opened_by
from casehard.runtime.domains.grants import Grant
from casehard.runtime.domains.layout import ENFORCING, GROUP, STACK_REGIONS, WINDOWS, Layout, RowHeader

_MOST_FOR_A_STACK = 3
_OFF = (0, 0)
_EIGHTH = 1 << 29  # of the address space; each has a memory type of its own


class Tables(NamedTuple):
    rows: tuple[int | Address, ...]
    windows: tuple[int, ...]
    steps: tuple[int, ...]  # for tasks that are handlers
    slow: tuple[tuple[Range, ...], ...]  # by row: the bytes that need the exact check


class _Builder:
    def __init__(self, layout: Layout, grants: Sequence[Grant], memories: list[Range]) -> None:
        self._layout = layout
        self._mpu: regions.Mpu = regions.V8(memories) if layout.is_v8 else regions.V7()
        # On ARMv8-M, a row leaves these addresses to the step.
        above = (span.start for grant in grants for span in grant.domains if span.start >= layout.stack.end)
        end = min([*above, align_up(layout.stack.end, 2 * _EIGHTH)])
        self._stepped = Range(align_up(layout.stack.start, GRANULE), align_down(end, GRANULE))
        self.rows: list[int | Address] = []
        self.windows: list[int] = []
        self.slow: list[tuple[Range, ...]] = []
        self.notes: list[str] = []

    def _registers(self, opened: list[tuple[Cover, int]], is_handler: bool) -> list[Registers]:
        taken = [cover.span for cover, _ in opened] + ([self._stepped] if is_handler else [])
        return [*self._mpu.background(taken), *(self._mpu.encode(*entry) for entry in opened)]

    def _needed(self, opened: list[tuple[Cover, int]], is_handler: bool) -> int:
        """How many MPU regions a task takes, with these opened to it."""
        return len(self._registers(opened, is_handler)) + (len(STACK_REGIONS) if is_handler else 0)

    def _thread_stack(self, grant: Grant, stack: Range, beside: list[tuple[Cover, int]]) -> list[Cover]:
        """The regions for a thread's stack: as few as open nearly all of it, or as are left."""
        least_top = stack.start + self._layout.domains.headroom + 2 * GRANULE
        covers = regions.stack_covers(self._mpu, stack, 1, least_top)
        for count in range(2, _MOST_FOR_A_STACK + 1):
            more = regions.stack_covers(self._mpu, stack, count, least_top)
            fits = self._needed([*beside, *((cover, ANYONE) for cover in more)], False) <= self._layout.domains.regions
            if fits and opened_by(covers).size < stack.size * 15 // 16:
                covers = more
        if not covers:
            raise PolicyKeyError(grant.task.key("stack"), f"{stack} is too small for the kernel's headroom and a frame")
        if opened_by(covers) != stack:
            used = f"{opened_by(covers).size} of the {stack.size} bytes"
            self.notes.append(f"the task {grant.task.name} can use {used} of its stack; one that is aligned loses none")
        return covers

    def _choose(self, grant: Grant) -> tuple[list[tuple[Cover, int]], int]:
        """The regions that are opened to a task, and for a thread the top of its stack.

        Each range that can hold a region gets one, and the rest go where they cover most.
        """
        most, is_handler = self._layout.domains.regions, grant.stack is None
        spans = [span for span in grant.domains if not span.overlaps(system.PRIVATE_BUS)]
        choices = [covers for span in spans if (covers := list(regions.covers_of(self._mpu, span)))]
        opened, top = [(covers[0][1], ANYONE) for covers in choices], 0
        if grant.stack:
            opened += [(cover, PRIVILEGED) for cover in regions.stack_covers(self._mpu, self._layout.landing, 1, 0)]
            stack = self._thread_stack(grant, grant.stack, opened)
            opened, top = [*opened, *((cover, ANYONE) for cover in stack)], opened_by(stack).end
        if (needed := self._needed(opened, is_handler)) > most:
            problem = (
                f"with its stack and what it reads, these {len(choices)} ranges need {needed} MPU regions, and the "
                f"core has {most}; give it fewer ranges or, if the core has more, set domains.regions"
            )
            raise PolicyKeyError(grant.task.key("writes"), problem)
        further = sorted((entry for covers in choices for entry in covers[1:]), key=lambda entry: -entry[0])
        return [*opened, *((cover, ANYONE) for _, cover in further[: most - needed])], top

    def _groups(self, registers: list[Registers], is_handler: bool) -> Iterator[int]:
        """The words of a row's regions, in the groups that one `stm` writes to the MPU.

        Each starts with its first number.
        """
        numbers = range(self._layout.domains.regions)
        free = (number for number in numbers if not (is_handler and number in STACK_REGIONS))
        given = dict(zip(free, registers, strict=False))
        for number in numbers:
            if number % GROUP == 0:
                yield number
            yield from self._mpu.numbered(number, given.get(number, _OFF))

    def add_row(self, grant: Grant, entry: int) -> None:
        """Adds a task's row. `entry` is zero for a handler."""
        task, stack, is_handler = grant.task, grant.stack or Range(0, 0), grant.stack is None
        opened, top = ([], stack.end) if task.trusted else self._choose(grant)
        slot = self._layout.slot(4 * len(self.rows) // self._layout.row_size)
        header = RowHeader(0, stack.start, stack.end, top, entry, slot, 0 if task.trusted else ENFORCING)
        self.rows += [Address(WINDOWS, 4 * len(self.windows)), *(0 if is_handler else word for word in header[1:])]
        self.rows += self._groups(self._registers(opened, is_handler), is_handler)
        self.windows += [*(edge for span in grant.domains for edge in (span.start, span.end)), 0, 0]
        self.slow.append(checked := tuple(without(grant.domains, (cover.span for cover, _ in opened))))
        if checked:
            self.notes.append(
                f"the task {task.name} writes {', '.join(map(str, checked))} by the exact check, which is slow"
            )

    def steps(self) -> Iterator[int]:
        layout = self._layout
        for sp in layout.steps:
            covers = regions.stack_covers(
                self._mpu, Range(layout.stack.start, sp), len(STACK_REGIONS), layout.floor + GRANULE
            )
            top = opened_by(covers).end
            registers = [self._mpu.encode(cover, ANYONE) for cover in covers]
            if layout.is_v8 and top < self._stepped.end:
                registers.append(self._mpu.encode(Cover(Range(top, self._stepped.end)), NOBODY))
            yield from (top, STACK_REGIONS[0])
            for number, pair in zip(STACK_REGIONS, [*registers, _OFF], strict=False):
                yield from self._mpu.numbered(number, pair)
        self.notes.append(f"tasks that are handlers can use at most {opened_by(covers).size} bytes of the main stack")


def plan_tables(
    layout: Layout, grants: Sequence[Grant], entries: Sequence[int], memories: list[Range]
) -> tuple[Tables, list[str]]:
    """Returns the tables, and notes on what each task loses to the MPU's alignment."""
    builder = _Builder(layout, grants, memories)
    for grant, entry in zip(grants, entries, strict=True):
        builder.add_row(grant, entry)
    steps = tuple(builder.steps()) if layout.has_handlers else ()
    return Tables(tuple(builder.rows), tuple(builder.windows), steps, tuple(builder.slow)), builder.notes
