"""Finds room in RAM for the shadow stack and the dispatcher's records."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from casehard.image.elf import SHF_ALLOC
from casehard.model.errors import RefusalError
from casehard.model.memory import MemoryMap
from casehard.model.options import SHADOW_STACK, Options
from casehard.model.ranges import Range, align_down, align_up, merged, without
from casehard.model.settings import PASSES_KEPT, STACK, Setting
from casehard.planning.flash_use import PAGE
from casehard.planning.target import NAME_THE_PART, Target
from casehard.planning.variables import is_heap, pointers_in_data
from casehard.rewriter.program import Program

LUI_STEP = 4096
_MOST_OF_A_HEAP = 4  # a quarter
_LEAST_HEAP = 1536  # newlib allocates nearly this much for its first `printf`
_ROUND, _EDGE = 256, 4096
_FINEST = 32  # the least that a protection unit is taken to tell apart
_LAST_WORDS = 64  # of a bank, where firmware leaves messages for a bootloader

Step = Callable[[int], int]  # for a distance, the multiples that one instruction can add to sp


class Placement(NamedTuple):
    shadow: Range | None
    records: Range | None
    block: Range | None  # the two, rounded out to what the MPU can protect


@dataclass(frozen=True, kw_only=True)
class RamRequest:
    """What the passes need of RAM on one architecture."""

    records_size: Callable[[Range], int] | None  # for a stack; None where there are no records
    step_of: Step
    shadowed: bool = True
    open_guard: Callable[[Range], int] | None = None  # its size, where it is ordinary RAM and code checks sp
    closed_guard: bool = False  # by the MPU or the PMP
    closes_any_address: bool = False  # so that guard may lie below the start of RAM
    alignment: int = 8


class RamLayout(NamedTuple):
    """One way to meet a request."""

    target: Target  # with the stack that was chosen
    memory: MemoryMap
    block: Range | None  # the shadow stack and the records, rounded out to what the MPU can protect
    assumptions: list[str]


class FreeRam:
    """RAM that holds no variable, sorted by how sure it is that the firmware leaves it alone."""

    def __init__(self, program: Program, options: Options, target: Target) -> None:
        self._program, self._options, self._target = program, options, target
        self._busy = merged(use.span for use in target.busy)
        self._sections = [section.span for section in program.image.sections if section.flags & SHF_ALLOC]
        self._reserved = target.part.reserved_ram if target.part else []
        near_ram = merged(self._aliases(target.ram))
        numbers = pointers_in_data(program) | program.used_by_code
        self._names = [number for span in near_ram for number in numbers if number in span]

    def _aliases(self, spans: Sequence[Range]) -> Sequence[Range]:
        """Returns the spans together with every mirror that shows them."""
        return self._target.part.aliases(spans) if self._target.part else spans

    def _is_named(self, span: Range, first: int = _EDGE, last: int = _EDGE) -> bool:
        """Returns whether the image refers to an address in the span.

        In a large image some word of data lies in any range by chance, so data counts only if it is a round number, or
        lies in the `first` or `last` bytes.
        """
        for alias in self._aliases([span]):
            middle = Range(alias.start + first, alias.end - last)
            for number in (number for number in self._names if number in alias):
                if number in self._program.used_by_code or number % _ROUND == 0 or number not in middle:
                    return True
        return False

    def _is_tail(self, span: Range) -> bool:
        """Returns whether the image refers only to the two ends of the span.

        Such code takes no more than a heap would.
        """
        return not self._is_named(Range(span.start + _LAST_WORDS, span.end - 4), first=0, last=_ROUND)

    def _unwritten(self, rooms: Iterable[Range]) -> Iterator[Range]:
        """Yields the part of each room that lies above all that the firmware writes there.

        A gap lower down may be part of a buffer.
        """
        heap = self._target.heap
        for room in without(rooms, self._reserved):
            written = [span for span in self._busy if span.overlaps(room)]
            end = min([room.end, *(span.start for span in written if span.start >= room.end - _LAST_WORDS)])
            start = max([room.start, *(span.end for span in written if span.start < end)])
            if heap and heap.span.overlaps(room) and not self._options.spare_ram:
                start = max(start, min(max(start, heap.span.start) + _LEAST_HEAP, heap.span.end))
            if start < end:
                yield Range(start, end)

    def _by_kind(self, taken: Range) -> tuple[list[Range], list[Range], list[Range], list[Range]]:
        """Returns four kinds of free RAM.

        They are the RAM above all else in the stack's bank, the heap's room, the banks that the image never refers to,
        and the ends of the other banks.
        """
        target, bank = self._target, self._target.bank
        free = without(target.ram, [*target.statics, taken])
        # A section for the heap says how much the firmware wants, unless it just fills what RAM is left.
        heaps = [section.span for section in self._program.image.sections if is_heap(section)]
        wanted = (Range(heap.start, heap.end - heap.size // _MOST_OF_A_HEAP) for heap in heaps)
        below = without((span for span in free if span.end == taken.start), wanted)
        # What a linker was told to leave out below the variables belongs to a bootloader or a radio stack.
        lowest = min((span.start for span in target.statics if span.overlaps(bank)), default=bank.start)
        below = [span for span in below if span.start >= lowest and target.bounds.is_exact]
        free = without(free, self._sections)
        tails = [span for span in free if span.start >= taken.end and span.end == bank.end and self._is_tail(span)]
        elsewhere = [span for span in free if not span.overlaps(bank) and span.end in {ram.end for ram in target.ram}]
        if self._target.part and not self._target.part.family_known:
            elsewhere = []  # it may be a mirror
        unnamed = [span for span in elsewhere if not self._is_named(span)]
        behind_variables = [span for span in elsewhere if span not in (*target.ram, *unnamed) and self._is_tail(span)]
        return tails, below, unnamed, behind_variables

    def _spare(self, taken: Range) -> list[Range]:
        """Returns what is free of the RAM that the user has named with --spare-ram."""
        # Without sections the variables are a guess, which an image carried as data can widen to all RAM.
        variables = self._target.statics if self._program.image.format == "elf" else ()
        return without(self._options.spare_ram, [*variables, taken, *self._busy])

    def unused(self, taken: Range) -> list[Range]:
        """Returns the rooms that no heap is known to grow into. `taken` holds the stack and its guard."""
        if self._options.spare_ram:
            return self._spare(taken)
        tails, _, unnamed, _ = self._by_kind(taken)
        heap = self._target.heap
        # Some other allocator may grow into the lower half.
        halves = [Range(span.start + span.size // 2, span.end) for span in tails]
        rooms = [*without(halves, [heap.span] if heap else []), *(unnamed if self._target.part else ())]
        return [free for room in rooms for free in self._unwritten([room])]

    def rooms(self, taken: Range) -> list[Range]:
        """Returns all free RAM, best first.

        With no part, a bank that the image never names may be off, and comes late.
        """
        if self._options.spare_ram:
            return self._spare(taken)
        tails, below, unnamed, behind_variables = self._by_kind(taken)
        rooms = [*tails, *below, *unnamed, *behind_variables]
        return [*self.unused(taken), *(free for room in rooms for free in self._unwritten([room]))]

    def named_only_by_data(self) -> Range | None:
        """Returns rAM among the guessed variables that no instruction names, and that start-up left alone in the boot
        test.

        An image that carries another as data names that one's variables too.
        """
        program, hulls = self._program, [span for span in self._target.statics if span.overlaps(self._target.bank)]
        if program.image.format == "elf" or not program.evidence.ram_written or not hulls:
            return None
        used = [at for at in program.used_by_code if at in hulls[0]]
        used += [span.end for span in self._busy if span.overlaps(hulls[0])]
        start, end = align_up(max([hulls[0].start, *used]) + _LAST_WORDS, PAGE), align_down(hulls[0].end, PAGE)
        return Range(start + (end - start) // 2, end) if start < end else None

    def end_above(self, address: int) -> int:
        """Returns where the unused RAM that starts at `address` ends."""
        free = without(self._target.ram, [*self._target.statics, *self._sections, *self._reserved, *self._busy])
        ends = (span.end for span in free if address in span and self._is_tail(Range(address, span.end)))
        return next(ends, address)


def _distance(exact: int, stack: Range, step_of: Step) -> int:
    """Returns the distance from the stack to its shadow, which is at most `exact`.

    It is rounded to one immediate if that wastes little, which saves an instruction in each prologue.
    """
    rounded = align_down(exact, step_of(exact))
    return rounded if exact - rounded <= stack.size // 8 + _FINEST else align_down(exact, 8)


def placements_in(
    rooms: Iterable[Range], stack: Range, guard: Range | None, records_size: int, step_of: Step, shadowed: bool = True
) -> Iterator[Placement]:
    """Yields places for the shadow stack and the records, at each room's far end.

    They are ever more coarsely aligned, which takes fewer regions.
    """
    for room in rooms:
        for bits in range(5, 22):
            granule = 1 << bits
            end = align_down(room.end, granule)
            if guard and room.end == guard.start and align_up(room.end, granule) <= guard.end:
                end = align_up(room.end, granule)  # the guard's own region overrides this one
            shadow = stack.shifted(_distance(min(end, room.end) - stack.end, stack, step_of))
            top = shadow.start if shadowed else align_down(min(end, room.end), _FINEST)
            records = Range(top - records_size, top)
            block = Range(align_down(records.start, granule), end)
            if block.start >= room.start:
                yield Placement(shadow if shadowed else None, records, block)


def lack_of_ram(
    options: Options, target: Target, what: str, size: int, rooms: Sequence[Range], setting: Setting | None = None
) -> RefusalError:
    """Returns the refusal where none of the rooms holds `size` bytes, for `what`. It suggests no RAM that is not
    declared.

    `setting` is RAM that seems unused, a smaller stack that fits, or else the passes that need less.
    """
    largest = max((room.size for room in rooms), default=0)
    missing = max(size - largest, _FINEST)  # otherwise it is the alignment that does not fit
    reason = f"there is no free RAM for {what}: that takes {size} bytes, and at least {missing} are missing"
    beside = [*target.statics, target.stack]
    culprits = (use for use in target.busy if sum(span.size for span in without([use.span], beside)) >= missing)
    if culprit := next(culprits, None):
        reason += f"; {culprit.cause}"
    elif target.bounds.extent.reason:
        reason += f"; the stack is taken to have {target.stack.size} bytes, {target.bounds.extent.reason}"
    if not options.ram:
        return RefusalError(target.stack.start, reason, NAME_THE_PART)
    remedy = "name RAM that the firmware leaves alone with --spare-ram"
    if setting and setting.key == STACK:
        remedy = "give a smaller --stack, if the firmware never needs more"
    elif setting and setting.key == PASSES_KEPT:
        remedy += f", or leave out the pass {SHADOW_STACK}"
    return RefusalError(target.stack.start, reason, remedy, setting)


def block_assumptions(options: Options, target: Target, block: Range | None) -> Iterator[str]:
    """Yields what is assumed of the RAM that the shadow stack takes, unless the user has named it."""
    if block is None or options.spare_ram:
        return
    if 0 <= target.stack.start - block.end <= max(target.stack.size, _EDGE):
        taken = f"the shadow stack takes the last {target.stack.start - block.start} bytes of its room"
        yield f"the heap stays below {block.start:#010x}: {taken} (--spare-ram)"
    else:
        yield f"RAM at {block} is unused, and holds the shadow stack (--spare-ram)"
