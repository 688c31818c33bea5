"""The target's memory, and where the protections keep their state in it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from casehard.model.ranges import Range, common, merged
from casehard.model.tasks import TaskPlan

BANK = 1 << 20  # addresses further apart than this are taken to lie in different memories
# The last four words of the records: the last violation's cause, its address, the magic number, and the virtual VTOR.
KEPT_SIZE, _VIOLATION_SIZE = 16, 12
VIOLATION_MAGIC = 0xCA5E_DEAD


@dataclass(frozen=True)
class MemoryMap:
    """The memories of a hardened image. The manifest holds it, and the verifier checks it."""

    flash: tuple[Range, ...]
    ram: tuple[Range, ...]
    stack: Range  # with tasks, all memory that can hold one
    guard: Range | None = None  # just below the stack
    shadow: Range | None = None  # the shadow stack, at a fixed distance from the stack
    records: Range | None = None  # the exception dispatcher's copies of interrupted registers
    devices: tuple[Range, ...] = ()  # writable beside RAM, where the architecture does not fix the peripherals
    tasks: TaskPlan | None = None

    def open_ram(self, writable: Iterable[Range]) -> list[Range]:
        """The RAM that some task may write. An isolated stack is not among the `writable` ranges, so it is added."""
        return merged([*common(writable, self.ram), *self.isolated_stacks])

    @property
    def isolated_stacks(self) -> list[Range]:
        """The stacks that only their own task may write."""
        return self.tasks.stacks if self.tasks and self.tasks.isolated else []

    @property
    def main_stack(self) -> Range:
        """The stack of the start-up code and the handlers."""
        return self.tasks.main_stack if self.tasks else self.stack

    @property
    def records_end(self) -> int:
        """Where the room for nested exceptions ends and the last KEPT_SIZE bytes begin; -1 with no records."""
        if self.records is None:
            return -1
        return (self.tasks.table.start if self.tasks else self.records.end) - KEPT_SIZE

    @property
    def violation_record(self) -> Range | None:
        """Where the last violation is recorded. Nothing else writes it, so it survives a reset."""
        return Range(self.records_end, self.records_end + _VIOLATION_SIZE) if self.records else None

    @property
    def virtual_vtor(self) -> int | None:
        """The address of the word that the firmware reads and writes in place of VTOR."""
        return self.records_end + _VIOLATION_SIZE if self.records else None

    @property
    def shadow_distance(self) -> int:
        """What to add to an address in the stack to reach its shadow slot."""
        return self.shadow.start - self.stack.start if self.shadow else 0

    @property
    def secret(self) -> list[Range]:
        """The RAM that holds the protections' state: the shadow stack and the records."""
        return [span for span in (self.shadow, self.records) if span]

    @property
    def protected(self) -> list[Range]:
        """The RAM that no firmware store may reach."""
        return [span for span in (self.guard, self.shadow, self.records) if span]
