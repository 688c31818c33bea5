"""Start-up code that unpacks the first values of variables. A pointer among them is then nowhere in the image.

The boot test sees those pointers in RAM. This is for the image in which it does not get that far.
"""

from __future__ import annotations

from casehard.rewriter.lifting.computed_pointers import AS_STORED, addresses_in, recipes_of, targets_of
from casehard.rewriter.lifting.explore import Explorer
from casehard.rewriter.lifting.walk import Body
from casehard.rewriter.program import Program, Role, StackChange


def _unpacks(explorer: Explorer, entry: int) -> bool:
    """Returns whether the function reads and writes single bytes, in more than the one loop that a copy needs."""
    bodies = [explorer.bodies[address] for address in (entry, *explorer.bodies[entry].callees())]
    steps = [(key, step) for body in bodies for key, step in body.steps.items()]
    accesses = (step.access for _, step in steps if step.access)
    directions = {access.store for access in accesses if access.size == 1}
    loops = {target.address for key, step in steps for target in step.targets if target.address <= key.address}
    return len(directions) == 2 and len(loops) > 1


def _start_up(explorer: Explorer) -> set[int]:
    """Returns the functions that set sp, and those that they call."""
    bodies = explorer.bodies.items()
    first = {at for at, body in bodies if any(s.stack_change is StackChange.SWITCH for s in body.steps.values())}
    return first.union(*(explorer.bodies[entry].callees() for entry in first))


def _unseen_targets(explorer: Explorer, body: Body, is_start_up: bool) -> set[int]:
    """Returns what the function's tables lead to, unless the boot test has seen it call through them."""
    known = explorer.known
    calls = [key.address for key, step in body.steps.items() if step.role is Role.INDIRECT_CALL]
    if not calls or any(site in known.evidence.targets for site in calls):
        return set()
    recipes = recipes_of(body) or ({AS_STORED} if is_start_up else set())
    starts = addresses_in(known.image, body) if recipes else set()
    return set[int]().union(
        *(targets_of(known.image, recipe, starts, explorer.code, explorer.bodies.__contains__) for recipe in recipes)
    )


def allow_for_hidden_pointers(program: Program, explorer: Explorer) -> None:
    """Makes every function in use callable by pointer, if start-up may unpack pointers that nobody has seen."""
    if program.evidence.pointers:
        return
    start_up = _start_up(explorer)
    targets = (_unseen_targets(explorer, body, entry in start_up) for entry, body in explorer.bodies.items())
    if unpackers := [entry for found in targets for entry in found if _unpacks(explorer, entry)]:
        for function in program.functions.values():
            if function.referenced and not function.stays and function.address not in program.vectors.values():
                function.address_taken = function.may_have_hidden_pointer = True
        program.notes.append(
            f"the function at {min(unpackers):#010x} unpacks variables, and the boot test did not see their values, "
            "so a pointer may call any function"
        )
