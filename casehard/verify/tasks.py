"""What the verifier requires of an image with tasks, and what it must still assume."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import pairwise

from casehard.model.memory import MemoryMap
from casehard.model.ranges import Range
from casehard.model.tasks import MOST_TASKS, ListedTask, Task, TaskPlan, TaskRules
from casehard.runtime.tasks import TableLayout
from casehard.verify import rules
from casehard.verify.context import Context
from casehard.verify.trusted import require


def _entries(plan: TaskPlan) -> list[tuple[str, int]]:
    return sorted({(task.name, task.entry) for task in plan.listed})


def check_plan(context: Context, layout: TableLayout) -> None:
    """Checks where the stacks and the table of tasks lie."""
    memory = context.manifest.memory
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
        require(context, condition, message)


def _is_same(wanted: Task, found: ListedTask, context: Context) -> bool:
    stack = wanted.stack
    if isinstance(stack, str):
        stack = context.image.variable(stack)
    has_stack = found.stack is not None and isinstance(stack, Range) and stack.covers(found.stack)
    is_entry = found.name == wanted.entry if wanted.address is None else found.entry == wanted.address
    return is_entry and (wanted.stack is None or has_stack) and wanted.restarts >= found.restarts


def check_rules(context: Context, wanted: TaskRules) -> None:
    """Holds the image's rules on tasks against the policy's. It may allow less, but not more."""
    if (plan := context.manifest.memory.tasks) is None:
        return
    report = partial(context.report, rules.TASK_RULES, context.manifest.vectors.start)
    extra = [task for task in plan.listed if not any(_is_same(listed, task, context) for listed in wanted.listed)]
    if wanted.listed and not plan.listed:
        report("the image does not enforce a list of tasks")
    elif wanted.listed and extra:
        report(f"the image lets {extra[0].name} start, which the policy does not list so")
    elif wanted.at_boot and not 0 < plan.at_boot <= wanted.at_boot:
        report(f"the image lets more than {wanted.at_boot} tasks start")
    elif wanted.isolated and not plan.isolated:
        report("the image lets a task write another's stack")
    if plan.isolated and any(stack.overlaps(span) for stack in plan.stacks for span in context.facts.writable):
        context.report(rules.TASK_RULES, plan.stacks[0].start, "a listed stack is writable by every task")
    if context.facts.setjmp_sites and not plan.has_tokens:
        context.report(rules.SETJMP_TOKEN, plan.table.start, "a new task does not wipe the cookies on its stack")


def assumptions(memory: MemoryMap) -> Iterator[str]:
    if (plan := memory.tasks) is None:
        return
    if named := [f"{name} at {entry:#010x}" for name, entry in _entries(plan) if Task(name).address != entry]:
        yield f"the tasks start where the image says: {', '.join(named)}"
    if plan.isolated:
        yield "only the kernel writes a task's stack from a handler, or while interrupts are masked"
