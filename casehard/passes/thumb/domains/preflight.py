"""What would stop correct firmware once it runs, as far as constants and names show it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from casehard.image.elf import STT_OBJECT
from casehard.isa.instruction import Access
from casehard.model.domains import Domains, key_of
from casehard.model.errors import PolicyKeyError, RefusalError
from casehard.model.ranges import Range, covered
from casehard.passes.thumb.domains.parties import SETS_FAULTMASK, Parties, uses
from casehard.planning.thumb.stores import fixed_span
from casehard.rewriter.program import Function, Node, Program
from casehard.runtime.domains.grants import Grant

_ALIGN = "give each of its ranges a size and an address that are multiples of 32"
_MOST_NAMED = 5


def _stores(functions: Iterable[Function]) -> Iterator[tuple[Node, Access, Range | None]]:
    """Each store in these functions, with the bytes that it writes if they are fixed."""
    for function in sorted(functions, key=lambda function: function.address):
        for node, _, access in function.stores():
            yield node, access, fixed_span(node, access)


def require_no_copies(program: Program, domains: Domains, parties: Parties) -> None:
    """Rejects a task's call to a compiler's copy of a service, such as NAME.constprop.0: it has no entry stub."""
    called = sorted(program.name_of(function.address) for function in set().union(*parties.called))
    for position, service in enumerate(domains.services):
        for name in (name for name in called if name.startswith(f"{service}.")):
            problem = f"a task calls {name}, which the compiler has made from it; list that too"
            raise PolicyKeyError(key_of("kernel", "services", position), problem)


def require_exact_check_can_run(
    grant: Grant, called: set[Function], served: set[Function], slow: Sequence[Range]
) -> None:
    """Refuses a task whose stores the fault handler could not check.

    `slow` are the bytes that no region opens. The check needs a fault, and makes no exclusive store.
    """
    for _, node in uses(called | served if slow else (), *SETS_FAULTMASK):
        reason = f"under FAULTMASK, the exact check of the task {grant.task.name} would lock the core up"
        raise RefusalError(node.address, reason, _ALIGN)
    for node, access, span in _stores(called):
        if access.exclusive and span and any(map(span.overlaps, slow)):
            reason = f"the task {grant.task.name} makes an exclusive store to {span}, which no region opens"
            raise RefusalError(node.address, reason, _ALIGN)


def _variable_at(program: Program, span: Range) -> str:
    holders = (s for s in program.image.symbols if s.type == STT_OBJECT and s.value <= span.start < s.value + s.size)
    return next((symbol.name for symbol in holders), f"{span.start:#010x}")


def likely_violations(program: Program, grant: Grant, called: set[Function], slow: Sequence[Range]) -> Iterator[str]:
    """Notes on stores that would be violations.

    These are no refusals, as the path may never run, or be the very fault that is to be contained.
    """
    found, own = list(_stores(called)), [*grant.domains, *filter(None, [grant.stack])]
    if names := sorted({_variable_at(program, span) for _, _, span in found if span and not covered(span, own)}):
        more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
        shown = ", ".join(names[:_MOST_NAMED]) + more
        yield f"the task {grant.task.name} has code that writes {shown}, outside its domains; that will be a violation"
    if slow and any(access.exclusive and span is None for _, access, span in found):
        yield f"the task {grant.task.name} has exclusive stores; behind the exact check, one will be a violation"
