"""Lifts a Cortex-M image to a program, from its vector table."""

from __future__ import annotations

from collections.abc import Iterable

from casehard.image.image import STT_OBJECT, Image
from casehard.isa.thumb.registers import ARGUMENTS, CALLEE_SAVED, LR, PC, SP
from casehard.isa.thumb.system import RESET
from casehard.isa.thumb.vectors import find_table, read_vectors
from casehard.model.errors import RefusalError
from casehard.model.ranges import Range
from casehard.rewriter.liveness import Convention, compute_liveness
from casehard.rewriter.program import Function, Program, Role
from casehard.rewriter.thumb import obstacles, reclaim
from casehard.rewriter.thumb.build import build_function
from casehard.rewriter.thumb.discover import Discovery
from casehard.rewriter.thumb.explore import Body, Explorer
from casehard.rewriter.thumb.transfer import is_return_address

_AAPCS = Convention(ARGUMENTS, CALLEE_SAVED, link=1 << LR, always_live=1 << SP | 1 << PC)


def _vector_table(image: Image) -> Range:
    limits = [section.load_address + section.size for section in image.sections if section.load_address is not None]
    limits += [
        symbol.value + symbol.size for symbol in image.symbols if symbol.type == STT_OBJECT and symbol.size >= 64
    ]
    table = find_table(image.number, image.loaded, limits)
    if table is None:
        reason = "no vector table: the image does not start with a stack pointer and a reset vector"
        raise RefusalError(image.loaded[0].start, reason, "give a complete Cortex-M image")
    if image.initial_address(table.start) == table.start and any(
        table.start in segment.loaded and segment.run_address != segment.load_address for segment in image.segments
    ):
        reason = "the image runs from another address than it is loaded at"
        raise RefusalError(table.start, reason, "link it to run in place")
    return table


def _closure(bodies: dict[int, Body], roots: Iterable[int]) -> set[int]:
    found, pending = set(), list(roots)
    while pending:
        if (entry := pending.pop()) not in found:
            found.add(entry)
            pending += bodies[entry].callees()
    return found


def _examines_link(body: Body) -> bool:
    """Whether the function looks at its return address, which in a handler is EXC_RETURN."""
    for key, step in body.steps.items():
        if (instruction := step.instruction) is None or step.role is Role.RETURN:
            continue
        parked = instruction.access is not None and instruction.access.base == SP
        if instruction.reads >> LR & 1 and not parked and is_return_address(body.walk.states[key].registers[LR]):
            return True
        if any(map(is_return_address, step.after.registers[:SP])):
            return True
    return False


def _handler(explorer: Explorer, entry: int) -> Body:
    """A handler takes in the functions that it jumps to, where they need to see EXC_RETURN."""
    tails: dict[int, set[int]] = {}
    pending = [entry]
    while pending:
        if (address := pending.pop()) not in tails:
            steps = explorer.bodies[address].steps.values()
            tails[address] = {step.callee for step in steps if step.role is Role.TAIL_CALL and step.callee is not None}
            pending += tails[address]
    inlined = {address for address in tails if _examines_link(explorer.bodies[address])}
    while more := {address for address, callees in tails.items() if callees & inlined} - inlined:
        inlined |= more
    return explorer.variant(entry, frozenset(inlined)) if inlined - {entry} else explorer.bodies[entry]


def _functions(
    image: Image, explorer: Explorer, discovery: Discovery, called: set[int], in_table: set[int]
) -> dict[int, Function]:
    """`called` is what the reset vector and the handlers call; `in_table`, what is called through the vectors."""
    bodies = explorer.bodies
    whole = {entry for entry, body in bodies.items() if not body.walk.is_fragment}
    pointed_to = {entry for entry in whole if discovery.is_pointed_to(entry)} | in_table
    callees = {callee for entry, body in bodies.items() for callee in body.callees() if callee != entry}
    taken = pointed_to | (whole & discovery.guessed) - callees
    referenced, kept = _closure(bodies, called | pointed_to), _closure(bodies, called | taken)
    sure = _closure(bodies, called | (kept & (discovery.roots | image.function_names.keys())))
    functions = {entry: build_function(image, bodies[entry]) for entry in sorted(kept)}
    for entry, function in functions.items():
        function.address_taken, function.certain, function.referenced = (
            entry in taken,
            entry in sure,
            entry in referenced,
        )
    return functions


def lift(image: Image, arch: str) -> Program:
    table = _vector_table(image)
    vectors = {number: word - 1 for number, word in read_vectors(image.number, table, arch).items()}
    vectors = {number: address for number, address in vectors.items() if image.read(address, 2)}
    explorer = Explorer(image)
    explorer.known.entries.update(vectors.values())
    for address in vectors.values():
        if address not in explorer.bodies:
            explorer.add(address)
    discovery = Discovery(explorer, table)
    discovery.run()

    handler_bodies = {address: _handler(explorer, address) for number, address in vectors.items() if number != RESET}
    called = {vectors[RESET]}.union(*(body.callees() for body in handler_bodies.values()))
    functions = _functions(image, explorer, discovery, called, set())
    calls_vectors = any(obstacles.calls_through(function, table) for function in functions.values())
    if calls_vectors:
        functions = _functions(image, explorer, discovery, called, set(vectors.values()))
    handlers = {address: build_function(image, body) for address, body in sorted(handler_bodies.items())}
    for handler in handlers.values():
        handler.is_handler = True

    bodies = [*(explorer.bodies[entry] for entry in functions), *handler_bodies.values()]
    unexplained = discovery.unexplained()
    problems = [*(problem for body in bodies for problem in body.problems), *unexplained.values()]
    program = Program(
        image,
        table,
        image.number(table.start) or 0,
        vectors,
        functions,
        handlers,
        discovery.mentioned,
        discovery.used_by_code,
        calls_vectors,
    )
    program.loose_ends = {*unexplained, *(problem.address for problem in problems)}
    framed = {entry for entry in functions if discovery.is_plainly_code(explorer.bodies[entry])}
    reclaim.settle_doubts(image, program.all_functions(), framed, program.mentioned, discovery.data_pointers())
    program.reclaimable = reclaim.reclaimable(image, program.all_functions(), program.mentioned)
    refusals = [*obstacles.find_obstacles(program), *(obstacles.refusal_for(image, problem) for problem in problems)]
    program.obstacles = list({refusal.address: refusal for refusal in reversed(refusals)}.values())[::-1]
    compute_liveness(program, _AAPCS)
    return program
