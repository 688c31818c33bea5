"""The steps that verify Cortex-M and RISC-V firmware: check the routines, walk all code that can run, and sum up."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from casehard.isa.summary import InstructionSet
from casehard.model.manifest import Routine
from casehard.model.options import Options
from casehard.model.part import Part
from casehard.runtime.listing import Role, with_role
from casehard.runtime.tasks import conditions as task_conditions
from casehard.verify import exempt, part, privileged, tables, tasks
from casehard.verify.callable import Shortcuts, count_callable
from casehard.verify.context import Context
from casehard.verify.findings import judge
from casehard.verify.results import Derivation, Reach
from casehard.verify.walker import Walker


class Architecture(ABC):
    """What an instruction set supplies to `verify`, in the order in which it is asked."""

    LOOKUP: Role  # the routine that judges a pointer with no label
    context: Context
    isa: InstructionSet
    reset: int  # where the walk starts if there is no boot stub
    boot_address: int  # where the boot stub must lie
    walker: Walker[Any]  # from `add_handlers` on

    @abstractmethod
    def check_routines(self) -> None:
        """Checks the memory map, and holds each trusted routine against its listing."""

    @abstractmethod
    def check_isolation(self, boot: Routine | None, facts: Part | None) -> bool:
        """Works out the writable memory, and returns whether an MPU or a PMP closes the stack's guard."""

    @abstractmethod
    def add_handlers(self, boot: Routine | None) -> set[int]:
        """Makes the walker, queues each exception handler in it, and returns where those start."""

    @abstractmethod
    def labelled_entries(self) -> set[int]:
        """Returns the functions that pass the label check, and reports each label that marks none."""

    @abstractmethod
    def past_pin(self, entry: int) -> int:
        """Returns the moved function that an old entry jumps to."""

    @abstractmethod
    def first_calls(self, address: int) -> Iterator[int]:
        """Yields the routines that a function calls before it does anything else."""

    @abstractmethod
    def assumptions(self, facts: Part | None) -> Iterator[str]: ...


def hinted_entries(context: Context, handlers: set[int]) -> set[int]:
    """Returns the functions that the manifest names. Where calls are not checked, they could go to any of them."""
    functions = {span.start for span in context.manifest.functions} - handlers
    return functions | {routine.address for routine in with_role(context.manifest.routines, Role.ALIAS)}


def verify(arch: Architecture, shortcuts: Shortcuts, options: Options) -> Derivation:
    context, manifest, facts = arch.context, arch.context.manifest, arch.context.facts
    arch.check_routines()
    tables.read_setjmp_sites(context)
    boot = facts.routines[arch.boot_address] if facts.role_at(arch.boot_address) is Role.BOOT else None
    is_guard_closed = arch.check_isolation(boot, options.facts)
    part.check_mirrors(context, options.facts, is_guard_closed)
    exempt.check_external(context, facts.routine(arch.LOOKUP))

    handlers = arch.add_handlers(boot)
    entries = arch.labelled_entries() | tables.looked_up_entries(context, facts.routine(arch.LOOKUP))
    aliases = {routine.address for routine in with_role(manifest.routines, Role.ALIAS)}
    roots = arch.walker.queued | aliases
    starts = entries | hinted_entries(context, handlers) | set(manifest.entry_stubs)
    for start in sorted(starts if boot else starts | {arch.reset}):
        arch.walker.add(start)
    arch.walker.run()

    tables.check_setjmp_sites(context)
    tasks.check_rules(context, options.tasks)
    pointed_to = frozenset({*entries, *map(arch.past_pin, entries)})
    privileged.check_entries(context, options.privileged, pointed_to | handlers, arch.first_calls)

    findings = tuple(context.findings.listed(arch.isa, context.image))
    conditions = exempt.conditions(context, task_conditions(manifest.memory.tasks, facts.lowers_limit))
    assumptions = (
        *arch.assumptions(options.facts),
        *tasks.assumptions(manifest.memory),
        *part.assumptions(options.facts),
        *privileged.assumptions(context),
        *exempt.assumptions(context),
    )
    by_shortcut = shortcuts.targets() - pointed_to
    reach = Reach(
        pointed_to | by_shortcut,
        frozenset(facts.table_targets),
        frozenset(facts.setjmp_sites),
        frozenset(facts.return_sites),
        frozenset(address for address in facts.routines if facts.role_at(address) is Role.CALL_CHECK),
        callable=count_callable(arch.walker, entries, by_shortcut, roots),
    )
    return Derivation(
        judge(findings, manifest.claims, conditions),
        findings,
        manifest.memory,
        tuple(facts.writable),
        assumptions,
        reach,
        frozenset(facts.walked),
        facts.stray_stores,
        facts.states or {},
    )
