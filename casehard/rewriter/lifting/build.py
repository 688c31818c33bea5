"""Turns finished walks into the functions of the program model."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable

from casehard.model.ranges import Range, merged, without
from casehard.rewriter.graphs import reachable, with_callers
from casehard.rewriter.lifting import observed, reclaim
from casehard.rewriter.lifting.discover import Discovery
from casehard.rewriter.lifting.explore import Explorer
from casehard.rewriter.lifting.walk import Body, Key, Knowledge, Step, Tag
from casehard.rewriter.program import Function, Node, Program, Role


def _node(known: Knowledge, key: Key, step: Step, body: Body) -> Node:
    node = Node(key.address, step.instruction, body.walk.states[key], step.after, step.role)
    node.callee, node.condition, node.stack_change = step.callee, step.condition, step.stack_change
    if step.literal:
        node.literal = known.image.read(step.literal.start, step.literal.size)
    if step.substitute:
        node.instruction, node.literal = step.substitute
    if step.role is Role.TAIL_CALL:
        node.reads = 1 << body.walk.frames.link
    return node


def build_function(known: Knowledge, body: Body) -> Function:
    entry, steps = body.walk.entry, body.steps
    order = sorted(steps, key=lambda key: (key.tag is Tag.TAIL, key.context, key.address < entry, key.address, key.tag))
    nodes = {key: _node(known, key, steps[key], body) for key in order}
    absorbed = {address for step in steps.values() if step.table for address in step.table.absorbed}
    for key, node in nodes.items():
        step = steps[key]
        node.next = nodes[step.next] if step.next else None
        node.targets = tuple(nodes[target] for target in step.targets)
        if step.role is Role.COMPUTED:
            node.labels = tuple(target.address for target in step.targets)
        known.dialect.complete(node, step, key, nodes)
        if key.address in absorbed:
            node.instruction, node.reads, node.writes = None, 0, 0
    data = (step.table.data if step.table else step.literal for step in steps.values())
    code = merged(Range(address, address + size) for address, size, _ in body.instructions())
    literals, stays = merged(span for span in data if span), known.exempt.is_external(entry)
    return Function(entry, list(nodes.values()), code, literals, stays=stays, stack_areas=body.walk.stack_areas)


def _with_callees(bodies: dict[int, Body], roots: Iterable[int]) -> set[int]:
    return reachable(roots, lambda entry: bodies[entry].callees())


def handler_body(explorer: Explorer, entry: int, needs_handler: Callable[[Body], bool]) -> Body:
    """Returns a handler's body, with the functions that it jumps to inlined where `needs_handler` says so."""
    bodies = explorer.bodies
    tails = {at: bodies[at].tail_callees() for at in reachable([entry], lambda at: bodies[at].tail_callees())}
    inlined = with_callers((address for address in tails if needs_handler(bodies[address])), tails)
    return explorer.variant(entry, frozenset(inlined)) if inlined - {entry} else explorer.bodies[entry]


def build_functions(
    explorer: Explorer, discovery: Discovery, called: set[int], in_table: set[int], left_out: Collection[int] = ()
) -> dict[int, Function]:
    """Returns the functions that may run, by their entries.

    `called` is what the reset vector and the handlers call, and `in_table` what is called through the vectors.
    """
    bodies = explorer.bodies
    whole = {entry for entry, body in bodies.items() if not body.walk.is_fragment and entry not in left_out}
    whole = whole.difference(*(body.switch_helpers() for body in bodies.values()))
    pointed_to = {entry for entry in whole if discovery.is_pointed_to(entry)} | in_table
    callees = {callee for entry, body in bodies.items() for callee in body.callees() if callee != entry}
    taken = pointed_to | (whole & discovery.guessed) - callees
    referenced, kept = _with_callees(bodies, called | pointed_to), _with_callees(bodies, called | taken)
    sure = _with_callees(bodies, called | (kept & (discovery.roots | explorer.known.image.function_names.keys())))
    functions = {entry: build_function(explorer.known, bodies[entry]) for entry in sorted(kept)}
    for entry, function in functions.items():
        function.address_taken = entry in taken and not function.stays
        function.may_have_hidden_pointer = entry in in_table or discovery.may_be_worked_out(entry)
        function.certain, function.referenced = entry in sure, entry in referenced
    return functions


def build_handlers(known: Knowledge, bodies: dict[int, Body]) -> dict[int, Function]:
    handlers = {address: build_function(known, body) for address, body in sorted(bodies.items())}
    for handler in handlers.values():
        handler.is_handler = True
    return handlers


def find_reclaimable(program: Program, explorer: Explorer, discovery: Discovery) -> None:
    """Fills in `program.reclaimable`: the old bytes that new code may overwrite."""
    functions = program.all_functions()
    framed = {entry for entry in program.functions if discovery.is_plainly_code(explorer.bodies[entry])}
    reclaim.decide_certain(explorer.known, functions, framed, program.mentioned, discovery.data_pointers())
    loaded = observed.read_as_data(explorer, program.vector_table)
    read = (Range(span.start & ~1, span.end + 1 & ~1) for span in loaded)
    arrays = (span for f in functions if f.address_taken and discovery.is_array(f.address) for span in f.code)
    program.reclaimable = without(reclaim.reclaimable(explorer.known, functions, program.mentioned), [*read, *arrays])
