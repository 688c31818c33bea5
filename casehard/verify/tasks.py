"""What the verifier requires of an image with tasks, and what it must still assume.

The table starts with a header. Each task then has a row: the record of its last suspension, the top of its
stack, the lowest sp from which it has called (its mark), and the lowest that it may (its floor). A task owns
the shadow down to REACH bytes below its mark, so the top and the floor are kept that much higher too.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

from casehard.model.findings import THE_FIVE, Property
from casehard.model.memory import MemoryMap
from casehard.model.ranges import Range
from casehard.model.tasks import MOST_TASKS, ListedTask, Task, TaskPlan, TaskRules
from casehard.verify import rules
from casehard.verify.evidence import Evidence
from casehard.verify.trusted import require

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
    found = {name: general + forged * (name is Property.CONTEXT_INTEGRITY) for name in THE_FIVE}
    return {name: texts for name, texts in found.items() if texts}


def _entries(plan: TaskPlan) -> list[tuple[str, int]]:
    return sorted({(task.name, task.entry) for task in plan.listed})


def check_plan(evidence: Evidence, layout: TableLayout) -> None:
    memory = evidence.manifest.memory
    if (plan := memory.tasks) is None:
        return
    records, stacks = memory.records or Range(0, 0), sorted([plan.main_stack, *plan.stacks])
    bounds = (at for span in (*stacks, plan.table) for at in (span.start, span.end))
    conditions = {
        "the tasks have no shadow": memory.shadow,
        "the table of tasks is not the end of the records": records.start < plan.table.start
        and records.end == plan.table.end,
        "the table of tasks has no valid size": layout.size(1) <= plan.table.size <= layout.size(MOST_TASKS)
        and plan.table.size % 16 == 0,
        "a stack lies outside the memory that has a shadow": all(map(memory.stack.covers, stacks)),
        "two stacks overlap": all(first.end <= second.start for first, second in pairwise(stacks)),
        "a stack is not aligned": not any(at % layout.word for at in bounds),
        "two entries of tasks have one name": len(_entries(plan)) == len({task.name for task in plan.listed}),
        "tasks are isolated without a list of their stacks": plan.knows_stacks or not plan.isolated,
    }
    for message, condition in conditions.items():
        require(evidence, condition, message)


def _is_same(wanted: Task, found: ListedTask, evidence: Evidence) -> bool:
    stack = wanted.stack
    if isinstance(stack, str):
        stack = evidence.image.variable(stack)
    has_stack = found.stack is not None and isinstance(stack, Range) and stack.covers(found.stack)
    is_entry = found.name == wanted.entry if wanted.address is None else found.entry == wanted.address
    return is_entry and (wanted.stack is None or has_stack) and wanted.restarts >= found.restarts


def check_rules(evidence: Evidence, wanted: TaskRules) -> None:
    """The image may allow less than the policy does, but not more."""
    if (plan := evidence.manifest.memory.tasks) is None:
        return
    extra = [task for task in plan.listed if not any(_is_same(listed, task, evidence) for listed in wanted.listed)]
    problems = {
        "the image does not enforce a list of tasks": wanted.listed and not plan.listed,
        f"the image lets {extra[0].name if extra else ''} start, which the policy does not list so": wanted.listed
        and extra,
        f"the image lets more than {wanted.at_boot} tasks start": wanted.at_boot
        and not 0 < plan.at_boot <= wanted.at_boot,
        "the image lets a task write another's stack": wanted.isolated and not plan.isolated,
    }
    for message in (message for message, is_found in problems.items() if is_found):
        evidence.report(rules.TASK_RULES, evidence.manifest.vectors.start, message)
    if plan.isolated and any(stack.overlaps(span) for stack in plan.stacks for span in evidence.writable):
        evidence.report(rules.TASK_RULES, plan.stacks[0].start, "a listed stack is writable by every task")
    if evidence.resume_sites and not plan.has_tokens:
        evidence.report(rules.SETJMP_TOKEN, plan.table.start, "a new task does not wipe the tokens on its stack")


def assumptions(memory: MemoryMap) -> list[str]:
    if (plan := memory.tasks) is None:
        return []
    named = [f"{name} at {entry:#010x}" for name, entry in _entries(plan) if Task(name).address != entry]
    found = [f"the tasks start where the image says: {', '.join(named)}"] * bool(named)
    return (
        found + ["only the kernel writes a task's stack from a handler, or while interrupts are masked"] * plan.isolated
    )
