"""Tells the code that tasks can run from the kernel, which is all the rest."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from casehard.isa.instruction import Instruction
from casehard.isa.thumb import system
from casehard.isa.thumb.arithmetic import is_move
from casehard.isa.thumb.encode import render
from casehard.isa.thumb.registers import CONTROL, LR, MSP, PSP, SP, STACK_LIMITS
from casehard.model.domains import Domains
from casehard.model.errors import RefusalError
from casehard.model.ranges import Range, covered
from casehard.planning.plan import DomainPlan
from casehard.rewriter.graphs import reachable
from casehard.rewriter.program import Function, Node, Program, Role
from casehard.rewriter.thumb.transfer import address_of, is_return_address
from casehard.rewriter.values import Kind, number_of
from casehard.runtime.domains.grants import Grant

_AS_SERVICE = "list the function that does this under domains.kernel.services"
SETS_FAULTMASK = ("cpsid f", "cpsid if", "msr faultmask")
_FLAGS_ALONE = 0  # APSR
_CONTROL_SPACE = Range(0xE000_E000, 0xE000_F000)  # an address that is computed from one of these indexes the NVIC


@dataclass(frozen=True)
class Parties:
    """The firmware's functions, by who may run them."""

    tasks: list[Function]  # by row
    services: list[Function]
    called: list[set[Function]]  # by row: what the task calls directly, up to the services; nothing if it is trusted
    served: set[Function]  # the services, and what they call directly
    confined: set[Function]  # what a task can run
    guarded: set[Function]  # what it must not, although a pointer may lead there
    misled: set[Function]  # code of the services that asks which exception is running


def _is_for_kernel_alone(instruction: Instruction, has_traps: bool) -> bool:
    """Returns whether no task may run this. Without privilege the masks do nothing, and the core would not say so."""
    special = instruction.operands.get("k")
    if has_traps:
        return instruction.name.startswith("cps") or (instruction.name in ("msr", "mrs") and special != _FLAGS_ALONE)
    return instruction.name == "msr" and special in (MSP, PSP, CONTROL, *STACK_LIMITS)


class _Reach:
    """Finds the code that a task can run, and what in it a task cannot do."""

    def __init__(self, program: Program, domains: Domains, grants: Sequence[Grant], services: set[Function]) -> None:
        self._program, self._traps, self._services = program, domains.has_traps, services
        self._granted = [span for grant in grants for span in grant.domains]
        self._refusals: dict[Function, RefusalError | None] = {}

    def closure(self, roots: Iterable[Function], into_services: bool = False) -> set[Function]:
        """These functions and all that they call directly. It stops at the services, unless `into_services`."""

        def outside_services(functions: Iterable[Function]) -> Iterator[Function]:
            return (function for function in functions if into_services or function not in self._services)

        return reachable(outside_services(roots), lambda caller: outside_services(self._program.callees_of(caller)))

    def _unfit(self, function: Function, node: Node) -> tuple[str, str] | None:
        """What a task would do here that it cannot, and the remedy."""
        if (instruction := node.instruction) is None:
            return None
        access = instruction.access
        if node.role is Role.RESUME:
            return "end an exception by itself", "remove it from domains.tasks"
        if _is_for_kernel_alone(instruction, self._traps):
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
        """The refusal for the first thing in these functions that a task cannot do, if there is one."""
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
    """The services' functions that ask which exception is running. Refuses one that sets FAULTMASK.

    A task that came back from a service under FAULTMASK would lock the core up with its next `svc`.
    """
    for _, node in uses(served, *SETS_FAULTMASK):
        raise RefusalError(node.address, "a service sets FAULTMASK, which no trap can pass", 'choose mode = "mpu"')
    return {function for function, _ in uses(served, "ipsr", "xpsr", "iapsr") if has_handlers}


def find_parties(program: Program, plan: DomainPlan) -> Parties:
    """Sorts the functions into the tasks', the services' and the kernel's. Refuses code that a task cannot run."""
    domains, grants = plan.layout.domains, plan.grants
    tasks = {
        grant.task: program.handlers[entry] if grant.task.entry is None else program.functions[entry]
        for grant, entry in zip(grants, plan.entries, strict=True)
    }
    services = [program.functions[address] for address in plan.services]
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
