"""Holds the policy's tasks and services against the image."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from casehard.image.elf import STT_FUNC
from casehard.isa.thumb import system
from casehard.model.domains import Code, Domains, DomainTask, key_of
from casehard.model.errors import Key, PolicyKeyError
from casehard.rewriter.program import Function, Program
from casehard.rewriter.tasks import find_tasks, first_switch
from casehard.runtime.domains.grants import Grant, symbol


def _address(program: Program, code: Code, key: Key) -> int:
    return (code if isinstance(code, int) else symbol(program.image, code, STT_FUNC, key).start) & ~1


def _function(program: Program, code: Code, key: Key) -> Function:
    if (address := _address(program, code, key)) not in program.functions:
        raise PolicyKeyError(key, f"no function that the firmware calls starts at {address:#010x}")
    return program.functions[address]


def _task(program: Program, task: DomainTask) -> Function:
    """Returns the function at which a thread starts, or the handler that is the task."""
    if task.entry is not None:
        return _function(program, task.entry, task.key("entry"))
    key = task.key("handler")
    address = _address(program, task.handler or 0, key)
    numbers = [number for number, vector in program.vectors.items() if vector == address]
    if not numbers:
        raise PolicyKeyError(key, f"no vector leads to {address:#010x}")
    if min(numbers) <= system.SUPERVISOR_CALL:
        raise PolicyKeyError(key, f"it handles exception {min(numbers)}; reset, NMI, faults and SVC are the kernel's")
    return program.handlers[address]


def _require_one_role(tasks: dict[DomainTask, Function], services: Sequence[Function]) -> None:
    """Rejects a function that is listed twice. Only threads may share an entry."""
    handlers: dict[Function, str] = {}
    for task, function in tasks.items():
        if function.is_handler and handlers.setdefault(function, task.name) != task.name:
            raise PolicyKeyError(task.key("handler"), f"it is the handler of {handlers[function]} too")
    for position, service in enumerate(services):
        if service in services[:position] or any(service.address == task.address for task in tasks.values()):
            raise PolicyKeyError(key_of("kernel", "services", position), "it is listed already, as a service or a task")


def _require_listed_threads(program: Program, entries: set[int]) -> None:
    """Rejects a policy that leaves out a thread, which could then not start."""
    if entries and first_switch(program) is None:
        raise PolicyKeyError(key_of("tasks"), "some have an entry and a stack, and the firmware switches no context")
    for found in find_tasks(program) if entries else ():
        if found.entry not in entries:
            problem = (
                f"the task {program.name_of(found.entry)}, which is created at {found.created_at:#010x}, is missing"
            )
            raise PolicyKeyError(key_of("tasks"), problem)


def _require_listed_handlers(program: Program, listed: Sequence[Code], tasks: Iterable[Function]) -> None:
    """Rejects a policy that lists the kernel's handlers, and leaves out one that is no task."""
    key, of_tasks = key_of("kernel", "handlers"), {function.address for function in tasks if function.is_handler}
    of_kernel = [_address(program, code, (*key, position)) for position, code in enumerate(listed)]
    for position, address in enumerate(of_kernel):
        if address not in program.handlers or address in of_tasks:
            raise PolicyKeyError((*key, position), f"{address:#010x} is no handler, or is that of a task")
    if missing := sorted(program.handlers.keys() - {*of_tasks, *of_kernel}):
        names = ", ".join(f"{program.name_of(address)} at {address:#010x}" for address in missing)
        raise PolicyKeyError(key, f"neither this nor a task lists {names}, which would have the kernel's rights")


def find_roles(program: Program, domains: Domains, grants: Sequence[Grant]) -> tuple[list[Function], list[Function]]:
    """Returns the function of each task, and of each service."""
    tasks = {grant.task: _task(program, grant.task) for grant in grants}
    keyed = ((code, key_of("kernel", "services", position)) for position, code in enumerate(domains.services))
    services = [_function(program, code, key) for code, key in keyed]
    _require_one_role(tasks, services)
    if domains.handlers is not None:
        _require_listed_handlers(program, domains.handlers, tasks.values())
    _require_listed_threads(program, {function.address for function in tasks.values() if not function.is_handler})
    return list(tasks.values()), services
