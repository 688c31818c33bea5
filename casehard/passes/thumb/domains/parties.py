"""Tells the code that tasks can run from the kernel, which is all the rest."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from casehard.image.image import STT_FUNC
from casehard.isa.thumb import system
from casehard.isa.thumb.arithmetic import is_move
from casehard.isa.thumb.encode import render
from casehard.isa.thumb.registers import LR, SP
from casehard.model.domains import Code, Domains, DomainTask, key_of
from casehard.model.errors import Key, PolicyKeyError, RefusalError
from casehard.model.ranges import Range, covered
from casehard.rewriter.program import Function, Node, Program, Role
from casehard.rewriter.tasks import find_tasks, first_switch
from casehard.rewriter.thumb.transfer import address_of, is_return_address
from casehard.rewriter.values import Kind, number_of
from casehard.runtime.domains.grants import Grant, symbol
from casehard.runtime.domains.instructions import is_for_kernel_alone

_AS_SERVICE = "list the function that does this under domains.kernel.services"
SETS_FAULTMASK = ("cpsid f", "cpsid if", "msr faultmask")
_CONTROL_SPACE = Range(0xE000_E000, 0xE000_F000)  # an address that is computed from one of these indexes the NVIC


@dataclass(frozen=True)
class Parties:
    tasks: list[Function]  # by row
    services: list[Function]
    called: list[set[Function]]  # by row: what the task calls directly, up to the services; nothing if it is trusted
    served: set[Function]  # the services, and what they call directly
    confined: set[Function]  # what a task can run
    guarded: set[Function]  # what it must not, although a pointer may lead there
    misled: set[Function]  # code of the services that asks which exception is running


def _address(program: Program, code: Code, key: Key) -> int:
    return (code if isinstance(code, int) else symbol(program.image, code, STT_FUNC, key).start) & ~1


def _function(program: Program, code: Code, key: Key) -> Function:
    if (address := _address(program, code, key)) not in program.functions:
        raise PolicyKeyError(key, f"no function that the firmware calls starts at {address:#010x}")
    return program.functions[address]


def _task(program: Program, task: DomainTask) -> Function:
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
    """Threads may share an entry."""
    handlers: dict[Function, str] = {}
    for task, function in tasks.items():
        if function.is_handler and handlers.setdefault(function, task.name) != task.name:
            raise PolicyKeyError(task.key("handler"), f"it is the handler of {handlers[function]} too")
    for position, service in enumerate(services):
        if service in services[:position] or any(service.address == task.address for task in tasks.values()):
            raise PolicyKeyError(key_of("kernel", "services", position), "it is listed already, as a service or a task")


def _require_listed_threads(program: Program, entries: set[int]) -> None:
    """One that is missing could not start."""
    if entries and first_switch(program) is None:
        raise PolicyKeyError(key_of("tasks"), "some have an entry and a stack, and the firmware switches no context")
    for found in find_tasks(program) if entries else ():
        if found.entry not in entries:
            problem = (
                f"the task {program.name_of(found.entry)}, which is created at {found.created_at:#010x}, is missing"
            )
            raise PolicyKeyError(key_of("tasks"), problem)


class _Reach:
    def __init__(self, program: Program, domains: Domains, grants: Sequence[Grant], services: set[Function]) -> None:
        self._program, self._traps, self._services = program, domains.has_traps, services
        self._granted = [span for grant in grants for span in grant.domains]
        self._refusals: dict[Function, RefusalError | None] = {}

    def closure(self, roots: Iterable[Function], into_services: bool = False) -> set[Function]:
        """What they call directly, up to the services."""
        found, pending = set[Function](), list(roots)
        while pending:
            if (function := pending.pop()) not in found and (into_services or function not in self._services):
                found.add(function)
                pending += (self._program.functions[node.callee] for node in function.nodes if node.callee is not None)
        return found

    def _unfit(self, function: Function, node: Node) -> tuple[str, str] | None:
        """What a task would do here that it cannot, and the remedy."""
        if (instruction := node.instruction) is None:
            return None
        access = instruction.access
        if node.role is Role.RESUME:
            return "end an exception by itself", "remove it from domains.tasks"
        if is_for_kernel_alone(instruction, self._traps):
            return "use a special register of the kernel", _AS_SERVICE
        start = number_of(address_of(access, node.before), Kind.CONSTANT) if access else None
        is_written = access and access.store and start is not None and start in system.PRIVATE_BUS
        if is_written and access and start and not covered(Range(start, start + access.size), self._granted):
            return f"write the system register {start:#010x}", f"{_AS_SERVICE}, or the register in a domain"
        if self._traps and access and not access.store:
            hint = number_of(address_of(access, node.before), Kind.NEAR) if start is None else start
            if hint is not None and hint in (system.PRIVATE_BUS if start else _CONTROL_SPACE):
                return f"read the system register {hint:#010x} without privilege", _AS_SERVICE
        examines = node.role is Role.PLAIN and not is_move(instruction) and not (access and access.base == SP)
        holds_link = instruction.reads >> LR & 1 and is_return_address(node.before.registers[LR])
        if function.is_handler and examines and holds_link:
            return "look at EXC_RETURN, which only the kernel's handlers get", "remove it from domains.tasks"
        return None

    def refusal(self, functions: Iterable[Function]) -> RefusalError | None:
        for function in sorted(functions, key=lambda function: function.address):
            if function not in self._refusals:
                name = self._program.name_of(function.address)
                found = ((node, unfit) for node in function.nodes if (unfit := self._unfit(function, node)))
                self._refusals[function] = next(
                    (RefusalError(node.address, f"in {name}, a task would {what}", how) for node, (what, how) in found),
                    None,
                )
            if self._refusals[function]:
                return self._refusals[function]
        return None


def uses(functions: Iterable[Function], *texts: str) -> Iterator[tuple[Function, Node]]:
    """The instructions on special registers that hold one of the texts."""
    for function in sorted(functions, key=lambda function: function.address):
        for node in function.nodes:
            found = node.instruction
            if found and found.name in ("cpsid", "msr", "mrs") and any(text in render(found) for text in texts):
                yield function, node


def _misled_by_traps(served: set[Function], has_handlers: bool) -> set[Function]:
    """A task that came back from a service under FAULTMASK would lock the core up with its next `svc`."""
    for _, node in uses(served, *SETS_FAULTMASK):
        raise RefusalError(node.address, "a service sets FAULTMASK, which no trap can pass", 'choose mode = "mpu"')
    return {function for function, _ in uses(served, "ipsr", "xpsr", "iapsr") if has_handlers}


def find_parties(program: Program, domains: Domains, grants: Sequence[Grant]) -> Parties:
    tasks = {grant.task: _task(program, grant.task) for grant in grants}
    keyed = ((code, key_of("kernel", "services", position)) for position, code in enumerate(domains.services))
    services = [_function(program, code, key) for code, key in keyed]
    _require_one_role(tasks, services)
    _require_listed_threads(program, {function.address for function in tasks.values() if not function.is_handler})

    reach = _Reach(program, domains, grants, set(services))
    by_row = [reach.closure([] if task.trusted else [function]) for task, function in tasks.items()]
    confined, served = set[Function]().union(*by_row), reach.closure(services, into_services=True)
    if refusal := reach.refusal(confined):
        raise refusal
    has_handlers = any(function.is_handler for function in tasks.values())
    misled = _misled_by_traps(served, has_handlers) if domains.has_traps else set()
    guarded = set[Function]()
    if any(any(function.with_role(Role.INDIRECT_CALL, Role.INDIRECT_TAIL_CALL)) for function in confined):
        trusted = {function for task, function in tasks.items() if task.trusted} - confined
        for function in (function for function in program.functions.values() if function.address_taken):
            called = reach.closure([function])
            if called & trusted or reach.refusal(called):
                guarded.add(function)
            else:
                confined |= called
    return Parties(list(tasks.values()), services, by_row, served, confined, guarded, misled)
