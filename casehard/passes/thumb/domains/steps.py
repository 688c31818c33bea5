"""The steps of the pass domains, for a Cortex-M."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from casehard.model.errors import RefusalError
from casehard.model.options import Options
from casehard.passes.steps import Linked, Steps
from casehard.passes.thumb.domains import patches, preflight
from casehard.passes.thumb.domains.parties import Parties, find_parties
from casehard.passes.thumb.domains.runtime import DomainRuntime
from casehard.passes.thumb.labelled_link import link_with_label
from casehard.planning.plan import DomainPlan, Plan
from casehard.rewriter.program import Function, Program
from casehard.runtime import domains as routines


def _notes(program: Program, parties: Parties) -> Iterator[str]:
    def names(functions: Iterable[Function]) -> str:
        return ", ".join(sorted(program.name_of(function.address) for function in functions))

    if parties.guarded:
        yield f"only the kernel may call these through a pointer: {names(parties.guarded)}"
    if parties.misled:
        yield f"these read IPSR, and will find thread mode when a task that is a handler calls: {names(parties.misled)}"


class DomainSteps(Steps):
    def __init__(self, program: Program, plan: Plan, options: Options, domains: DomainPlan) -> None:
        super().__init__(program, plan, options)
        self._domains, self._layout = domains, domains.layout
        self._runtime = DomainRuntime(program, plan.memory, options.on_violation, domains.layout)

    def _checked_parties(self) -> Parties:
        """Returns who can run which function, once the unused ones that would undo the protection are disabled."""
        program, domains, policy = self.program, self._domains, self._layout.domains
        for function in program.all_functions():
            try:
                patches.leave_protection_alone(program, function, policy.has_traps)
            except RefusalError as refusal:
                if not program.disable_if_unused(function, refusal):
                    raise
        parties = find_parties(program, domains)
        preflight.require_no_copies(program, policy, parties)
        for grant, called, slow in zip(domains.grants, parties.called, domains.tables.slow, strict=True):
            preflight.require_exact_check_can_run(grant, called, parties.served, slow)
            program.notes += preflight.likely_violations(program, grant, called, slow)
        patches.require_free_ip(program, parties.services)
        program.notes += _notes(program, parties)
        return parties

    def patch(self) -> None:
        parties = self._checked_parties()
        self._runtime.add_switches(self._domains.tables, parties.services)
        for function in self.program.all_functions():
            is_confined = function in parties.confined
            self.counts["checked_calls"] += patches.check_calls(function, function.is_handler and not is_confined)
            if is_confined:
                self.counts["hardened_stores"] += patches.confine(function)
            else:
                patches.end_exceptions(function, self._runtime.additions.aliases)
        for row, function in enumerate(parties.tasks):
            if function.is_handler:
                function.preamble.insert(0, routines.task_head(self._layout, row))
        for number, service in enumerate(parties.services):
            service.preamble.insert(0, routines.service_head(self._layout, number))
        for function in parties.guarded:
            function.preamble.insert(0, routines.GUARD_HEAD)

    def link(self) -> Linked:
        return link_with_label(self, self._runtime, labelled=True, enforced=True)
