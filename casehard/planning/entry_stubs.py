"""Lets code that was not rewritten call code that was.

Such a caller goes to the old address with no check, so it cannot use the lookup table. Each function that it may call
gets an entry stub: a jump at that address. One with no room for a stub keeps its old code, which then calls others.
"""

from __future__ import annotations

from dataclasses import dataclass

from casehard.model.ranges import Range, without
from casehard.rewriter.packing import Space
from casehard.rewriter.program import Function, Program, Role


@dataclass(frozen=True)
class EntryStubs:
    """How the old addresses of functions stay callable, and which old bytes that leaves to the linker."""

    reclaimable: tuple[Range, ...]
    addresses: tuple[int, ...] = ()
    keep_old_code: frozenset[int] = frozenset()  # the functions with no room for a stub


def _calls_pointers(function: Function) -> bool:
    """Returns whether the function may call through a pointer, as one may that ends in unlifted code."""
    return any(function.with_role(Role.INDIRECT_CALL, Role.INDIRECT_TAIL_CALL, Role.STOP))


def plan_entry_stubs(
    program: Program, size: int, changes: int = 0, by_hardware: bool = False, starts_tasks: bool = False
) -> EntryStubs:
    """Decides which functions get an entry stub, and which keep their old code.

    A stub takes `size` bytes, or cannot be made if that is 0, and `changes` those registers. With `by_hardware`, the
    core itself may go where a pointer leads. It does so too where a kernel `starts_tasks` with no dispatcher, but not
    to the handlers, whose vectors such a kernel may check.
    """
    functions, reclaimable = program.functions, program.reclaimable
    space, stubs, kept = Space(reclaimable), list[int](), set[int]()
    in_table = set(program.vectors.values()) if program.calls_vectors or starts_tasks else set()  # these have pins
    pointed_to = [function for at, function in functions.items() if function.address_taken and at not in in_table]
    callers = [function for function in functions.values() if function.stays]
    wanted = list(pointed_to) if program.exempt.calls_back or by_hardware or starts_tasks else []
    seen = set(callers)
    while callers or wanted:
        for caller in callers:
            wanted += [functions[node.callee] for node in caller.nodes if node.callee is not None]
        if any(map(_calls_pointers, callers)):
            wanted += pointed_to
        callers = []
        for function in sorted(set(wanted) - seen, key=lambda function: function.address):
            head = Range(function.address, function.address + size)
            if size and not function.nodes[0].live_in & changes and space.claim(head):
                stubs.append(function.address)
            else:
                callers.append(function)
        seen.update(wanted)
        wanted = []
        if callers:  # their bytes may hold the stubs made so far, so all stubs are planned again
            kept.update(function.address for function in callers)
            old_code = (span for function in callers for span in (*function.code, *function.literals))
            reclaimable = without(reclaimable, old_code)
            space, wanted, stubs = Space(reclaimable), [functions[at] for at in stubs], []
            seen -= set(wanted)
    return EntryStubs(tuple(reclaimable), tuple(sorted(stubs)), frozenset(kept))
