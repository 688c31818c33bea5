"""The table in which the routines keep track of tasks, and what they cannot promise.

The table starts with a header. Each task then has a row: the record of its last suspension, the top of its
stack, the lowest sp from which it has called (its mark), and the lowest that it may (its floor). A task owns
the shadow down to REACH bytes below its mark, so the top and the floor are kept that much higher too.
"""

from __future__ import annotations

from dataclasses import dataclass

from casehard.model.findings import CORE_PROPERTIES, Property
from casehard.model.memory import MemoryMap
from casehard.model.tasks import TaskPlan

NOT_FORGED = "no task is forged; one could start at any labelled function (tasks.list or tasks.at-boot)"
NO_DEAD_TOKEN = (
    "no longjmp goes to a setjmp of a task whose stack another has taken over (a stack for all of tasks.list)"
)
REACH = 16
NEAREST = 512  # a full table takes two stacks whose tops lie closer than this to be the same memory, used twice
CURRENT_WORD, MARK_WORD, STARTS_WORD = 1, 2, 3


@dataclass(frozen=True)
class TableLayout:
    word: int
    header: int
    row: int

    def size(self, tasks: int) -> int:
        """The first row is the main stack's."""
        return -(-(self.header + self.row * (tasks + 1)) // 16) * 16

    def mark(self, plan: TaskPlan) -> int:
        return plan.table.start + self.word * MARK_WORD

    def parameters(self, memory: MemoryMap, plan: TaskPlan) -> dict[str, int]:
        """These come from the memory map, and never from a routine's hints."""
        count, rows = (plan.table.size - self.header) // self.row, plan.table.start + self.header
        return {
            "tasks": plan.table.start,
            "tasks_end": plan.table.end,
            "rows": rows,
            "row_size": self.row,
            "row_count": count,
            "rows_end": rows + count * self.row,
            "area_start": memory.stack.start,
            "area_end": memory.stack.end,
            "main_start": plan.main_stack.start,
            "main_top": plan.main_stack.end,
            "area_floor": memory.stack.start + REACH,
            "main_floor": plan.main_stack.start + REACH,
            "above_main": plan.main_stack.end + REACH,
            "reach": REACH,
            "nearest": NEAREST,
            "first_sp": plan.first_sp,
            "at_boot": plan.at_boot,
        }


def conditions(plan: TaskPlan | None, lowers_mark: bool = False) -> dict[Property, tuple[str, ...]]:
    if plan is None:
        return {}
    general = (NO_DEAD_TOKEN,) * (plan.has_tokens and (lowers_mark or not plan.knows_stacks))
    forged = (NOT_FORGED,) * (not plan.listed and not plan.at_boot)
    found = {name: general + forged * (name is Property.CONTEXT_INTEGRITY) for name in CORE_PROPERTIES}
    return {name: texts for name, texts in found.items() if texts}
