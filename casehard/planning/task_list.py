"""Holds the policy's tasks against the image."""

from __future__ import annotations

from itertools import pairwise

from casehard.model.errors import RefusalError
from casehard.model.options import CFI, SHADOW_STACK, STORE_HARDENING, Options
from casehard.model.ranges import Range, align_down, align_up
from casehard.model.tasks import ListedTask, Task, TaskRules
from casehard.rewriter.program import Program
from casehard.rewriter.tasks import find_tasks, first_switch

_SMALLEST_STACK = 64


def _entry_of(program: Program, task: Task) -> int | None:
    """Returns the address of the task's function, if the image has it."""
    symbols = (symbol.value & ~1 for symbol in program.image.symbols if symbol.name == task.entry and symbol.section)
    named = symbols if task.address is None else [task.address]
    return next((address for address in named if address in program.functions), None)


def _resolved(program: Program, task: Task, word: int) -> ListedTask:
    """Returns a task of the policy with the addresses of its entry and its stack."""
    entry, shown = _entry_of(program, task), task.entry if isinstance(task.entry, str) else hex(task.entry)
    remedy = f'correct or remove the task with entry = "{shown}" in tasks.list'
    if entry is None or not program.functions[entry].address_taken:
        problem = "no function of the image" if entry is None else "a function that no pointer leads to"
        raise RefusalError(entry or program.image.entry & ~1, f"the task {shown} is {problem}", remedy)
    stack = program.image.variable(task.stack) if isinstance(task.stack, str) else task.stack
    if task.stack is not None and (stack is None or stack.size < _SMALLEST_STACK):
        raise RefusalError(entry, f"the stack {task.stack} of the task {shown} is no array that can hold one", remedy)
    stack = stack and Range(align_up(stack.start, word), align_down(stack.end, word))
    return ListedTask(
        task.entry if isinstance(task.entry, str) else f"function_{entry:08x}", entry, stack, task.restarts
    )


def can_check_tasks(program: Program, options: Options) -> bool:
    """Returns whether the firmware has a kernel whose switches the dispatcher will check.

    Refuses what the passes cannot give a kernel, and rules for firmware that has none.
    """
    switch = first_switch(program)
    if switch is None and options.tasks != TaskRules():
        reason = "the policy has rules for tasks, and the firmware switches no context"
        raise RefusalError(program.image.entry & ~1, reason, "remove [tasks] from the policy")
    if not program.code_bit and set(options.passes) == {CFI} and options.tasks == TaskRules():
        return False  # on RISC-V, a handler that stays as it is can switch as it likes
    if switch is not None and options.passes and SHADOW_STACK not in options.passes:
        reason = "the firmware switches contexts, which only the pass shadow-stack can follow"
        raise RefusalError(switch.address, reason, 'add "shadow-stack" to passes under [harden]')
    if switch is not None and options.tasks.isolated and STORE_HARDENING not in options.passes:
        reason = "only hardened stores can be kept out of a stack"
        raise RefusalError(switch.address, reason, 'add "store-hardening" to passes under [harden]')
    return switch is not None and bool(options.passes)


def listed_tasks(program: Program, rules: TaskRules, word: int) -> tuple[ListedTask, ...]:
    """Returns the policy's tasks. Refuses stacks that overlap, and a task that is created and not listed."""
    listed = tuple(dict.fromkeys(_resolved(program, task, word) for task in rules.listed))
    for first, second in pairwise(sorted({task.stack for task in listed if task.stack})):
        if first.overlaps(second):
            reason = f"the task stacks {first} and {second} overlap"
            raise RefusalError(second.start, reason, "give each live task a range of its own, or none, in tasks.list")
    for found in find_tasks(program) if listed else ():
        name = program.image.function_names.get(found.entry, f"function_{found.entry:08x}")
        stacks = [task.stack for task in listed if task.entry == found.entry]
        if not any(not stack or not found.stack or stack.overlaps(found.stack) for stack in stacks):
            where = f', stack = "{found.stack}"' if found.stack else ""
            missing = "list so" if stacks else "list"
            reason = f"the firmware creates the task {name} here, which the policy does not {missing}"
            raise RefusalError(found.created_at, reason, f'add {{ entry = "{name}"{where} }} to tasks.list')
    return listed
