"""Finds room for the shadow of all memory that can hold a stack.

One distance leads from every stack to its shadow, so that area runs from the first variable to the top of the main
stack. Where RAM is too short for that, the main stack moves down towards the variables.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from casehard.model.errors import RefusalError
from casehard.model.memory import MemoryMap
from casehard.model.options import Options
from casehard.model.ranges import Range, align_down, align_up, merged, without
from casehard.model.settings import INLINE_CHECKS, STACK, Setting
from casehard.model.tasks import USUAL_TASKS, ListedTask, TaskPlan
from casehard.planning.placement import FreeRam, RamLayout, RamRequest, lack_of_ram, placements_in
from casehard.planning.target import Target
from casehard.rewriter.program import Program
from casehard.rewriter.tasks import find_tasks
from casehard.runtime.tasks import TableLayout

_GUARD = 1024
_STEPS = 32
_ROUNDING = 16  # aligning the shadow may waste this share of it


def _hull(options: Options, target: Target, listed: tuple[ListedTask, ...], room_below: int) -> Range:
    """Returns the one range that holds the variables and every stack, and `room_below` for a guard."""
    ram = next(span for span in merged(target.ram) if target.stack.end - 1 in span)
    given = [*(task.stack for task in listed if task.stack), *options.tasks.more_memory]
    for span in given:
        if not ram.covers(span):
            reason = f"a task's stack at {span} lies in other RAM than the main stack, {ram}"
            remedy = "all stacks must lie in one memory: correct [tasks] in the policy, or --ram if the two are one"
            raise RefusalError(span.start, reason, remedy)
        if span not in options.tasks.more_memory and span.overlaps(target.stack):
            reason = f"a task's stack at {span} overlaps the main stack, {target.stack}"
            raise RefusalError(span.start, reason, "correct tasks.list in the policy, or give a smaller --stack")
    spans = [target.stack, *given, *(span for span in target.statics if ram.overlaps(span))]
    lowest = align_down(min(span.start for span in spans) - room_below, _GUARD)
    return Range(max(ram.start, lowest), align_up(max(span.end for span in spans), 16))


def _require_clear(program: Program, guard: Range, listed: tuple[ListedTask, ...]) -> None:
    """Refuses a task's stack that lies in an open guard. It may lose its lower half, and only overflows sooner."""
    for stack in filter(None, (task.stack for task in listed or find_tasks(program))):
        if stack.start + stack.size // 2 < guard.end:
            reason = f"a task's stack at {stack} lies in the first {guard.size} bytes of RAM, which must be a guard"
            remedy = "use an MPU or PMP, whose guard takes no RAM, or give the RAM below with --ram if there is any"
            raise RefusalError(stack.start, reason, remedy)


def _tops(
    free: FreeRam, options: Options, target: Target, hull: Range, floor: int
) -> Iterator[tuple[int, list[Range]]]:
    """Yields each top that the area can have, first where it is and then ever lower, with the rooms for its shadow."""
    yield hull.end, free.rooms(hull)
    if target.stack.start >= floor and not options.spare_ram:
        end = free.end_above(hull.end)
        step = max(256, (1 << hull.size.bit_length() - 1) // _STEPS)
        half = align_down(hull.start + (end - hull.start) // 2, step)
        for top in range(min(half, align_down(hull.end - 1, step)), floor + target.stack.size - 1, -step):
            yield top, [Range(top, end)]


def _assumptions(target: Target, stack: Range, main: Range, block: Range, guard: Range | None) -> list[str]:
    found = [
        f"task stacks lie in {stack} (tasks.memory), and none inside the main stack or another task's",
        f"their shadow takes the unused RAM at {block} (--spare-ram)",
    ]
    if guard and any(map(guard.overlaps, target.statics)):
        found.append(f"no task's stack is among the variables at {guard}, which serve as the guard (--ram)")
    if main != target.stack:
        found.append(f"the heap stays below {main.start:#010x}: the main stack moves to {main}, to make room (--ram)")
    return found


def _lack_of_room(
    free: FreeRam, options: Options, target: Target, area: Range, floor: int, records: int
) -> RefusalError:
    """Returns the refusal for a shadow that fits nowhere. It counts on the main stack moving down, where it may."""
    what = "the shadow of all memory that can hold a task's stack"
    size, rooms, bounds, smaller = area.size, free.rooms(area), target.bounds, None
    if not options.spare_ram and target.stack.start >= floor:
        top = max(floor, area.start) + target.stack.size
        size, rooms = top - area.start, [*rooms, Range(top, free.end_above(area.end))]
        enough = align_up(bounds.likely * 5 // 4, _GUARD)
        if bounds.extent.reason and not bounds.is_fixed and enough < target.stack.size:
            smaller = Setting(STACK, enough, is_guess=True)
    return lack_of_ram(options, target, what, align_up(size + size // _ROUNDING + records, _GUARD), rooms, smaller)


def task_areas(
    program: Program,
    options: Options,
    target: Target,
    request: RamRequest,
    listed: tuple[ListedTask, ...],
    table_layout: TableLayout,
    has_setjmp: bool,
) -> Iterator[RamLayout]:
    """Yields the layouts for firmware with a kernel, best first. Raises RefusalError if there is none.

    An open guard holds the first variables.
    """
    open_guard = request.open_guard(target.stack) if request.open_guard else 0
    records_size = request.records_size(target.stack) if request.records_size else 0
    rules, hull = options.tasks, _hull(options, target, listed, open_guard)
    table_size = table_layout.size(rules.most or rules.at_boot or max(USUAL_TASKS, len(listed)))
    given = [*(task.stack for task in listed if task.stack), *rules.more_memory]
    busy = without((use.span for use in target.busy), [target.stack])
    floor = max([hull.start, *(span.end for span in (*target.statics, *given, *busy) if hull.overlaps(span))])
    start, size = align_up(hull.start + open_guard, 16), align_up(records_size, 16) + table_size
    below = Range(hull.start if open_guard else start - _GUARD, start)
    if request.closed_guard and (below.start < 0 or any(map(below.overlaps, [*program.image.loaded, *busy]))):
        reason = "no guard fits below the RAM that holds the stacks"
        raise RefusalError(start, reason, "choose --isolation checks", INLINE_CHECKS)
    if open_guard:
        _require_clear(program, below, listed)
    guard = below if open_guard or request.closed_guard else None
    listed = tuple(replace(t, stack=t.stack and Range(max(start, t.stack.start), t.stack.end)) for t in listed)
    free, is_found = FreeRam(program, options, target), False
    for top, rooms in _tops(free, options, target, hull, floor):
        main = target.stack if top == hull.end else target.stack.shifted(top - target.stack.end)
        stack, main = Range(start, top), Range(max(start, align_up(main.start, 16)), main.end)
        for shadow, records, block in placements_in(rooms, stack, None, size, request.step_of):
            if records and block and not block.overlaps(below):
                target.require_exact_stack()
                table = Range(records.end - table_size, records.end)
                tasks = TaskPlan(main, target.stack.end, table, listed, rules.at_boot or 0, rules.isolated, has_setjmp)
                memory = MemoryMap(target.flash, target.ram, stack, guard, shadow, records, tasks=tasks)
                is_found = True
                yield RamLayout(target, memory, block, _assumptions(target, stack, main, block, guard))
    if not is_found:
        raise _lack_of_room(free, options, target, Range(start, hull.end), floor, size)
