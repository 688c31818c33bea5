"""What a policy says about a kernel's tasks, and what a hardened image then enforces."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from casehard.model.errors import InputError
from casehard.model.ranges import Range

USUAL_TASKS, MOST_TASKS = 32, 250
_UNNAMED = re.compile(r"function_([0-9a-f]{8})")


@dataclass(frozen=True)
class Task:
    """A task that the policy lists.

    `entry` is a function's name or address, and `stack` a range or the name of an array.
    """

    entry: str | int
    stack: Range | str | None = None
    restarts: bool = False  # it may be deleted, and its stack prepared again by another task

    @property
    def address(self) -> int | None:
        """The entry's address in the original, or None if only a symbol can tell."""
        if isinstance(self.entry, int):
            return self.entry & ~1
        return int(found[1], 16) & ~1 if (found := _UNNAMED.fullmatch(self.entry)) else None


@dataclass(frozen=True, kw_only=True)
class TaskRules:
    """The policy's `[tasks]`. With neither `listed` nor `at_boot`, any labelled function may start as a task."""

    listed: Sequence[Task] = ()
    at_boot: int | None = None  # no task starts once this many have
    isolated: bool = False
    most: int | None = None  # the rows: for live tasks, and deleted ones whose stacks are not reused yet
    memory: Sequence[Range] | Range | None = None  # more RAM that may hold stacks

    @property
    def more_memory(self) -> list[Range]:
        return [self.memory] if isinstance(self.memory, Range) else list(self.memory or ())

    def __post_init__(self) -> None:
        for name, count in (("at-boot", self.at_boot), ("most", self.most), ("list", len(self.listed) or None)):
            if count is not None and not 1 <= count <= MOST_TASKS:
                raise InputError(f"tasks.{name} is for 1 to {MOST_TASKS} tasks, not {count}")
        if self.isolated and not (self.listed and all(task.stack for task in self.listed)):
            raise InputError("tasks.isolated needs tasks.list, with a stack for every task")


@dataclass(frozen=True)
class ListedTask:
    """A task of the policy, with its names resolved to addresses."""

    name: str
    entry: int  # the old address, which pointers still hold
    stack: Range | None
    restarts: bool = False


@dataclass(frozen=True)
class TaskPlan:
    """What a hardened image enforces about tasks. The manifest and JSON reports hold these fields by name."""

    main_stack: Range  # of the start-up code and the handlers
    first_sp: int  # its top in the original
    table: Range  # the end of the records, with a row for each task
    listed: tuple[ListedTask, ...] = ()
    at_boot: int = 0
    isolated: bool = False
    has_tokens: bool = False  # whether `setjmp` leaves cookies in the shadow stack

    @property
    def stacks(self) -> list[Range]:
        return sorted({task.stack for task in self.listed if task.stack})

    @property
    def knows_stacks(self) -> bool:
        """Whether the stack of every task that may start is known."""
        return bool(self.listed) and all(task.stack for task in self.listed)
