"""What the boot test's evidence says about functions. It was seen on made-up devices, so it only ever adds."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from casehard.model.ranges import Range, covered, merged
from casehard.rewriter.lifting.explore import Explorer
from casehard.rewriter.lifting.walk import Body
from casehard.rewriter.program import CALLS, POINTER_CALLS, Role

_LONGEST_TABLE_COPY = 1024


def _addresses_with_role(bodies: Collection[Body], roles: Sequence[Role]) -> Iterator[tuple[int, int]]:
    """Yields the address of each such instruction, and that of the next."""
    for body in bodies:
        for key, step in body.steps.items():
            if step.role in roles and step.instruction:
                yield key.address, key.address + step.instruction.size


def entered(explorer: Explorer, vectors: Collection[int]) -> set[int]:
    """Returns the functions that were called by pointer, started as tasks, or made handlers beside the `vectors`."""
    evidence, found = explorer.known.evidence, set[int]()
    for site, _ in _addresses_with_role(explorer.bodies.values(), POINTER_CALLS) if evidence.targets else ():
        found.update(evidence.targets.get(site, ()))
    # An exception may also return into the middle of a function, as when a handler steps over an instruction.
    # A RISC-V trap goes to a slot of code, which is found from the value of mtvec.
    handlers = evidence.handlers if explorer.known.dialect.code_bit else frozenset()
    others = (evidence.tasks | handlers).difference(vectors)
    return found | {address for address in others if address in explorer.bodies or address not in explorer.code}


def stored_pointers(explorer: Explorer) -> set[int]:
    """Returns the pointers that were seen in RAM, less the return addresses in a stack or a `jmp_buf`."""
    pointers = explorer.known.evidence.pointers
    calls = _addresses_with_role(explorer.bodies.values(), CALLS) if pointers else ()
    returns = {following for _, following in calls}
    return {
        pointer
        for pointer in pointers
        if (address := pointer & ~1) in explorer.bodies
        or (address not in returns and (address not in explorer.code or explorer.starts.get(address) == 0))
    }


def read_as_data(explorer: Explorer, vector_table: Range) -> list[Range]:
    """Returns the bytes that were loaded, less the jump tables and literals that move with their code.

    A copy of the vector table often takes a round number of vectors, and has no use for the code that comes along.
    """
    reads, copies = explorer.known.evidence.reads, explorer.known.evidence.copies
    vectors = [
        copy.source for copy in copies if copy.source.start in vector_table and copy.source.size <= _LONGEST_TABLE_COPY
    ]
    steps = [(key, step) for body in explorer.bodies.values() if reads for key, step in body.steps.items()]
    tables = merged(step.table.data for _, step in steps if step.table and step.table.data.size)
    literal_loads = {key.address for key, step in steps if step.literal}
    spans = (span for site, spans in reads.items() if site not in literal_loads for span in spans)
    return merged(span for span in spans if not covered(span, tables) and not covered(span, merged(vectors)))
