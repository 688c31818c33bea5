"""The tables under `[domains]`."""

from __future__ import annotations

from typing import Annotated

from casehard.model.domains import MODES
from casehard.policies.schema.values import Entry, NameOrSpan, Size, Table, Text, one_of, optional

Mode = Annotated[str, *one_of(MODES)]


class ServiceArgumentTable(Table):
    """A pointer through which a service writes. It must lead to what the calling task may write."""

    service: Entry
    pointer: int
    size: Size = optional("The most bytes that the service writes there.")
    size_from: int = optional("The argument that holds their number.")
    or_null: bool = optional("Whether a null pointer is let through.")


class DomainKernelTable(Table):
    """The code that no task runs by itself. It may write anything."""

    services: list[Entry] = optional("The functions, by name or address, through which tasks may enter it.")
    handlers: list[Entry] = optional("Its handlers. If given, every handler must be one of these or a task.")
    arguments: list[ServiceArgumentTable] = optional("Pointers to check. Arguments count from 0 to 3.")
    state: list[NameOrSpan] = optional("Variables or ranges that no domain may hold.")
    headroom: Size = optional("The most stack that a service or a handler needs. Default: 256.")


class DomainTaskTable(Table):
    """An interrupt handler, or a thread with a stack of its own."""

    handler: Entry = optional("The handler's name or address.")
    entry: Entry = optional("The name or address of the thread's function.")
    stack: NameOrSpan = optional("The thread's stack: an array or a range.")
    writes: list[Text] = optional("The domains that it may write, beside its own frames.")
    trusted: bool = optional("Whether the thread is a part of the kernel, as an idle task is.")


class DomainsTable(Table):
    """Which task of a Cortex-M may write what, for the pass domains."""

    mode: Mode = optional("How tasks enter the kernel. Default: mpu.")
    regions: int = optional("How many the MPU has: 8, 12 or 16. Default: 8.")
    kernel: DomainKernelTable = optional("The kernel.")
    memory: dict[str, list[NameOrSpan]] = optional("The variables and ranges of each domain, by its name.")
    tasks: dict[str, DomainTaskTable] = optional("The tasks, by name.")
