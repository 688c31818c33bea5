"""The table in which the routines keep track of tasks, and what must be assumed of tasks.

The table starts with a header. Each task then has a row: the record of its last suspension, the top of its
stack, the lowest sp from which it has called (its stack limit), and the lowest that it may (its floor). A task owns
the shadow down to REACH bytes below its stack limit, so the top and the floor are kept that much higher too.
Each core's records.py has the offsets.
"""

from __future__ import annotations

from dataclasses import dataclass

from casehard.model.findings import CORE_PROPERTIES, Property
from casehard.model.memory import MemoryMap
from casehard.model.ranges import Range
from casehard.model.tasks import TaskPlan

NOT_FORGED = "no task is forged; one could start at any labelled function (tasks.list)"
_NO_DEAD_COOKIE = (
    "no longjmp goes to a setjmp of a task whose stack another has taken over (a stack for all of tasks.list)"
)
REACH = 16
NEAREST = 512  # a full table takes two stacks whose tops lie closer than this to be the same memory, used twice


@dataclass(frozen=True)
class TableLayout:
    """The sizes of a core's register, of the table's header and of a row, and the offset of the stack limit."""

    word: int
    header: int
    row: int
    limit_offset: int

    def size(self, tasks: int) -> int:
        """Returns the size of a table for that many tasks. The first row is the main stack's."""
        return -(-(self.header + self.row * (tasks + 1)) // 16) * 16

    def limit_address(self, plan: TaskPlan) -> int:
        """Returns the address of the word that holds the running code's stack limit."""
        return plan.table.start + self.limit_offset


def facts_of(memory: MemoryMap) -> dict[str, int]:
    """Returns what any listing may ask about the memory map. No routine's parameters have a say in these."""
    plan = memory.tasks or TaskPlan(memory.stack, memory.stack.end, Range(0, 0))
    facts = {
        "area_start": memory.stack.start,  # of all memory that can hold a stack
        "area_end": memory.stack.end,
        "main_start": plan.main_stack.start,
        "main_top": plan.main_stack.end,
        "first_sp": plan.first_sp,
        "distance": memory.shadow_distance,
        "records_start": memory.records.start if memory.records else 0,
        "table_start": plan.table.start,
        "table_end": plan.table.end,
        "has_tasks": memory.tasks is not None,
        "has_cookies": plan.has_tokens,  # only with tasks
        "knows_stacks": plan.knows_stacks,
        "isolated": plan.isolated,
        "at_boot": plan.at_boot,
        "tasks": len(plan.listed),
        "stacks": len(plan.stacks),
    }
    for number, task in enumerate(plan.listed):
        facts |= {f"task_entry_{number}": task.entry, f"task_has_stack_{number}": bool(task.stack)}
        if task.stack:
            facts |= {f"task_start_{number}": task.stack.start, f"task_end_{number}": task.stack.end}
    restarting = {task.stack for task in plan.listed if task.restarts}
    for number, stack in enumerate(plan.stacks):
        facts |= {f"stack_start_{number}": stack.start, f"stack_end_{number}": stack.end}
        facts[f"stack_restarts_{number}"] = int(stack in restarting)
    return facts


def conditions(plan: TaskPlan | None, lowers_limit: bool = False) -> dict[Property, tuple[str, ...]]:
    """Returns what each property must assume of firmware with these tasks."""
    found: dict[Property, tuple[str, ...]] = {}
    if plan and plan.has_tokens and (lowers_limit or not plan.knows_stacks):
        found = dict.fromkeys(CORE_PROPERTIES, (_NO_DEAD_COOKIE,))
    if plan and not plan.listed:  # `at_boot` does not do: a task's first pc lies in open memory until it starts
        found[Property.CONTEXT_INTEGRITY] = (*found.get(Property.CONTEXT_INTEGRITY, ()), NOT_FORGED)
    return found
