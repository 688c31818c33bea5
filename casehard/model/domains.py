"""Protection domains as a policy gives them: the memory, the tasks that may write it, and the kernel."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from casehard.model.errors import Key, PolicyKeyError
from casehard.model.ranges import ADDRESS_SPACE, Range
from casehard.model.spelling import hint

PRIVILEGED_TASKS, TRAPS, INLINE_TRAPS = MODES = ("mpu", "traps", "inline-traps")
REGION_COUNTS = (8, 12, 16)
MOST_TASKS, MOST_SERVICES = 250, 250  # a service's number is the operand of an `svc`
LEAST_HEADROOM, MOST_HEADROOM = 128, 4000
IN_REGISTERS = range(4)  # the arguments that can be checked

Memory = Range | str  # or a variable's name
Code = int | str  # a function's address, or its name


def key_of(*parts: str | int) -> Key:
    """The path of a key under the policy's `[domains]`, for errors."""
    return ("domains", *parts)


@dataclass(frozen=True, kw_only=True)
class DomainTask:
    """Either an interrupt `handler`, or a thread with an `entry` and a `stack` of its own."""

    name: str
    handler: Code | None = None
    entry: Code | None = None
    stack: Memory | None = None
    writes: tuple[str, ...] = ()
    trusted: bool = False  # a thread of the kernel itself

    def __post_init__(self) -> None:
        if (self.handler is None) == (self.entry is None) or (self.entry is None) != (self.stack is None):
            raise PolicyKeyError(self.key(), "give either a handler, or an entry and its stack")
        if self.trusted and self.handler is not None:
            raise PolicyKeyError(self.key("trusted"), "a handler that is not listed already counts as the kernel")
        if self.trusted and self.writes:
            raise PolicyKeyError(self.key("writes"), "a trusted task may write anything, so it takes no domains")

    def key(self, *parts: str | int) -> Key:
        """The path of one of this task's keys in the policy."""
        return key_of("tasks", self.name, *parts)


@dataclass(frozen=True, kw_only=True)
class ServiceArgument:
    """A pointer through which a service writes. Arguments count from 0."""

    service: Code
    pointer: int
    size: int | None = None
    size_from: int | None = None  # the argument that holds it
    or_null: bool = False

    def require_valid(self, services: tuple[Code, ...], key: Key) -> None:
        if self.service not in services:
            raise PolicyKeyError((*key, "service"), "it is not among the services")
        if (self.size is None) == (self.size_from is None):
            raise PolicyKeyError(key, "give either size or size-from")
        for name, number in (("pointer", self.pointer), ("size-from", self.size_from or 0)):
            if number not in IN_REGISTERS:
                raise PolicyKeyError((*key, name), "only arguments 0 to 3, which are in registers, can be checked")
        if self.size_from == self.pointer:
            raise PolicyKeyError(key, "the pointer cannot be its own size")
        if self.size is not None and not 0 < self.size < ADDRESS_SPACE:
            raise PolicyKeyError((*key, "size"), "give at least one byte, and less than 4 GB")


@dataclass(frozen=True, kw_only=True)
class Domains:
    """The policy's `[domains]`, checked."""

    tasks: tuple[DomainTask, ...]
    memory: Mapping[str, tuple[Memory, ...]] = field(default_factory=dict)  # by the domain's name
    mode: str = PRIVILEGED_TASKS
    regions: int = REGION_COUNTS[0]
    services: tuple[Code, ...] = ()
    handlers: tuple[Code, ...] | None = None  # the kernel's; with None, each one that is no task
    arguments: tuple[ServiceArgument, ...] = ()
    state: tuple[Memory, ...] = ()
    headroom: int = 256  # the stack that a task must leave to the kernel

    def __post_init__(self) -> None:
        if not 0 < sum(not task.trusted for task in self.tasks) <= len(self.tasks) <= MOST_TASKS:
            raise PolicyKeyError(key_of("tasks"), f"list from 1 to {MOST_TASKS} tasks, not all of them trusted")
        if self.regions not in REGION_COUNTS:
            raise PolicyKeyError(key_of("regions"), f"an MPU with 8, 12 or 16 is needed, not {self.regions}")
        if len(self.services) > MOST_SERVICES:
            raise PolicyKeyError(key_of("kernel", "services"), f"there are more than {MOST_SERVICES}")
        if not LEAST_HEADROOM <= self.headroom <= MOST_HEADROOM:
            raise PolicyKeyError(key_of("kernel", "headroom"), f"give from {LEAST_HEADROOM} to {MOST_HEADROOM} bytes")
        for position, argument in enumerate(self.arguments):
            argument.require_valid(self.services, key := key_of("kernel", "arguments", position))
            if (argument.service, argument.pointer) in ((a.service, a.pointer) for a in self.arguments[:position]):
                raise PolicyKeyError(key, "this pointer is described already")
        for task in self.tasks:
            for position, name in enumerate(task.writes):
                if name not in self.memory:
                    problem = f"{name!r} is no domain under [domains.memory]{hint(name, self.memory)}"
                    raise PolicyKeyError(task.key("writes", position), problem)

    @property
    def has_traps(self) -> bool:
        """Whether tasks run unprivileged, and so enter the kernel's services by `svc`."""
        return self.mode != PRIVILEGED_TASKS
