"""Lifts a Cortex-M image to a program, from its vector table."""

from __future__ import annotations

from casehard.image.elf import STT_OBJECT
from casehard.image.image import Image
from casehard.isa.thumb.registers import LR, SP
from casehard.isa.thumb.system import RESET
from casehard.isa.thumb.vectors import find_table, first_sp, read_vectors
from casehard.model.errors import AUDIT_INSTEAD, RefusalError
from casehard.model.evidence import Evidence
from casehard.model.exempt import ExemptCode
from casehard.model.ranges import Range
from casehard.rewriter.lifting.build import build_functions, build_handlers, find_reclaimable, handler_body
from casehard.rewriter.lifting.copied_code import with_copied_code
from casehard.rewriter.lifting.discover import Discovery
from casehard.rewriter.lifting.explore import Explorer
from casehard.rewriter.lifting.obstacles import from_problems, one_for_each_address
from casehard.rewriter.lifting.packed_data import allow_for_hidden_pointers
from casehard.rewriter.lifting.walk import Body
from casehard.rewriter.liveness import compute_liveness
from casehard.rewriter.program import Program, Role
from casehard.rewriter.thumb import obstacles
from casehard.rewriter.thumb.dialect import Thumb
from casehard.rewriter.thumb.hidden_code import with_hidden_code
from casehard.rewriter.thumb.transfer import is_return_address
from casehard.rewriter.thumb.vector_tables import has_table_in_ram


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
        raise RefusalError(table.start, reason, AUDIT_INSTEAD)
    return table


def _examines_link(body: Body) -> bool:
    """Returns whether the function looks at its return address, which in a handler is EXC_RETURN."""
    for key, step in body.steps.items():
        if (instruction := step.instruction) is None or step.role is Role.RETURN:
            continue
        parked = instruction.access is not None and instruction.access.base == SP
        if instruction.reads >> LR & 1 and not parked and is_return_address(body.walk.states[key].registers[LR]):
            return True
        if any(map(is_return_address, step.after.registers[:SP])):
            return True
    return False


def _ends_exception_itself(body: Body) -> bool:
    return _examines_link(body) or any(step.role is Role.RESUME for step in body.steps.values())


def lift(image: Image, arch: str, exempt: ExemptCode, evidence: Evidence) -> Program:
    """Returns the program. It is lifted a second time if the first shows code or a vector table in RAM."""
    program = _lift(image, arch, exempt, evidence)
    with_code, copies_vectors = with_hidden_code(program), has_table_in_ram(program)
    return _lift(with_code or image, arch, exempt, evidence, copies_vectors) if with_code or copies_vectors else program


def _lift(stored: Image, arch: str, exempt: ExemptCode, evidence: Evidence, copies_vectors: bool = False) -> Program:
    image = with_copied_code(stored)
    table = _vector_table(image)
    vectors = {number: word - 1 for number, word in read_vectors(image.number, table, arch).items()}
    vectors = {number: address for number, address in vectors.items() if image.read(address, 2)}
    explorer = Explorer(image, Thumb(), exempt, evidence)
    explorer.known.entries.update(vectors.values())
    for address in vectors.values():
        if address not in explorer.bodies:
            explorer.add(address)
    discovery = Discovery(explorer, table)
    discovery.run()

    handler_bodies = {
        address: handler_body(explorer, address, _examines_link)
        for number, address in vectors.items()
        if number != RESET
    }
    called = {vectors[RESET]}.union(*(body.callees() for body in handler_bodies.values()))
    functions = build_functions(explorer, discovery, called, set())
    calls_vectors = any(obstacles.calls_through(function, table) for function in functions.values())
    if calls_vectors:
        functions = build_functions(explorer, discovery, called, set(vectors.values()))
    elif calls_vectors := copies_vectors:  # a handler that is installed may call the one that it has replaced
        ordinary = {address for address, body in handler_bodies.items() if not _ends_exception_itself(body)}
        functions = build_functions(explorer, discovery, called, ordinary)
    handlers = build_handlers(explorer.known, handler_bodies)

    bodies = [*(explorer.bodies[entry] for entry in functions), *handler_bodies.values()]
    program = Program(
        image,
        table,
        first_sp(image.number, table),
        vectors,
        functions,
        handlers,
        discovery.mentioned,
        discovery.used_by_code,
        calls_vectors,
        exempt=exempt,
        evidence=evidence,
    )
    unlifted = from_problems(program, bodies, discovery.unexplained(), "ARMv7-M or ARMv8-M")
    allow_for_hidden_pointers(program, explorer)
    find_reclaimable(program, explorer, discovery)
    refusals = [*obstacles.find_obstacles(program), *unlifted]
    program.obstacles = one_for_each_address(refusals)
    compute_liveness(program)
    program.image = stored
    return program
