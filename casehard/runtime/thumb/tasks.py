"""Until the callers have moved to `records`."""

from casehard.model.tasks import TaskPlan
from casehard.runtime.tasks import REACH
from casehard.runtime.thumb import records

LAYOUT, MARK_SIZE = records.LAYOUT, 4


def first_words(plan: TaskPlan) -> dict[int, int]:
    header, row, main = plan.table.start, plan.table.start + LAYOUT.header, plan.main_stack.shifted(REACH)
    return {header + 4: row, header + 8: main.start, row + 84: main.end, row + 88: main.start, row + 92: main.start}
