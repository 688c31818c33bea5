"""Lays out a single stack: how far it reaches, where its guard lies, and where its shadow goes.

A stack that is taken to reach over variables loses nothing: an overflow hits what it hit in the original, and the
shadow keeps the return addresses. So where RAM allows, the stack is taken larger than it is, and not guessed at.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from casehard.model.errors import RefusalError
from casehard.model.memory import MemoryMap
from casehard.model.options import SHADOW_STACK, SMALLEST_STACK, STORE_HARDENING, Options
from casehard.model.ranges import Range, align_down, align_up, covered
from casehard.model.settings import INLINE_CHECKS, SPARE_RAM, STACK, Setting, without_pass
from casehard.planning.placement import (
    FreeRam,
    Placement,
    RamLayout,
    RamRequest,
    block_assumptions,
    lack_of_ram,
    placements_in,
)
from casehard.planning.stack_bounds import LARGEST_DEFAULT_STACK, Extent
from casehard.planning.target import Target
from casehard.rewriter.program import Program

LARGE_STACK = 8192
_SMALL_SHARE = 8  # a guard may take an eighth of a stack that has that to spare


def usual_guard_size(stack: Range) -> int:
    return 1024 if stack.size >= LARGE_STACK else 256


def _shrinking(start: int, least: int) -> Iterator[int]:
    """Yields sizes below `start`, in steps of an eighth, down to `least`."""
    least = max(least, SMALLEST_STACK)
    while start > least:
        start = max(align_down(start - start // 8, 8), least)
        yield start


class _Search:
    """Tries sizes of the stack, places for its guard and rooms for its shadow."""

    def __init__(self, program: Program, options: Options, target: Target, request: RamRequest) -> None:
        self._options, self._target, self._request = options, target, request
        self._program, self._free = program, FreeRam(program, options, target)
        # Otherwise inline checks are tried next, whose guard takes nothing from the stack.
        self._is_last_resort = bool(request.open_guard or options.isolation)
        self._was_cramped = False

    def _may_close(self, target: Target, guard: Range) -> bool:
        """Returns whether the firmware never writes there, unless its stack overflows."""
        written = [*target.statics, *target.flash, *self._program.image.loaded, *(use.span for use in target.busy)]
        if self._options.spare_ram and target.heap:  # the user has given RAM so that the heap stays whole
            written.append(target.heap.span)
        if not target.bounds.is_exact:
            written.append(self._target.stack)
        if self._target.part:
            written += [*self._target.part.reserved_ram, *(mirror.span for mirror in self._target.part.mirrors)]
        in_reach = covered(guard, target.ram) or (self._request.closes_any_address and guard.start >= 0)
        return in_reach and not any(map(guard.overlaps, written))

    def _guards(self, target: Target) -> tuple[Range | None, Range | None]:
        """Returns the guard below the stack, and the one in its last bytes. None stands for one that cannot be."""
        stack, request = target.stack, self._request
        if request.open_guard:
            size = request.open_guard(stack)
            end = align_down(stack.start, request.alignment)
            first = align_up(max(target.bank.start, end - size) + size, request.alignment)
            guard = Range(first - size, first)
            return (guard, None) if first <= end else (None, guard)
        size = usual_guard_size(stack)
        below = Range(-size, 0).shifted(align_down(stack.start, size))
        inside = Range(0, size).shifted(align_up(stack.start, size))
        return (below if self._may_close(target, below) else None, inside if self._may_close(target, inside) else None)

    def guarded(self, target: Target, at_any_cost: bool = False) -> tuple[Range, Range | None] | None:
        """Returns the stack and its guard. The guard takes from the stack only what that is known not to need."""
        stack, bounds = target.stack, target.bounds
        if not self._request.open_guard and not self._request.closed_guard:
            return Range(align_down(stack.start, self._request.alignment), stack.end), None
        below, inside = self._guards(target)
        if below:
            return Range(below.end, stack.end), below
        if inside is None:
            return None
        left = stack.end - inside.end
        is_cheap = left >= bounds.likely and (stack.size - left) * _SMALL_SHARE <= stack.size
        return (Range(inside.end, stack.end), inside) if is_cheap or (at_any_cost and left >= bounds.least) else None

    def _extents(self) -> Iterator[tuple[Extent, bool]]:
        """Yields the sizes to try for the stack, best first, each with whether its shadow may only take unused RAM."""
        target, bounds = self._target, self._target.bounds
        whole_bank = Extent(bounds.top - target.bank.start, "as it may reach over the variables to the start of RAM")
        can_spare = self._request.shadowed and bounds.extent.reason is not None
        if bounds.is_fixed and bounds.extent.size < bounds.likely:
            reason = f"more than it was linked with; {bounds.need_in_words}"
            yield Extent(min(bounds.likely, whole_bank.size), reason), False
        if not bounds.is_fixed and can_spare and bounds.extent.size < bounds.room <= LARGEST_DEFAULT_STACK:
            yield Extent(align_down(bounds.room, 8), "all that is free below it"), True
        yield bounds.extent, False
        if self._request.closed_guard and (whole_bank.size <= LARGEST_DEFAULT_STACK or not self._request.shadowed):
            yield whole_bank, not bounds.is_fixed
        for size in () if bounds.is_exact else _shrinking(bounds.extent.size, bounds.likely):
            yield Extent(size, f"of {bounds.extent.size} {bounds.extent.reason}; {bounds.need_in_words}"), False

    def _rooms(self, target: Target, stack: Range, guard: Range | None, only_unused: bool = False) -> list[Range]:
        """Returns the free RAM beside this stack and its guard, best first."""
        taken = Range(min(target.stack.start, (guard or stack).start), stack.end)
        return self._free.unused(taken) if only_unused else self._free.rooms(taken)

    def _assumptions(self, target: Target, stack: Range, guard: Range | None, block: Range | None) -> Iterator[str]:
        if stack.start > target.stack.start:
            yield f"the stack never reaches its last {stack.start - target.stack.start} bytes, which hold the guard"
        yield from block_assumptions(self._options, target, block)
        is_in_free_ram = guard and covered(guard, target.ram) and guard.end <= target.stack.start
        if self._request.closed_guard and is_in_free_ram and self._options.spare_ram and not target.heap:
            yield "no heap grows into the stack's guard, which is closed (--isolation checks)"

    def layouts_for(self, target: Target, only_unused: bool, at_any_cost: bool) -> Iterator[RamLayout]:
        """Yields the layouts for one size of the stack. `at_any_cost` lets the guard take more of the stack."""
        request = self._request
        if (guarded := self.guarded(target, at_any_cost)) is None:
            return
        stack, guard = guarded
        placements: Iterator[Placement] = iter([Placement(None, None, None)])
        if request.records_size:
            rooms, size = self._rooms(target, stack, guard, only_unused), request.records_size(stack)
            placements = placements_in(rooms, stack, guard, size, request.step_of, request.shadowed)
        for shadow, records, block in placements:
            memory = MemoryMap(target.flash, target.ram, stack, guard, shadow, records)
            yield RamLayout(target, memory, block, list(self._assumptions(target, stack, guard, block)))

    def _is_cramped(self, layout: RamLayout) -> bool:
        """Returns whether a closed guard takes room that the stack may need, and that inline checks would leave it."""
        bounds, request = self._target.bounds, self._request
        if self._is_last_resort or bounds.is_fixed or not bounds.extent.reason or not request.records_size:
            return False
        whole = Range(bounds.top - bounds.room, bounds.top)
        has_shadow = any(room.size >= whole.size + request.records_size(whole) for room in self._free.unused(whole))
        return request.closed_guard and layout.memory.stack.size < min(bounds.likely, bounds.room) and has_shadow

    def layouts(self) -> Iterator[RamLayout]:
        """Yields every layout, best first."""
        for extent, only_unused in self._extents():
            for layout in self.layouts_for(self._target.with_stack(extent), only_unused, at_any_cost=False):
                if self._is_cramped(layout):
                    self._was_cramped = True
                else:
                    yield layout
        if self._is_last_resort:
            yield from self.layouts_for(self._target, only_unused=False, at_any_cost=True)

    def _no_guard(self) -> RefusalError:
        """Returns the refusal for a stack whose guard fits nowhere."""
        target, stack = self._target, self._target.stack
        if self._request.closed_guard:
            below = Range(stack.start - usual_guard_size(stack), stack.start)
            causes = (use.cause for use in target.busy if use.span.covers(below))
            reason = f"the guard needs RAM below the stack that is never written, and {next(causes, 'there is none')}"
            return RefusalError(stack.start, reason, "choose --isolation checks", INLINE_CHECKS)
        guard = self._guards(target)[1] or stack
        missing = guard.end + target.bounds.least - stack.end
        reason = (
            f"the stack at {stack} is too near the start of RAM for a guard of {guard.size} bytes below it: "
            f"{missing} bytes are missing"
        )
        if not self._options.ram:
            return RefusalError(stack.start, reason, "name the part with --part: an MPU needs no RAM for the guard")
        remedy = (
            f"choose the part's MPU with --part or --isolation if it has one, or leave out the pass {STORE_HARDENING}"
        )
        return RefusalError(stack.start, reason, remedy, without_pass(self._options.passes, STORE_HARDENING))

    def _smaller_stack(self) -> Setting | None:
        """Returns the largest `--stack` that fits, and that the firmware is not known to overflow."""
        bounds = self._target.bounds
        is_known = self._options.stack or (bounds.is_fixed and bounds.is_exact)
        for size in () if is_known else _shrinking(min(bounds.extent.size, bounds.room + 8), bounds.least):
            given = replace(bounds, extent=Extent(size, None), is_fixed=False, is_exact=True)
            target = replace(self._target, bounds=given)
            if any(_Search(self._program, self._options, target, self._request).layouts_for(target, False, False)):
                return Setting(STACK, size, is_guess=True)
        return None

    def refusal(self) -> RefusalError:
        """Returns why no layout fits.

        Where the stack's size is a guess, counts the missing bytes for the least that could serve.
        """
        target, request, bounds = self._target, self._request, self._target.bounds
        smaller = self._smaller_stack()
        if not smaller and not bounds.is_fixed and bounds.extent.reason and bounds.least < bounds.extent.size:
            target = target.with_stack(Extent(bounds.least, f"as {bounds.need_in_words}"))
        guarded = self.guarded(target, self._is_last_resort)
        if guarded is None or request.records_size is None or self._was_cramped:
            return self._no_guard()
        stack, guard = guarded
        size = request.records_size(stack) + (stack.size if request.shadowed else 0)
        what = "a shadow stack and the records of exceptions" if request.shadowed else "the records of exceptions"
        unnamed = self._free.named_only_by_data()
        spare = Setting(SPARE_RAM, [unnamed], is_guess=True) if unnamed and unnamed.size >= 2 * size else None
        setting = spare or smaller or without_pass(self._options.passes, SHADOW_STACK)
        return lack_of_ram(self._options, target, what, size, self._rooms(target, stack, guard), setting)


def stack_layouts(program: Program, options: Options, target: Target, request: RamRequest) -> Iterator[RamLayout]:
    """Yields the layouts for firmware with one stack, best first. Raises RefusalError if there is none."""
    if not (request.records_size or request.open_guard or request.closed_guard):  # and there may be no RAM at all
        start = min(align_up(target.stack.start, request.alignment), target.stack.end)
        yield RamLayout(target, MemoryMap(target.flash, target.ram, Range(start, target.stack.end)), None, [])
        return
    search, is_found = _Search(program, options, target, request), False
    for layout in search.layouts():
        is_found = True
        yield layout
    if not is_found:
        raise search.refusal()
